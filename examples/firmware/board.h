/* What the firmware asks of its board. */

void board_print(const char *text);

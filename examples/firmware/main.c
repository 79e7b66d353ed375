/* Reads handwritten digits on a Cortex-M4, with the model that precast exported as digits.h. */

#include "board.h"
#include "digits.h"

/* What a sensor would give: two of the images in ../digits, with 16 for the darkest ink. */
static const uint8_t images[][8][8] = {
    {
        { 0,  0,  7, 14, 11,  1,  0,  0},
        { 0,  6, 15,  6,  7, 10,  0,  0},
        { 0, 11,  7,  0,  2, 12,  0,  0},
        { 0,  5,  4,  0,  1, 12,  0,  0},
        { 0,  0,  0,  0,  3,  9,  0,  0},
        { 0,  0,  0,  0, 11,  3,  0,  0},
        { 0,  0,  0,  9, 13,  2,  3,  0},
        { 0,  0,  7, 16, 16, 16, 16,  6},
    },
    {
        { 0,  0,  2, 13, 16,  8,  0,  0},
        { 0,  0, 13,  7,  7, 13,  0,  0},
        { 0,  1,  7,  0,  7, 13,  2,  0},
        { 0,  0,  1, 10, 16, 16, 13,  0},
        { 0,  0,  6, 13, 16,  2,  0,  0},
        { 0,  0,  1,  5, 11,  0,  0,  0},
        { 0,  0,  0, 12,  4,  0,  0,  0},
        { 0,  0,  2, 14,  0,  0,  0,  0},
    },
};

/* All the RAM that the model needs, but for the stack. */
DIGITS_ALIGNED static uint8_t pool[DIGITS_POOL0_BYTES];

int main(void) {
    void *const pools[] = {pool};
    digits_reset(pools);
    for (unsigned n = 0; n < sizeof images / sizeof *images; n++) {
        float *pixels = digits_input(pools, 0);
        for (int at = 0; at < 64; at++) pixels[at] = images[n][at / 8][at % 8] / 16.0f;
        if (digits_run(pools) != 0) return 1;

        const int64_t *digit = digits_output(pools, 0);
        const char line[] = {(char)('0' + *digit), '\n', 0};
        board_print("I read a ");
        board_print(line);
    }
    return 0;
}

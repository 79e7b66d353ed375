/* The runner's files, on an operating system. */
#include <stdio.h>
#include <stdlib.h>

#include "board.h"

void board_read(void *data, size_t bytes) {
    static FILE *in;
    if (!(in || (in = fopen("in", "rb"))) || fread(data, 1, bytes, in) != bytes) exit(2);
}

void board_write(const void *data, size_t bytes) {
    static FILE *out;
    if (!(out || (out = fopen("out", "wb"))) || fwrite(data, 1, bytes, out) != bytes) exit(2);
}

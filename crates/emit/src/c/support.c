/* What a library would otherwise take from libc and from the compiler's runtime. */
#include "prelude.h"

/* Compilers call these for large copies even in freestanding code. */
void *memset(void *to, int byte, size_t count) {
    for (size_t n = 0; n < count; n++) ((u8 *)to)[n] = byte;
    return to;
}

void *memcpy(void *restrict to, const void *restrict from, size_t count) {
    for (size_t n = 0; n < count; n++) ((u8 *)to)[n] = ((const u8 *)from)[n];
    return to;
}

i128 div128(i128 a, i128 b) {
    if (b == 0 || b == -1) return a * b;
    if (a == (i64)a && b == (i64)b) return div64(a, b);
    u128 quotient = a < 0 ? -a : a, divisor = b < 0 ? -b : b, rest = 0;
    for (int bit = 0; bit < 128; bit++) {
        rest = rest << 1 | quotient >> 127;
        quotient <<= 1;
        if (rest >= divisor) rest -= divisor, quotient |= 1;
    }
    return (a ^ b) < 0 ? -(i128)quotient - (rest != 0) : (i128)quotient;
}

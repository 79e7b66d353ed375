/* What clang calls for the arithmetic that Hexagon has no instruction for. */
#include "prelude.h"

void __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *to, const void *from, size_t count) {
    memcpy(to, from, count);
}

/* Long division, with a step for each bit of the quotient. */
#define DIVISION(bits, name, leading_zeros)                                                         \
    u##bits __hexagon_udiv##name(u##bits a, u##bits b) {                                            \
        if (b == 0 || b > a) return 0;                                                              \
        u##bits quotient = 0;                                                                       \
        for (int bit = leading_zeros(b) - leading_zeros(a); bit >= 0; bit--) {                      \
            int fits = a >= b << bit;                                                               \
            a -= fits ? b << bit : 0;                                                               \
            quotient = quotient << 1 | fits;                                                        \
        }                                                                                           \
        return quotient;                                                                            \
    }                                                                                               \
    i##bits __hexagon_div##name(i##bits a, i##bits b) {                                             \
        u##bits quotient = __hexagon_udiv##name(a < 0 ? -a : a, b < 0 ? -b : b);                    \
        return (a ^ b) < 0 ? -quotient : quotient;                                                  \
    }                                                                                               \
    u##bits __hexagon_umod##name(u##bits a, u##bits b) { return a - b * __hexagon_udiv##name(a, b); } \
    i##bits __hexagon_mod##name(i##bits a, i##bits b) { return a - b * __hexagon_div##name(a, b); }

DIVISION(32, si3, __builtin_clz)
DIVISION(64, di3, __builtin_clzll)

/* The magnitude `digits * 2^exponent`. */
struct real {
    u64 digits;
    int exponent;
};

#define SIGN(x) (BITS(u64, f64, x) & 1ull << 63)
#define HUGE __builtin_inf()

static int is_ordinary(f64 x) { return x - x == 0 && x != 0; }

static f64 with_sign(u64 sign, f64 magnitude) { return BITS(f64, u64, sign | BITS(u64, f64, magnitude)); }

/* An ordinary number, with 53 digits even if it is subnormal. */
static struct real unpack(f64 x) {
    u64 bits = BITS(u64, f64, x), fraction = bits & ((1ull << 52) - 1);
    int field = bits >> 52 & 0x7ff;
    if (field) return (struct real){fraction | 1ull << 52, field - 1075};
    int shift = __builtin_clzll(fraction) - 11;
    return (struct real){fraction << shift, -1074 - shift};
}

/* The nearest `f64` to a number of at least 55 digits, whose last records whether any were lost. */
static f64 pack(u64 sign, struct real x) {
    int last = max32(x.exponent + 11 - __builtin_clzll(x.digits), -1074), shift = last - 2 - x.exponent;
    u64 guarded = shift > 63 ? 1 : x.digits >> shift | ((x.digits & ((1ull << shift) - 1)) != 0);
    u64 rounded = (guarded + 1 + (guarded >> 2 & 1)) >> 2;
    return with_sign(sign, last > 971 ? HUGE : BITS(f64, u64, ((u64)(last + 1074) << 52) + rounded));
}

f64 __hexagon_muldf3(f64 a, f64 b) {
    u64 sign = SIGN(a) ^ SIGN(b);
    if (!is_ordinary(a) || !is_ordinary(b)) {
        int is_infinite = a - a != 0 || b - b != 0, is_zero = a == 0 || b == 0;
        if (a != a || b != b || (is_infinite && is_zero)) return __builtin_nan("");
        return with_sign(sign, is_zero ? 0 : HUGE);
    }
    struct real x = unpack(a), y = unpack(b);
    u128 product = (u128)x.digits * y.digits;
    return pack(sign, (struct real){(u64)(product >> 48) | ((u64)product << 16 != 0), x.exponent + y.exponent + 48});
}

f64 __hexagon_divdf3(f64 a, f64 b) {
    if (!is_ordinary(a) || !is_ordinary(b)) {
        f64 reciprocal = b != b ? b : b == 0 ? HUGE : is_ordinary(b) ? 1 : 0;
        return __hexagon_muldf3(a, with_sign(SIGN(b), reciprocal));
    }
    struct real x = unpack(a), y = unpack(b);
    u64 quotient = 0, rest = x.digits;
    for (int bit = 0; bit < 57; bit++) {
        int fits = rest >= y.digits;
        rest = (rest - (fits ? y.digits : 0)) << 1;
        quotient = quotient << 1 | fits;
    }
    return pack(SIGN(a) ^ SIGN(b), (struct real){quotient | (rest != 0), x.exponent - y.exponent - 56});
}

/* The root to `count` digits, found one at a time. */
static f64 root(f64 a, int count) {
    if (a < 0) return __builtin_nan("");
    if (!is_ordinary(a)) return a;
    struct real x = unpack(a);
    int is_odd = x.exponent & 1;
    u64 waiting = x.digits << (10 + is_odd), digits = 0, rest = 0;
    for (int n = 0; n < count; n++, waiting <<= 2) {
        rest = rest << 2 | waiting >> 62;
        int fits = rest > digits << 2;
        rest -= fits ? digits << 2 | 1 : 0;
        digits = digits << 1 | fits;
    }
    return pack(0, (struct real){(digits | (rest != 0)) << (56 - count), (x.exponent - is_odd) / 2 - 29});
}

f64 sqrt(f64 a) { return root(a, 56); }

/* Two digits more than `f32` has, with the last recording what was lost, round as the exact root does. */
f32 __hexagon_sqrtf(f32 a) { return root(a, 26); }

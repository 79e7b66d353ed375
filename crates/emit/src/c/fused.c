/* Multiply-adds that round once, for portable builds on machines without the instruction. */
#include "prelude.h"

/* The product is exact in f64. Rounding the sum to odd there leaves one rounding that matters. */
f32 fused_f32(f32 a, f32 b, f32 c) {
    f64 product = (f64)a * b, sum = product + c, part = sum - product;
    f64 lost = (product - (sum - part)) + (c - part);
    u64 bits = BITS(u64, f64, sum);
    if ((lost < 0 || lost > 0) && !(bits & 1)) bits += (lost > 0) == (sum > 0) ? 1 : -1;
    return BITS(f64, u64, bits);
}

/* The magnitude `digits * 2^exponent`. */
struct wide {
    u128 digits;
    int exponent;
};

static int length(u128 x) { return x >> 64 ? 128 - __builtin_clzll(x >> 64) : 64 - __builtin_clzll(x); }

static struct wide unpack(f64 x) {
    u64 bits = BITS(u64, f64, x), fraction = bits & ((1ull << 52) - 1);
    int field = bits >> 52 & 0x7ff;
    return field ? (struct wide){fraction | 1ull << 52, field - 1075} : (struct wide){fraction, -1074};
}

/* The same number at another exponent. The last bit records whether any were lost. */
static u128 digits_at(struct wide x, int exponent) {
    int shift = exponent - x.exponent;
    if (shift <= 0) return x.digits << -shift;
    return shift > 127 ? 1 : x.digits >> shift | (x.digits << (128 - shift) != 0);
}

f64 fused_f64(f64 a, f64 b, f64 c) {
    if (a - a != 0 || b - b != 0 || a == 0 || b == 0) return a * b + c;
    if (c - c != 0) return c;
    if (c == 0) return a * b;
    struct wide x = unpack(a), y = unpack(b), addend = unpack(c);
    struct wide product = {x.digits * y.digits, x.exponent + y.exponent};
    int top = max64(product.exponent + length(product.digits), addend.exponent + length(addend.digits));
    i128 p = digits_at(product, top - 126), q = digits_at(addend, top - 126);
    i128 exact = ((a < 0) != (b < 0) ? -p : p) + (c < 0 ? -q : q);
    if (exact == 0) return 0;

    struct wide sum = {exact < 0 ? -exact : exact, top - 126};
    int last = max64(sum.exponent + length(sum.digits) - 53, -1074);
    u64 guarded = digits_at(sum, last - 2), rounded = (guarded + 1 + (guarded >> 2 & 1)) >> 2;
    u64 bits = last > 971 ? 0x7ffull << 52 : ((u64)(last + 1074) << 52) + rounded;
    return BITS(f64, u64, bits | (u64)(exact < 0) << 63);
}

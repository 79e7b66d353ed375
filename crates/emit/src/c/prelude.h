/* The types and the index arithmetic that generated kernels are written in. */
#include "precast_kernel.h"

/* `f32x16` is a vector, and `f32x16_at` the same at any address. */
#define VECTOR(name, lanes)                                                     \
    typedef name name##x##lanes __attribute__((vector_size(sizeof(name) * lanes))); \
    typedef name##x##lanes name##x##lanes##_at __attribute__((aligned(1)));
#define TYPE(name, c)                                 \
    typedef c name;                                   \
    typedef c name##_at __attribute__((aligned(1))); \
    VECTOR(name, 2) VECTOR(name, 4) VECTOR(name, 8) VECTOR(name, 16) VECTOR(name, 32) VECTOR(name, 64) \
    VECTOR(name, 128)

TYPE(i8, int8_t) TYPE(i16, int16_t) TYPE(i32, int32_t) TYPE(i64, int64_t)
TYPE(u8, uint8_t) TYPE(u16, uint16_t) TYPE(u32, uint32_t) TYPE(u64, uint64_t)
TYPE(f32, float) TYPE(f64, double)
#ifdef __SIZEOF_INT128__
typedef __int128 i128;
typedef unsigned __int128 u128;
#else
typedef _BitInt(128) i128;
typedef unsigned _BitInt(128) u128;
#endif

#define X2(x) x, x
#define X4(x) X2(x), X2(x)
#define X8(x) X4(x), X4(x)
#define X16(x) X8(x), X8(x)
#define X32(x) X16(x), X16(x)
#define X64(x) X32(x), X32(x)
#define X128(x) X64(x), X64(x)

#define BITS(to, from, x) ((union { from a; to b; }){x}).b
#define ENTRY __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))

INLINE i32 min32(i32 a, i32 b) { return a < b ? a : b; }
INLINE i32 max32(i32 a, i32 b) { return a > b ? a : b; }
INLINE i64 min64(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 max64(i64 a, i64 b) { return a > b ? a : b; }
INLINE i128 min128(i128 a, i128 b) { return a < b ? a : b; }
INLINE i128 max128(i128 a, i128 b) { return a > b ? a : b; }

/* Quotients round down, and are 0 where the divisor is. `udiv` takes no negative number. */
INLINE i32 udiv32(u32 a, u32 b) { return b ? a / b : 0; }
INLINE i32 div32(i32 a, i32 b) { return b == 0 || b == -1 ? a * b : a / b - (a % b && (a ^ b) < 0); }
INLINE i64 udiv64(u64 a, u64 b) { return b ? a / b : 0; }
INLINE i64 div64(i64 a, i64 b) { return b == 0 || b == -1 ? a * b : a / b - (a % b && (a ^ b) < 0); }
i128 div128(i128 a, i128 b);

void *memset(void *to, int byte, size_t count);
void *memcpy(void *restrict to, const void *restrict from, size_t count);

f32 fused_f32(f32 a, f32 b, f32 c);
f64 fused_f64(f64 a, f64 b, f64 c);

#ifdef __HVX__
#include "hvx.h"
#endif

// Functions that are built twice: by nvcc for the interpreter, and by the host's compiler, with the definitions for
// hosts that NVIDIA's headers have. Each takes three values of one type and gives one, all as 64 bits.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

using u8 = uint8_t;
using s8 = int8_t;
using u16 = uint16_t;
using s16 = int16_t;
using u32 = uint32_t;
using s32 = int32_t;
using u64 = uint64_t;
using s64 = int64_t;
using bf16 = __nv_bfloat16;
using bf162 = __nv_bfloat162;

#define ROUNDED(F, type, name) F(type, name##_rn(a)) F(type, name##_rz(a)) F(type, name##_rd(a)) F(type, name##_ru(a))
#define INTEGER(F, T)                                                                                              \
    F(T, T(u64(a) * b + c)) F(T, T(a / (b > 0 ? b : 7))) F(T, T(a % (b && ~s64(b) ? b : 7))) F(T, T(a / 7))        \
    F(T, T(a >> (b & (8 * sizeof a - 1)))) F(T, T(u64(a) << (b & 31))) F(T, a < b ? a : b) F(T, a >= b ? c : a)    \
    F(T, T((a & b) | (~a ^ c))) F(T, s64(a)) F(T, float(a)) F(T, double(a)) F(T, T(a >> 3 & 15))
// The host's minimum and maximum differ for zeros and for signalling NaNs, which a sum makes quiet.
#define FLOAT(F, T, fused)                                                                                         \
    F(T, a + b) F(T, a - b) F(T, a * b) F(T, a / b) F(T, 1 / a) F(T, fused(a, b, c)) F(T, sqrt(a)) F(T, floor(a))  \
    F(T, ceil(a)) F(T, rint(a)) F(T, trunc(a)) F(T, copysign(a, b)) F(T, -fabs(a)) F(T, a < b) F(T, !(a >= b))     \
    F(T, a != b) F(T, a == b) F(T, a == 0 ? a : fmin(a + a, b + b)) F(T, a == 0 ? a : fmax(a + a, b + b))          \
    F(T, fabs(a) < 2e9 ? s32(a) : 0) F(T, fabs(a) < 9e18 ? s64(a) : 0) F(T, a > -1 && a < 1.8e19 ? u64(a) : 0)
#define HALF(F, T)                                                                                                 \
    F(T, __hadd(a, b)) F(T, __hsub(a, b)) F(T, __hmul(a, b)) F(T, __hmax(a, b))                                    \
    F(T, __hneg(a)) F(T, __habs(a)) F(T, __hlt(a, b)) F(T, __hgeu(a, b)) F(T, __hadd_sat(a, b)) F(T, float(a))
#define ALL(F)                                                                                                     \
    INTEGER(F, s8) INTEGER(F, u8) INTEGER(F, s16) INTEGER(F, u16) INTEGER(F, s32) INTEGER(F, u32) INTEGER(F, s64)  \
    INTEGER(F, u64) FLOAT(F, float, fmaf) FLOAT(F, double, fma) HALF(F, half) HALF(F, bf16)                        \
    F(s32, s64(a) * b) F(u32, u64(a) * b + c) F(s32, s32(s64(a) * b >> 32)) F(u32, a << (b & 31) | a >> (-b & 31)) \
    F(u32, a << 24 | (a & 0xff00) << 8 | (a >> 8 & 0xff00) | a >> 24) F(s32, a < 0 ? 0 - u32(a) : a)               \
    F(double, float(a)) F(float, double(a)) F(double, __double2half(a)) F(double, __double2bfloat16(a))            \
    ROUNDED(F, float, __float2half) F(float, __float2bfloat16_rn(a)) F(float, __float2bfloat16_rz(a))              \
    F(float, __float2bfloat16_rd(a)) F(float, __float2bfloat16_ru(a)) ROUNDED(F, s32, __int2half)                  \
    ROUNDED(F, s64, __ll2half) ROUNDED(F, u64, __ull2half) F(u32, __uint2bfloat16_rn(a))                           \
    F(half, __half2int_rz(a)) F(half, __half2short_rz(a)) F(half, __half2uchar_rz(a)) F(half, __half2ll_rz(a))     \
    F(bf16, __bfloat162int_rz(a)) F(bf16, __bfloat162uint_rz(a)) F(bf16, __bfloat162ull_rz(a))                     \
    F(float, __floats2half2_rn(a, b)) F(float, __floats2bfloat162_rn(a, b))                                        \
    F(half, __hmin_nan(a, b))                                                                                      \
    F(half2, __hadd2(a, b)) F(half2, __hmul2(a, b)) F(half2, __lowhigh2highlow(a)) F(bf162, __hsub2(a, b))

// Every NaN gives the same bits.
template <typename T> __host__ __device__ u64 bits(T value) {
    u64 all = 0;
    memcpy(&all, &value, sizeof value);
    return value != value ? ~0ull : all;
}
__host__ __device__ inline u64 bits(u16 all, u16 infinity) { return (all & 0x7fff) > infinity ? ~0ull : all; }
__host__ __device__ inline u64 bits(half value) { return bits(__half_as_ushort(value), 0x7c00); }
__host__ __device__ inline u64 bits(bf16 value) { return bits(__bfloat16_as_ushort(value), 0x7f80); }
__host__ __device__ inline u64 bits(half2 value) { return u32(bits(value.x)) | bits(value.y) << 32; }
__host__ __device__ inline u64 bits(bf162 value) { return u32(bits(value.x)) | bits(value.y) << 32; }

template <typename T> __host__ __device__ T value(u64 all) {
    T value;
    memcpy((void *)&value, &all, sizeof value);
    return value;
}

// `in` has three values of 1, 2, 4 and 8 bytes in turn.
__host__ __device__ inline void apply(const u64 *in, u64 *out) {
#define APPLY(T, expression)                                                                       \
    {                                                                                              \
        const u64 *own = in + 3 * (sizeof(T) / 2 - sizeof(T) / 8);                                 \
        [[maybe_unused]] const T a = value<T>(own[0]), b = value<T>(own[1]), c = value<T>(own[2]); \
        *out++ = bits(expression);                                                                 \
    }
    ALL(APPLY)
}

#define ONE(T, expression) +1
constexpr int COUNT = 0 ALL(ONE);

#ifdef __CUDACC__
extern "C" __global__ void functions(const u64 *in, u64 *out) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    apply(in + 12 * row, out + COUNT * row);
}
#else
// Prints the functions' names, and writes the results for each row of the file `in` to the file `out`.
int main() {
#define NAME(T, expression) puts(#T ": " #expression);
    ALL(NAME)
    FILE *from = fopen("in", "rb"), *to = fopen("out", "wb");
    for (u64 in[12], out[COUNT]; fread(in, sizeof in, 1, from); fwrite(out, sizeof out, 1, to)) apply(in, out);
}
#endif

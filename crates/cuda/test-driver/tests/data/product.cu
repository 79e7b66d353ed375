// An f16 matrix product on tensor cores, with the weights packed ahead of time in fragment order. nvcc's PTX of it
// is code that precast's compiler had no part in.
#include <cuda_fp16.h>

__device__ void copy16(unsigned to, const void *from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(exists ? 16 : 0));
}

// Warps: WM down, WN across, WK along the depth. Each has TM x TN tiles of 16 x 16, and takes STEPS x 16 of each slab.
// `b` is [n / 16][k / 16][lane][8 halves]: the two B fragments of a 16 x 16 tile.
template <int WM, int WN, int WK, int TM, int TN, int STEPS, int STAGES>
__global__ __launch_bounds__(32 * WM * WN * WK) void product(const half *a, const uint4 *b, half *c, int m, int k, int n) {
    constexpr int THREADS = 32 * WM * WN * WK, BM = 16 * WM * TM, BN = 16 * WN * TN, KT = WK * STEPS, BK = 16 * KT;
    constexpr int ROW = 2 * BK + 16, A_BYTES = BM * ROW, STAGE = A_BYTES + 2 * BN * BK;  // Padded rows share no bank.
    extern __shared__ uint4 memory[];
    const unsigned base = __cvta_generic_to_shared(memory);
    const int t = threadIdx.x, lane = t % 32, warp = t / 32, wm = warp % WM, wn = warp / WM % WN, wk = warp / (WM * WN);
    const int row0 = blockIdx.x * BM, column0 = blockIdx.y * BN, slabs = (k + BK - 1) / BK;

    auto fetch_a = [&](int slab) {
#pragma unroll
        for (int j = 0; j < BM * BK / 8; j += THREADS) {
            const int i = j + t, r = i / (BK / 8), d = i % (BK / 8) * 8;
            const bool exists = row0 + r < m && slab * BK + d < k;
            if (i < BM * BK / 8) copy16(base + slab % STAGES * STAGE + r * ROW + 2 * d, a + (exists ? (row0 + r) * k + slab * BK + d : 0), exists);
        }
    };
    auto fetch_b = [&](int slab) {
#pragma unroll
        for (int j = 0; j < BN * BK / 8; j += THREADS) {
            const int i = j + t, across = column0 / 16 + i / (32 * KT), deep = slab * KT * 32 + i % (32 * KT);
            const bool exists = across < n / 16 && deep < 2 * k;
            if (i < BN * BK / 8) copy16(base + slab % STAGES * STAGE + A_BYTES + 16 * i, b + (exists ? across * 2 * k + deep : 0), exists);
        }
    };

    asm volatile("griddepcontrol.launch_dependents;");
    for (int slab = 0; slab < STAGES - 1 && slab < slabs; slab++) fetch_b(slab);
    asm volatile("griddepcontrol.wait;" ::: "memory");
    for (int slab = 0; slab < STAGES - 1; slab++) {
        if (slab < slabs) fetch_a(slab);
        asm volatile("cp.async.commit_group;");
    }
    float sum[TM][2 * TN][4] = {};
    for (int slab = 0; slab < slabs; slab++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        __syncthreads();
        if (slab + STAGES - 1 < slabs) fetch_b(slab + STAGES - 1), fetch_a(slab + STAGES - 1);
        asm volatile("cp.async.commit_group;");
        const int stage = slab % STAGES * STAGE;
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            const int step = wk * STEPS + s;
            unsigned x[TM][4];
#pragma unroll
            for (int i = 0; i < TM; i++)
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                             : "=r"(x[i][0]), "=r"(x[i][1]), "=r"(x[i][2]), "=r"(x[i][3])
                             : "r"(base + stage + ((wm * TM + i) * 16 + lane % 16) * ROW + 32 * step + lane / 16 * 16));
#pragma unroll
            for (int j = 0; j < TN; j++) {
                const uint4 w = memory[(stage + A_BYTES) / 16 + ((wn * TN + j) * KT + step) * 32 + lane];
#pragma unroll
                for (int i = 0; i < 2 * TM; i++) {
                    float *d = sum[i / 2][2 * j + i % 2];
                    const unsigned *y = x[i / 2];
                    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                        : "r"(y[0]), "r"(y[1]), "r"(y[2]), "r"(y[3]), "r"(i % 2 ? w.z : w.x), "r"(i % 2 ? w.w : w.y));
                }
            }
        }
    }

    // The sums meet in shared memory, so the epilogue sees eight neighbours of a row and no fragment.
    constexpr int PITCH = BN + 8;
    float *sums = reinterpret_cast<float *>(memory);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * TM; i++)
#pragma unroll
        for (int j = 0; j < 2 * TN; j++)
            *reinterpret_cast<float2 *>(sums + (wk * BM + wm * TM * 16 + 8 * i + lane / 4) * PITCH + wn * TN * 16 + 8 * j + lane % 4 * 2) =
                make_float2(sum[i / 2][j][i % 2 * 2], sum[i / 2][j][i % 2 * 2 + 1]);
    __syncthreads();
    for (int i = t; i < BM * BN / 8; i += THREADS) {
        const int r = i / (BN / 8), column = i % (BN / 8) * 8;
        alignas(16) half2 out[4];
#pragma unroll
        for (int q = 0; q < 2; q++) {
            float4 total = {};
#pragma unroll
            for (int layer = 0; layer < WK; layer++) {
                const float4 v = *reinterpret_cast<float4 *>(sums + (layer * BM + r) * PITCH + column + 4 * q);
                total.x += v.x, total.y += v.y, total.z += v.z, total.w += v.w;
            }
            out[2 * q] = __floats2half2_rn(total.x, total.y), out[2 * q + 1] = __floats2half2_rn(total.z, total.w);
        }
        if (row0 + r < m && column0 + column < n) *reinterpret_cast<uint4 *>(c + (row0 + r) * n + column0 + column) = *reinterpret_cast<uint4 *>(out);
    }
}

#define TILING(...) template __global__ void product<__VA_ARGS__>(const half *, const uint4 *, half *, int, int, int);
TILING(1, 1, 4, 1, 1, 2, 4)
TILING(2, 2, 2, 2, 3, 2, 4)
TILING(2, 2, 1, 2, 2, 4, 3)

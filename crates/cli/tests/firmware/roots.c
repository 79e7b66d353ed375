/* The square roots that exported code brings with it, against the C library's. */
#include <assert.h>
#include <math.h>

#include "c/model_prelude.h"

int main(void) {
    u64 bits = 1;
    for (int n = 0; n < 200000; n++) {
        bits = bits * 6364136223846793005u + 1442695040888963407u;
        /* Shifts make subnormals and zeros common, and the first two are the infinities. */
        f64 wide = n < 2 ? (1 - 2 * n) * INFINITY : BITS(f64, u64, bits >> (n % 2 ? n % 64 : 0));
        f32 narrow = n < 2 ? (f32)wide : BITS(f32, u32, (u32)(BITS(u64, f64, wide) >> 32));
        assert(sqrt_f64(wide) == sqrt(wide) || (isnan(sqrt_f64(wide)) && isnan(sqrt(wide))));
        assert(sqrt_f32(narrow) == sqrtf(narrow) || (isnan(sqrt_f32(narrow)) && isnan(sqrtf(narrow))));
    }
    return 0;
}

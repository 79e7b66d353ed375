/* The weights, packed for the kernels that read them. */
#include "counter.h"

COUNTER_CONSTANT_POOL0_SECTION const uint64_t counter_constants0[] = {
    0xc0794f43bffbbfe4, 0x3fdc1db1,
};

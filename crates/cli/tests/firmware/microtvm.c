/* Firmware as it was written for microTVM: one model with its own workspace, and one with pools. */
#include <assert.h>
#include <string.h>

#include "counter/tvmgen_counter.h"
#include "small/tvmgen_default.h"

/* In read-only memory, where a write would be a fault. */
static const int8_t image[TVMGEN_DEFAULT_INPUT_0_SIZE] = {90, -7, 33};

int main(void) {
    int8_t scores[TVMGEN_DEFAULT_OUTPUT_SIZE] = {-128, -128};
    struct tvmgen_default_inputs inputs = {.input_0 = (void *)image};
    struct tvmgen_default_outputs outputs = {.output = scores};
    assert(tvmgen_default_run(&inputs, &outputs) == 0 && TVMGEN_DEFAULT_WORKSPACE_SIZE >= sizeof image);
    /* Two probabilities, in 256ths from -128. */
    assert(scores[0] + scores[1] >= -1 && scores[0] + scores[1] <= 1);

    __attribute__((aligned(16))) uint8_t sram[TVMGEN_COUNTER_SRAM_WORKSPACE_POOL_SIZE];
    memset(sram, 0x55, sizeof sram);
    float step[3] = {1, 1, 1}, totals[3][3], others[3];
    uint8_t adds = 1;
    int32_t rounds = 0, left;
    struct tvmgen_counter_workspace_pools pools = {.sram = sram};
    struct tvmgen_counter_inputs given = {.t0 = step, .t1 = &adds, .t2 = &rounds};
    for (int run = 0; run < 3; run++) {
        struct tvmgen_counter_outputs taken = {.IF_float32_3 = totals[run], .t4 = &left, .t5 = others, .t9 = others};
        if (run == 2) tvmgen_counter_reset(&pools);
        assert(tvmgen_counter_run(&given, &taken, &pools) == 0);
    }
    assert(totals[1][0] > totals[0][0] + 0.5f && totals[2][0] == totals[0][0]);
    return 0;
}

/* Copies the caller's tensors into and out of the pools. */
#include "tvmgen_counter.h"

#include <stddef.h>

#include "counter.h"

void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);

void tvmgen_counter_reset(struct tvmgen_counter_workspace_pools *workspace_pools) {
    void *pools[] = {workspace_pools->sram};
    memset((uint8_t *)pools[0] + 8, 0, 8);
}

int32_t tvmgen_counter_run(
    struct tvmgen_counter_inputs *inputs,
    struct tvmgen_counter_outputs *outputs,
    struct tvmgen_counter_workspace_pools *workspace_pools) {
    void *pools[] = {workspace_pools->sram};
    if (!inputs || !outputs) return -1;
    /* The state has had its first value if this mark is in the pool. */
    const uint64_t begun = 0x9b1c5e7ad3f04286;
    uint64_t mark;
    memcpy(&mark, (uint8_t *)pools[0] + 8, 8);
    if (mark != begun) counter_reset(pools);
    memcpy((uint8_t *)pools[0] + 8, &begun, 8);
    memcpy(counter_input(pools, 0), inputs->t0, 12);
    memcpy(counter_input(pools, 1), inputs->t1, 1);
    memcpy(counter_input(pools, 2), inputs->t2, 4);
    int status = counter_run(pools);
    if (status) return status;
    memcpy(outputs->IF_float32_3, counter_output(pools, 0), 12);
    memcpy(outputs->t4, counter_output(pools, 1), 4);
    memcpy(outputs->t5, counter_output(pools, 2), 12);
    memcpy(outputs->t9, counter_output(pools, 3), 12);
    return 0;
}

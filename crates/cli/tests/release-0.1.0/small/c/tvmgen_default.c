/* Copies the caller's tensors into and out of the pools. */
#include "tvmgen_default.h"

#include <stddef.h>

#include "default.h"

void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);

DEFAULT_ALIGNED DEFAULT_POOL0_SECTION static uint64_t workspace[(DEFAULT_POOL0_BYTES + 7) / 8];

void tvmgen_default_reset(void) {
    void *pools[] = {workspace};
    (void)pools;
}

int32_t tvmgen_default_run(
    struct tvmgen_default_inputs *inputs,
    struct tvmgen_default_outputs *outputs) {
    void *pools[] = {workspace};
    if (!inputs || !outputs) return -1;
    memcpy(default_input(pools, 0), inputs->input_0, 32);
    int status = default_run(pools);
    if (status) return status;
    memcpy(outputs->scores, default_output(pools, 0), 2);
    return 0;
}

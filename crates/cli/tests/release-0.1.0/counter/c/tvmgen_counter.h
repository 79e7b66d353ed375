/* The model counter, behind the interface that microTVM generated. */
#ifndef TVMGEN_COUNTER_H_
#define TVMGEN_COUNTER_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In bytes. Align workspace pools to 16. */
#define TVMGEN_COUNTER_T0_SIZE 12
#define TVMGEN_COUNTER_T1_SIZE 1
#define TVMGEN_COUNTER_T2_SIZE 4
#define TVMGEN_COUNTER_IF_FLOAT32_3_SIZE 12
#define TVMGEN_COUNTER_T4_SIZE 4
#define TVMGEN_COUNTER_T5_SIZE 12
#define TVMGEN_COUNTER_T9_SIZE 12
#define TVMGEN_COUNTER_WORKSPACE_SIZE 132
#define TVMGEN_COUNTER_SRAM_WORKSPACE_POOL_SIZE 132

struct tvmgen_counter_inputs {
    void *t0;
    void *t1;
    void *t2;
};

struct tvmgen_counter_outputs {
    void *IF_float32_3;
    void *t4;
    void *t5;
    void *t9;
};

struct tvmgen_counter_workspace_pools {
    void *sram;
};

/* Computes the outputs, and returns 0 on success. It never writes to the inputs. */
int32_t tvmgen_counter_run(
    struct tvmgen_counter_inputs *inputs,
    struct tvmgen_counter_outputs *outputs,
    struct tvmgen_counter_workspace_pools *workspace_pools);

/* Makes the next run start from the first value of any recurrent state, as the first run does. */
void tvmgen_counter_reset(struct tvmgen_counter_workspace_pools *workspace_pools);

#ifdef __cplusplus
}
#endif

#endif

/* The model default, behind the interface that microTVM generated. */
#ifndef TVMGEN_DEFAULT_H_
#define TVMGEN_DEFAULT_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In bytes. Align workspace pools to 16. */
#define TVMGEN_DEFAULT_INPUT_0_SIZE 32
#define TVMGEN_DEFAULT_SCORES_SIZE 2
#define TVMGEN_DEFAULT_WORKSPACE_SIZE 120

struct tvmgen_default_inputs {
    void *input_0;
};

struct tvmgen_default_outputs {
    void *scores;
};

/* Computes the outputs, and returns 0 on success. It never writes to the inputs. */
int32_t tvmgen_default_run(
    struct tvmgen_default_inputs *inputs,
    struct tvmgen_default_outputs *outputs);

/* Makes the next run start from the first value of any recurrent state, as the first run does. */
void tvmgen_default_reset(void);

#ifdef __cplusplus
}
#endif

#endif

/* Runs an export on inputs of 1, but for the input and the value that it is given, and ends with its status. */
#include <stdlib.h>
#include <string.h>

#include "c/model_metadata.h"

MODEL_ALIGNED static uint8_t pool[MODEL_POOL0_BYTES];

int main(int count, char **words) {
    void *const pools[] = {pool};
    model_reset(pools);
    for (int n = 0; n < MODEL_INPUT_COUNT; n++) {
        const int32_t value = count == 3 && n == atoi(words[1]) ? atoi(words[2]) : 1;
        memcpy(model_input(pools, n), &value, model_metadata()->inputs[n].bytes);
    }
    return model_run(pools);
}

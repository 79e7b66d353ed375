/* Firmware as it was written against the headers of release 0.1.0. Do not bring it up to date.
   It runs a model through the interface that its argument names, on the inputs of one run after
   another from standard input, and writes their outputs to standard output. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "counter/counter.h"
#include "counter/counter_metadata.h"
#include "counter/tvmgen_counter.h"
#include "small/default.h"
#include "small/default_metadata.h"
#include "small/tvmgen_default.h"

#define TAKE(to, bytes) \
    if (fread(to, bytes, 1, stdin) != 1) return
#define GIVE(from, bytes) assert(fwrite(from, bytes, 1, stdout) == 1)

static void counter_directly(void) {
    COUNTER_ALIGNED COUNTER_POOL0_SECTION static uint8_t pool[COUNTER_POOL0_BYTES];
    void *const pools[COUNTER_POOL_COUNT] = {pool};
    const size_t inputs[COUNTER_INPUT_COUNT] = {COUNTER_INPUT0_BYTES, COUNTER_INPUT1_BYTES, COUNTER_INPUT2_BYTES};
    const size_t outputs[COUNTER_OUTPUT_COUNT] = {COUNTER_OUTPUT0_BYTES, COUNTER_OUTPUT1_BYTES, COUNTER_OUTPUT2_BYTES,
                                                  COUNTER_OUTPUT3_BYTES};
    for (counter_reset(pools);;) {
        for (int n = 0; n < COUNTER_INPUT_COUNT; n++) TAKE(counter_input(pools, n), inputs[n]);
        int status = counter_run(pools);
        assert(status != COUNTER_BAD_INDEX && status != COUNTER_BAD_SIZE && status == 0);
        for (int n = 0; n < COUNTER_OUTPUT_COUNT; n++) GIVE(counter_output(pools, n), outputs[n]);
    }
}

static void small_directly(void) {
    DEFAULT_ALIGNED DEFAULT_POOL0_SECTION static uint8_t pool[DEFAULT_POOL0_BYTES];
    void *const pools[DEFAULT_POOL_COUNT] = {pool};
    for (default_reset(pools);;) {
        TAKE(default_input(pools, 0), DEFAULT_INPUT0_BYTES);
        assert(default_run(pools) == 0);
        GIVE(default_output(pools, 0), DEFAULT_OUTPUT0_BYTES);
    }
}

static void *allocate(void *context, const char *pool, size_t bytes, size_t alignment) {
    (void)context, (void)pool;
    assert(alignment <= PRECAST_MICRO_ALIGNMENT);
    return malloc(bytes);
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

static void execute(struct precast_micro_executor *executor, const struct precast_micro_model *model) {
    for (void *data;;) {
        for (int n = 0; n < model->input_count; n++) {
            assert(precast_micro_find(executor, PRECAST_MICRO_INPUT, n, NULL, &data) == PRECAST_MICRO_OK);
            TAKE(data, model->inputs[n].bytes);
        }
        assert(precast_micro_run(executor) == PRECAST_MICRO_OK);
        for (int n = 0; n < model->output_count; n++) {
            assert(precast_micro_find(executor, PRECAST_MICRO_OUTPUT, n, NULL, &data) == PRECAST_MICRO_OK);
            GIVE(data, model->outputs[n].bytes);
        }
    }
}

static void through_the_executor(const struct precast_micro_model *model) {
    struct precast_micro_allocator hooks = {allocate, release, NULL};
    struct precast_micro_executor *executor;
    assert(precast_micro_create(&executor, model, &hooks) == PRECAST_MICRO_OK);
    execute(executor, model);
    assert(precast_micro_release(executor) == PRECAST_MICRO_OK);
}

static void counter_as_for_microtvm(void) {
    COUNTER_ALIGNED static uint8_t sram[TVMGEN_COUNTER_SRAM_WORKSPACE_POOL_SIZE];
    float step[3], branch[3], last_step[3], total[3];
    uint8_t adds;
    int32_t count, last_count;
    struct tvmgen_counter_workspace_pools pools = {.sram = sram};
    struct tvmgen_counter_inputs inputs = {.t0 = step, .t1 = &adds, .t2 = &count};
    struct tvmgen_counter_outputs outputs = {.IF_float32_3 = branch, .t4 = &last_count, .t5 = last_step, .t9 = total};
    for (tvmgen_counter_reset(&pools);;) {
        TAKE(step, TVMGEN_COUNTER_T0_SIZE);
        TAKE(&adds, TVMGEN_COUNTER_T1_SIZE);
        TAKE(&count, TVMGEN_COUNTER_T2_SIZE);
        assert(tvmgen_counter_run(&inputs, &outputs, &pools) == 0);
        GIVE(branch, sizeof branch);
        GIVE(&last_count, sizeof last_count);
        GIVE(last_step, sizeof last_step);
        GIVE(total, sizeof total);
    }
}

static void small_as_for_microtvm(void) {
    int8_t image[TVMGEN_DEFAULT_INPUT_0_SIZE], scores[TVMGEN_DEFAULT_SCORES_SIZE];
    struct tvmgen_default_inputs inputs = {.input_0 = image};
    struct tvmgen_default_outputs outputs = {.scores = scores};
    for (tvmgen_default_reset();;) {
        TAKE(image, sizeof image);
        assert(tvmgen_default_run(&inputs, &outputs) == 0);
        GIVE(scores, sizeof scores);
    }
}

int main(int count, char **words) {
    assert(count == 3);
    int is_small = !strcmp(words[1], "small");
    if (!strcmp(words[2], "direct")) (is_small ? small_directly : counter_directly)();
    if (!strcmp(words[2], "executor")) through_the_executor(is_small ? default_metadata() : counter_metadata());
    if (!strcmp(words[2], "microtvm")) (is_small ? small_as_for_microtvm : counter_as_for_microtvm)();
    return 0;
}

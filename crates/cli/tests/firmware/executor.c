/* Two models in one program, through the generic executor. It is both C and C++. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "counter/counter_metadata.h"
#include "small/small_metadata.h"

struct heap {
    int allowed, live, skew;
    const char *last;
};

static void *allocate(void *context, const char *pool, size_t bytes, size_t alignment) {
    struct heap *heap = (struct heap *)context;
    assert(alignment <= 16);
    if (heap->allowed-- <= 0) return NULL;
    heap->live++, heap->last = pool;
    return (char *)malloc(bytes + 16) + (pool ? heap->skew : 0);
}

static void release(void *context, void *memory) {
    ((struct heap *)context)->live--;
    free((char *)memory - (uintptr_t)memory % 16);
}

static void a_create_that_fails_leaks_nothing(void) {
    struct precast_micro_executor *executor;
    for (int allowed = 0; allowed <= 3; allowed++) {
        struct heap heap = {allowed, 0, 0, NULL};
        struct precast_micro_allocator hooks = {allocate, release, &heap};
        int status = precast_micro_create(&executor, small_metadata(), &hooks);
        assert(status == (allowed < 3 ? PRECAST_MICRO_NO_MEMORY : PRECAST_MICRO_OK) && !executor == (allowed < 3));
        if (executor) assert(!strcmp(heap.last, "sram") && !precast_micro_run(executor) && !precast_micro_release(executor));
        assert(heap.live == 0);
    }
    struct heap skewed = {3, 0, 4, NULL};
    struct precast_micro_allocator hooks = {allocate, release, &skewed};
    assert(precast_micro_create(&executor, small_metadata(), &hooks) == PRECAST_MICRO_MISALIGNED && !skewed.live);
    assert(precast_micro_create(&executor, NULL, &hooks) == PRECAST_MICRO_BAD_ARGUMENT);
    struct precast_micro_model later = *small_metadata();
    later.version++;
    assert(precast_micro_create(&executor, &later, &hooks) == PRECAST_MICRO_BAD_VERSION);
}

static void the_metadata_describes_the_model(void) {
    const struct precast_micro_model *model = small_metadata();
    const struct precast_micro_tensor *input = model->inputs;
    assert(!strcmp(model->name, "small") && !strcmp(input->name, "input_0") && !strcmp(input->type, "i8"));
    assert(input->rank == 4 && input->shape[3] == 2 && input->bytes == SMALL_INPUT0_BYTES);
    assert(input->scale == 0.03125f && input->zero_point == -3);
    assert(model->pool_count == 2 && !strcmp(model->pools[0].name, "dtcm") && model->pools[0].bytes <= 128);
    assert(model->constant_pool_count == 1 && model->constant_pools[0].constants == small_constants0);
}

/* Adds 1 to each element of the state, and gives the first. */
static float count(struct precast_micro_executor *executor) {
    const float step[3] = {1, 1, 1};
    void *data[4];
    for (int n = 0; n < 3; n++) assert(!precast_micro_find(executor, PRECAST_MICRO_INPUT, n, NULL, &data[n]));
    memcpy(data[0], step, sizeof step), memset(data[1], 1, 1), memset(data[2], 0, 4);
    assert(!precast_micro_run(executor) && !precast_micro_find(executor, PRECAST_MICRO_OUTPUT, 0, NULL, &data[3]));
    float first;
    memcpy(&first, data[3], sizeof first);
    return first;
}

static void it_runs_on_the_memory_of_the_caller(void) {
    COUNTER_ALIGNED static uint8_t pool[COUNTER_POOL0_BYTES + 16];
    void *good[] = {pool}, *skewed[] = {pool + 8};
    size_t enough[] = {COUNTER_POOL0_BYTES}, few[] = {COUNTER_POOL0_BYTES - 1};
    struct precast_micro_executor executor;
    assert(precast_micro_init(&executor, counter_metadata(), 1, good, few) == PRECAST_MICRO_NO_MEMORY);
    assert(precast_micro_init(&executor, counter_metadata(), 1, skewed, enough) == PRECAST_MICRO_MISALIGNED);
    assert(precast_micro_init(&executor, counter_metadata(), 0, good, enough) == PRECAST_MICRO_BAD_ARGUMENT);
    assert(precast_micro_run(&executor) == PRECAST_MICRO_BAD_ARGUMENT);
    assert(!precast_micro_init(&executor, counter_metadata(), 1, good, enough));

    int number = 0;
    const char *name = NULL;
    assert(!precast_micro_count(&executor, PRECAST_MICRO_OUTPUT, &number) && number == 4);
    assert(!precast_micro_index(&executor, PRECAST_MICRO_INPUT, "t2", &number) && number == 2);
    assert(precast_micro_index(&executor, PRECAST_MICRO_INPUT, "t", &number) == PRECAST_MICRO_NOT_FOUND);
    assert(!precast_micro_name(&executor, PRECAST_MICRO_OUTPUT, 3, &name) && !strcmp(name, "t9"));
    assert(precast_micro_name(&executor, PRECAST_MICRO_OUTPUT, 4, &name) == PRECAST_MICRO_NOT_FOUND);
    assert(counter_input(good, 3) == NULL && counter_output(good, -1) == NULL);

    float first = count(&executor);
    assert(count(&executor) > first + 0.5f);
    assert(!precast_micro_reset(&executor) && count(&executor) == first);
    assert(!precast_micro_release(&executor) && precast_micro_run(&executor) == PRECAST_MICRO_BAD_ARGUMENT);
}

int main(void) {
    a_create_that_fails_leaks_nothing();
    the_metadata_describes_the_model();
    it_runs_on_the_memory_of_the_caller();
    return 0;
}

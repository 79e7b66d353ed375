/* A generic executor: runs any exported model through its metadata, which NAME_metadata.h gives.
   Every export has this same file. Later versions only add to the ends of its structures. */
#ifndef PRECAST_MICRO_H
#define PRECAST_MICRO_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#define PRECAST_MICRO_FUNCTION __attribute__((unused)) static inline
#else
#define PRECAST_MICRO_FUNCTION static inline
#endif

#define PRECAST_MICRO_VERSION 1
#define PRECAST_MICRO_ALIGNMENT 16
#define PRECAST_MICRO_MOST_POOLS 8

/* What every function here returns. */
enum precast_micro_status {
    PRECAST_MICRO_OK = 0,
    PRECAST_MICRO_BAD_INDEX = 1,    /* the model read an index from a tensor that is out of range */
    PRECAST_MICRO_BAD_SIZE = 2,     /* it read a size from a tensor that does not suit it */
    PRECAST_MICRO_BAD_ARGUMENT = 3, /* a null pointer, or an executor that was released or never set up */
    PRECAST_MICRO_NOT_FOUND = 4,    /* there is no tensor of that name or number */
    PRECAST_MICRO_NO_MEMORY = 5,    /* the allocator gave nothing, or a pool is too small */
    PRECAST_MICRO_MISALIGNED = 6,
    PRECAST_MICRO_BAD_VERSION = 7   /* the metadata is from a later version */
};

enum precast_micro_side { PRECAST_MICRO_INPUT, PRECAST_MICRO_OUTPUT };

struct precast_micro_tensor {
    const char *name;
    const char *type; /* "i8", "u8", "i16", "i32", "f32", "bool" and so on */
    int rank;
    const int32_t *shape;
    size_t bytes;
    float scale; /* a code stands for (code - zero_point) * scale; 0 if it is not quantised */
    int32_t zero_point;
    int pool;
    size_t offset;
};

struct precast_micro_pool {
    const char *name;
    size_t bytes;
    const void *constants; /* null for a workspace pool */
};

struct precast_micro_model {
    int version; /* of these structures */
    const char *name;
    int input_count;
    const struct precast_micro_tensor *inputs;
    int output_count;
    const struct precast_micro_tensor *outputs;
    int pool_count;
    const struct precast_micro_pool *pools;
    int constant_pool_count;
    const struct precast_micro_pool *constant_pools;
    void (*reset)(void *const pools[]);
    int (*run)(void *const pools[]);
};

/* The platform's allocator. `pool` names the memory that is wanted, and is null for the executor
   itself. `allocate` returns null if it has none. */
struct precast_micro_allocator {
    void *(*allocate)(void *context, const char *pool, size_t bytes, size_t alignment);
    void (*release)(void *context, void *memory);
    void *context;
};

/* A model with its memory. The fields are private. */
struct precast_micro_executor {
    const struct precast_micro_model *model;
    void *pools[PRECAST_MICRO_MOST_POOLS];
    struct precast_micro_allocator allocator;
};

PRECAST_MICRO_FUNCTION int precast_micro_check_(const struct precast_micro_model *model) {
    if (!model) return PRECAST_MICRO_BAD_ARGUMENT;
    if (model->version < 1 || model->version > PRECAST_MICRO_VERSION) return PRECAST_MICRO_BAD_VERSION;
    return model->pool_count > PRECAST_MICRO_MOST_POOLS ? PRECAST_MICRO_BAD_VERSION : PRECAST_MICRO_OK;
}

/* Gives recurrent state its first value again. */
PRECAST_MICRO_FUNCTION int precast_micro_reset(struct precast_micro_executor *executor) {
    if (!executor || !executor->model) return PRECAST_MICRO_BAD_ARGUMENT;
    executor->model->reset(executor->pools);
    return PRECAST_MICRO_OK;
}

/* Sets `executor` up on the caller's memory, and resets it: `count` pools, of these sizes. */
PRECAST_MICRO_FUNCTION int precast_micro_init(struct precast_micro_executor *executor,
                                              const struct precast_micro_model *model, int count,
                                              void *const pools[], const size_t bytes[]) {
    int status = precast_micro_check_(model);
    if (!executor) return PRECAST_MICRO_BAD_ARGUMENT;
    executor->model = NULL;
    executor->allocator.release = NULL;
    if (status) return status;
    if (!pools || !bytes || count != model->pool_count) return PRECAST_MICRO_BAD_ARGUMENT;
    for (int n = 0; n < count; n++) {
        if (!pools[n]) return PRECAST_MICRO_BAD_ARGUMENT;
        if (bytes[n] < model->pools[n].bytes) return PRECAST_MICRO_NO_MEMORY;
        if ((uintptr_t)pools[n] % PRECAST_MICRO_ALIGNMENT) return PRECAST_MICRO_MISALIGNED;
        executor->pools[n] = pools[n];
    }
    executor->model = model;
    return precast_micro_reset(executor);
}

/* Gives back what `precast_micro_create` took. One that was set up on the caller's memory just
   stops being usable. */
PRECAST_MICRO_FUNCTION int precast_micro_release(struct precast_micro_executor *executor) {
    if (!executor || !executor->model) return PRECAST_MICRO_BAD_ARGUMENT;
    int count = executor->model->pool_count;
    executor->model = NULL;
    if (executor->allocator.release) {
        /* In reverse, so that a stack will do as an allocator. */
        while (count--) {
            if (executor->pools[count]) executor->allocator.release(executor->allocator.context, executor->pools[count]);
        }
        executor->allocator.release(executor->allocator.context, executor);
    }
    return PRECAST_MICRO_OK;
}

/* Makes an executor that has been reset. On failure `*made` is null, and nothing stays allocated. */
PRECAST_MICRO_FUNCTION int precast_micro_create(struct precast_micro_executor **made,
                                                const struct precast_micro_model *model,
                                                const struct precast_micro_allocator *allocator) {
    int status = precast_micro_check_(model);
    if (made) *made = NULL;
    if (!made || !allocator || !allocator->allocate || !allocator->release) return PRECAST_MICRO_BAD_ARGUMENT;
    if (status) return status;
    void *memory = allocator->allocate(allocator->context, NULL, sizeof **made, sizeof(void *));
    if (!memory) return PRECAST_MICRO_NO_MEMORY;
    if ((uintptr_t)memory % sizeof(void *)) {
        allocator->release(allocator->context, memory);
        return PRECAST_MICRO_MISALIGNED;
    }
    struct precast_micro_executor *executor = (struct precast_micro_executor *)memory;
    executor->model = model;
    executor->allocator = *allocator;
    for (int n = 0; n < model->pool_count; n++) {
        const struct precast_micro_pool *pool = &model->pools[n];
        memory = status ? NULL : allocator->allocate(allocator->context, pool->name, pool->bytes, PRECAST_MICRO_ALIGNMENT);
        if (!status && !memory) status = PRECAST_MICRO_NO_MEMORY;
        if ((uintptr_t)memory % PRECAST_MICRO_ALIGNMENT) status = PRECAST_MICRO_MISALIGNED;
        executor->pools[n] = memory;
    }
    if (status) {
        precast_micro_release(executor);
        return status;
    }
    *made = executor;
    return precast_micro_reset(executor);
}

/* How many inputs or outputs there are. */
PRECAST_MICRO_FUNCTION int precast_micro_count(const struct precast_micro_executor *executor,
                                               enum precast_micro_side side, int *count) {
    if (!executor || !executor->model || !count) return PRECAST_MICRO_BAD_ARGUMENT;
    *count = side == PRECAST_MICRO_INPUT ? executor->model->input_count : executor->model->output_count;
    return PRECAST_MICRO_OK;
}

/* The description of an input or an output, and where its elements are. Either may be left out by
   passing null. Outputs may share memory with inputs, so read them before writing the next inputs. */
PRECAST_MICRO_FUNCTION int precast_micro_find(const struct precast_micro_executor *executor,
                                              enum precast_micro_side side, int index,
                                              const struct precast_micro_tensor **tensor, void **data) {
    int count = 0, status = precast_micro_count(executor, side, &count);
    if (status) return status;
    if (index < 0 || index >= count) return PRECAST_MICRO_NOT_FOUND;
    const struct precast_micro_tensor *found =
        index + (side == PRECAST_MICRO_INPUT ? executor->model->inputs : executor->model->outputs);
    if (tensor) *tensor = found;
    if (data) *data = (uint8_t *)executor->pools[found->pool] + found->offset;
    return PRECAST_MICRO_OK;
}

/* The name of the input or output that has this number. */
PRECAST_MICRO_FUNCTION int precast_micro_name(const struct precast_micro_executor *executor,
                                              enum precast_micro_side side, int index, const char **name) {
    const struct precast_micro_tensor *tensor = NULL;
    int status = name ? precast_micro_find(executor, side, index, &tensor, NULL) : (int)PRECAST_MICRO_BAD_ARGUMENT;
    if (!status) *name = tensor->name;
    return status;
}

/* The number of the input or output that has this name. */
PRECAST_MICRO_FUNCTION int precast_micro_index(const struct precast_micro_executor *executor,
                                               enum precast_micro_side side, const char *name, int *index) {
    if (!name || !index) return PRECAST_MICRO_BAD_ARGUMENT;
    for (int n = 0;; n++) {
        const char *own = NULL, *wanted = name;
        int status = precast_micro_name(executor, side, n, &own);
        if (status) return status;
        while (*own && *own == *wanted) own++, wanted++;
        if (*own == *wanted) {
            *index = n;
            return PRECAST_MICRO_OK;
        }
    }
}

/* Computes the outputs. It may overwrite the inputs. */
PRECAST_MICRO_FUNCTION int precast_micro_run(struct precast_micro_executor *executor) {
    if (!executor || !executor->model) return PRECAST_MICRO_BAD_ARGUMENT;
    return executor->model->run(executor->pools);
}

#ifdef __cplusplus
}
#endif

#endif

/* The kernel ABI: how a device calls the code in an artifact. */
#ifndef PRECAST_KERNEL_H
#define PRECAST_KERNEL_H

#include <stddef.h>
#include <stdint.h>

#define PRECAST_KERNEL_ABI 1

/* What a kernel may ask of its device. A device that has no such thing leaves the entry null. */
struct precast_runtime {
    void *(*vtcm_allocate)(size_t bytes, size_t alignment); /* null, and the dispatch fails, if there is none */
    void (*vtcm_free)(void *memory);                        /* the latest first */
    void (*misaligned)(size_t alignment);                   /* fails the dispatch */
};

/* One dispatch, shared by all of its workgroups. Later versions only add fields at the end. */
struct precast_dispatch {
    uint32_t abi;
    uint32_t site; /* never 0 */
    uint32_t binding_count;
    uint32_t scalar_count;
    void *const *bindings; /* each aligned to its element type; written ones overlap no other */
    const int64_t *scalars;
    uint32_t *fault; /* on a bad index a kernel stores `site` here, and goes on with a safe one */
    const struct precast_runtime *runtime;
};

/* Runs one workgroup. `scratch` is aligned to 64 bytes, undefined on entry, and its own. */
typedef void precast_kernel(const struct precast_dispatch *dispatch, void *scratch, uint32_t x, uint32_t y,
                            uint32_t z);

#endif

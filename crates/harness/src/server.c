/* Holds buffers and runs a library's kernels on them, as told on stdin in 64-bit words. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "precast_kernel.h"

enum { ALLOCATE, WRITE, READ, DISPATCH };
enum { PAGE = 1 << 16, MOST_BUFFERS = 1 << 16 };

static char *buffers[MOST_BUFFERS];

/* Memory that ends at a wall, and whose floats are NaN until they are written. */
static char *allocate(size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
    void *start = NULL;
    if (posix_memalign(&start, 64, bytes)) exit(1);
#else
    size_t room = (bytes + PAGE - 1) / PAGE * PAGE;
    char *wall = (char *)mmap(NULL, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + room;
    if (mprotect(wall, PAGE, PROT_NONE)) exit(1);
    char *start = wall - bytes;
#endif
    return memset(start, 0xff, bytes);
}

/* Ordinary memory stands in for VTCM, so that the sanitisers see into it. */
static void *vtcm_allocate(size_t bytes, size_t alignment) {
    void *start = NULL;
    return posix_memalign(&start, alignment < 16 ? 16 : alignment, bytes) ? NULL : memset(start, 0xff, bytes);
}

static const struct precast_runtime runtime = {vtcm_allocate, free};

static void receive(void *to, size_t bytes) {
    if (fread(to, 1, bytes, stdin) != bytes) exit(0);
}

static int64_t word(void) {
    int64_t value;
    receive(&value, sizeof value);
    return value;
}

static void dispatch(void *library) {
    uint32_t letters = word(), scalar_count = word(), binding_count = word(), fault = 0;
    int64_t scalars[scalar_count + 1], grid[3];
    void *bindings[binding_count + 1];
    char name[letters + 1], *scratch = buffers[word()];
    receive(grid, sizeof grid);
    receive(scalars, scalar_count * sizeof *scalars);
    for (uint32_t n = 0; n < binding_count; n++) bindings[n] = buffers[word()];
    receive(name, letters);
    name[letters] = 0;

    precast_kernel *kernel = (precast_kernel *)dlsym(library, name);
    struct precast_dispatch dispatch = {
        PRECAST_KERNEL_ABI, 1, binding_count, scalar_count, bindings, scalars, &fault, &runtime,
    };
    for (int64_t z = 0; z < grid[2]; z++)
        for (int64_t y = 0; y < grid[1]; y++)
            for (int64_t x = 0; x < grid[0]; x++) kernel(&dispatch, scratch, x, y, z);
    putchar(fault);
}

int main(void) {
    void *library = dlopen("./kernels.so", RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror());
    for (;; fflush(stdout)) {
        int64_t request = word();
        if (request == DISPATCH) {
            dispatch(library);
            continue;
        }
        int64_t buffer = word(), offset = word(), bytes = word();
        if (request == ALLOCATE) buffers[buffer] = allocate(bytes);
        if (request == WRITE) receive(buffers[buffer] + offset, bytes);
        if (request == READ) fwrite(buffers[buffer] + offset, 1, bytes, stdout);
    }
}

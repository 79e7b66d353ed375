/* Runs the kernels of a library for a test, which may be on another architecture.
 *
 * Each request is a name, the scalars and the buffers, all as a 64-bit length and the bytes. The
 * answer is the fault word and the last buffer. A kernel's name goes to stderr before it runs. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "precast_kernel.h"

enum { PAGE = 1 << 16, MOST_BUFFERS = 8 };

/* Memory that cannot be overrun unnoticed. */
static void *guarded(size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
    return malloc(bytes);
#else
    size_t room = (bytes + PAGE - 1) / PAGE * PAGE;
    char *start = mmap(NULL, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(start + room, PAGE, PROT_NONE);
    return start + room - bytes;
#endif
}

static void *next(uint64_t *bytes) {
    if (fread(bytes, sizeof *bytes, 1, stdin) != 1) exit(0);
    void *data = guarded(*bytes);
    if (fread(data, 1, *bytes, stdin) != *bytes) exit(1);
    return data;
}

int main(int count, char **arguments) {
    static _Alignas(64) char scratch[1 << 16];
    void *library = dlopen(arguments[count - 1], RTLD_NOW), *bindings[MOST_BUFFERS];
    if (!library) return fprintf(stderr, "%s\n", dlerror());
    for (uint64_t bytes;;) {
        uint32_t fault = 0;
        struct precast_dispatch dispatch = {PRECAST_KERNEL_ABI, .site = 7, .bindings = bindings, .fault = &fault};
        const char *name = next(&bytes);
        dispatch.scalars = next(&bytes);
        dispatch.scalar_count = bytes / sizeof(int64_t);
        dispatch.binding_count = *(uint8_t *)next(&bytes);
        for (uint32_t n = 0; n < dispatch.binding_count; n++) bindings[n] = next(&bytes);
        fprintf(stderr, "%s\n", name);
        ((precast_kernel *)dlsym(library, name))(&dispatch, scratch, 0, 0, 0);
        fwrite(&fault, sizeof fault, 1, stdout);
        fwrite(bindings[dispatch.binding_count - 1], 1, bytes, stdout);
    }
}

/* What the runner needs of the machine under it. */
#include <stddef.h>
#include <stdint.h>

/* The next bytes of the file `in`, and of the file `out`. */
void board_read(void *data, size_t bytes);
void board_write(const void *data, size_t bytes);

/* A counter that rises evenly with instructions, or 0 where there is none. */
static inline uint32_t board_ticks(void) {
#ifdef COUNTER
    return *(volatile uint32_t *)COUNTER;
#elif defined(__riscv)
    uint32_t ticks;
    __asm__ volatile("rdinstret %0" : "=r"(ticks) : : "memory");
    return ticks;
#else
    return 0;
#endif
}

/* The caller's stack pointer, or null where what lies below it is not ours to paint. */
static inline __attribute__((always_inline)) uint32_t *board_stack(void) {
    uint32_t *top = NULL;
#if defined(__riscv) && !__STDC_HOSTED__
    __asm__ volatile("mv %0, sp" : "=r"(top));
#elif defined(__arm__) && !defined(__linux__)
    __asm__ volatile("mov %0, sp" : "=r"(top));
#endif
    return top;
}

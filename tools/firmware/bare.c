/* Starts a Cortex-M or an RV32 core with no operating system. Files and the exit are the emulator's,
   by semihosting, and a fault is an exit with status 3. */
#include "board.h"

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x20, FINISHED = 0x20026 };

extern uint32_t bss_start[], bss_end[], stack_top[];
int main(void);

static uintptr_t semihost(uintptr_t operation, uintptr_t a, uintptr_t b, uintptr_t c) {
    uintptr_t block[] = {a, b, c};
#ifdef __riscv
    register uintptr_t result __asm__("a0") = operation, *arguments __asm__("a1") = block;
    __asm__ volatile(".option push\n.balign 16\n.option norvc\nslli x0, x0, 31\nebreak\nsrai x0, x0, 7\n.option pop"
                     : "+r"(result) : "r"(arguments) : "memory");
#else
    register uintptr_t result __asm__("r0") = operation, *arguments __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(arguments) : "memory");
#endif
    return result;
}

static uintptr_t in, out;

void board_read(void *data, size_t bytes) {
    if (semihost(READ, in, (uintptr_t)data, bytes)) semihost(EXIT, FINISHED, 2, 0);
}

void board_write(const void *data, size_t bytes) {
    if (semihost(WRITE, out, (uintptr_t)data, bytes)) semihost(EXIT, FINISHED, 2, 0);
}

__attribute__((aligned(4))) void fault(void) { semihost(EXIT, FINISHED, 3, 0); }

void start(void) {
#ifdef __ARM_FP
    /* Gives access to the floating-point and vector registers. */
    *(volatile uint32_t *)0xe000ed88 |= 0xf << 20;
    __asm__ volatile("dsb\nisb" : : : "memory");
#endif
    for (volatile uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    in = semihost(OPEN, (uintptr_t) "in", 1, 2);
    out = semihost(OPEN, (uintptr_t) "out", 5, 3);
    semihost(EXIT, FINISHED, (uintptr_t)main(), 0);
}

#ifdef __riscv
__asm__(".section .boot, \"ax\"\nla sp, stack_top\nla t0, fault\ncsrw mtvec, t0\nj start\n.text");

/* There is no C library for this core. */
void *memcpy(void *to, const void *from, size_t bytes) {
    while (bytes--) ((uint8_t *)to)[bytes] = ((const uint8_t *)from)[bytes];
    return to;
}

void *memset(void *to, int byte, size_t bytes) {
    while (bytes--) ((uint8_t *)to)[bytes] = (uint8_t)byte;
    return to;
}
#else
__attribute__((section(".boot"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[6])(void);
} vectors = {stack_top, {start, fault, fault, fault, fault, fault}};
#endif

/* Starts Arm's MPS2 board, and prints through the debugger, which here is QEMU. */

#include "board.h"

#include <stdint.h>
#include <string.h>

/* From board.ld. */
extern char data_image[], data_start[], data_end[], bss_end[], stack_top[];

int main(void);

/* Semihosting's operations, and its reasons for stopping. */
enum { WRITE_STRING = 0x04, EXIT = 0x18, FAILED = 0x20023, FINISHED = 0x20026 };

static void ask_debugger(uintptr_t operation, uintptr_t argument) {
    register uintptr_t r0 __asm__("r0") = operation, r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

void board_print(const char *text) { ask_debugger(WRITE_STRING, (uintptr_t)text); }

static void on_fault(void) { ask_debugger(EXIT, FAILED); }

static void on_reset(void) {
    /* The floating-point unit is off until CPACR grants access to it. */
    *(volatile uint32_t *)0xe000ed88 |= 0xfu << 20;
    __asm__ volatile("dsb; isb" ::: "memory");
    memcpy(data_start, data_image, (size_t)(data_end - data_start));
    memset(data_end, 0, (size_t)(bss_end - data_end));
    ask_debugger(EXIT, main() == 0 ? FINISHED : FAILED);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {on_reset, on_fault, on_fault}};

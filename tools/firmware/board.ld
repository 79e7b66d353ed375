/* A board's memory starts at BOOT, CODE and RAM, which the command line defines. */
ENTRY(start)
SECTIONS {
    .boot BOOT : { KEEP(*(.boot)) }
    .text CODE : { *(.text*) *(.rodata* .srodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .bss RAM (NOLOAD) : {
        . += 16K;
        stack_top = .;
        bss_start = .;
        *(.bss* .sbss*)
        . = ALIGN(4);
        bss_end = .;
    }
    .data : { *(.data* .sdata*) }
    ASSERT(SIZEOF(.data) == 0, "nothing copies initialised data")
}

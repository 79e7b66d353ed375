/* The model "@name@", written by `precast compile --static-library`. It includes the files beside it.
 *
 * The kernels are already machine code, so this compiler's flags change neither their results nor their speed. */
#include "@name@.h"

#include <stdint.h>

#if !defined __GNUC__ && !defined __clang__
#error "this file needs gcc or clang; with Visual Studio, compile it with clang-cl"
#elif UINTPTR_MAX != UINT64_MAX || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || !(@is_supported@)
#error "this model has kernels only for @targets@; compile it again with a --target for this architecture"
#else

/* A C++ compiler's driver takes this file for C++. */
#ifdef __cplusplus
extern "C" {
#endif

/* The other files are found by this one's path. Define it where -ffile-prefix-map has changed __FILE__. */
#ifndef @NAME@_LIBRARY_SOURCE
#define @NAME@_LIBRARY_SOURCE __FILE__
#endif

#define QUOTE(text) #text
#define QUOTED(text) QUOTE(text)

/* Symbols are global so that link-time optimisation can find them, and hidden from other libraries. */
#if defined __APPLE__
#define CODE ".text\n"
#define READ_ONLY ".const\n"
#define SYMBOL(name) "_" #name
#define DECLARE(name) ".globl " SYMBOL(name) "\n.private_extern " SYMBOL(name) "\n"
/* Without this, the linker could move each function away from the rest of its image. */
#define DESCRIBE(name, size) ".alt_entry " SYMBOL(name) "\n"
#elif defined __ELF__
/* In .text, this file's debug information would cover the kernels, and gdb would ignore their own. */
#define CODE ".section .text.precast, \"ax\"\n"
#define READ_ONLY ".section .rodata\n"
#define SYMBOL(name) #name
#define DECLARE(name) ".globl " #name "\n.hidden " #name "\n"
#define DESCRIBE(name, size) ".type " #name ", STT_FUNC\n.size " #name ", " #size "\n"
#else
#define CODE ".text\n"
#define READ_ONLY ".section .rdata, \"dr\"\n"
#define SYMBOL(name) #name
#define DECLARE(name) ".globl " #name "\n"
#define DESCRIBE(name, size) ""
#endif

/* Puts a file in a section. The assembler joins the two parts of its path, which C could not then quote. */
#define EMBED(name, section, alignment, suffix)                                     \
    __asm__(section ".balign " #alignment "\n" DECLARE(name) SYMBOL(name) ":\n"     \
            ".macro precast_embed path\n.incbin \"\\path\\()" suffix "\"\n.endm\n" \
            "precast_embed " QUOTED(@NAME@_LIBRARY_SOURCE) "\n.purgem precast_embed\n.text\n"); \
    extern const unsigned char name[]

/* Names a function within an image, for the linker, debuggers and profilers. */
#define FUNCTION(image, name, offset, size)                                  \
    __asm__(DECLARE(image##_##name) DESCRIBE(image##_##name, size) ".set " \
            SYMBOL(image##_##name) ", " SYMBOL(image) " + " #offset "\n")

#ifdef __x86_64__
#define CONVENTION __attribute__((sysv_abi))
#else
#define CONVENTION
#endif
#define PARAMETERS const void *dispatch, void *scratch, uint32_t x, uint32_t y, uint32_t z
typedef CONVENTION void kernel(PARAMETERS);

/* The runtime calls a kernel through a function of this compiler's, which so has whatever
 * control-flow protection requires of the target of an indirect call. */
#define ENTRY(image, name)                \
    extern kernel image##_##name;         \
    static CONVENTION void call_##image##_##name(PARAMETERS) { image##_##name(dispatch, scratch, x, y, z); }

struct precast_static_variant {
    const unsigned char *image;
    kernel *const *kernels;
    uint64_t kernel_count;
};

/* Later versions only add fields at the end. */
struct precast_static_library {
    uint64_t version;
    uint64_t data_checksum;
    const unsigned char *data;
    uint64_t data_size;
    const struct precast_static_variant *variants;
    uint64_t variant_count;
};

/* Define this to leave the weights out of the program, and load them with precast_model_load_static_bytes. */
#ifdef @NAME@_WITHOUT_DATA
#define DATA 0
#elif @data_size@ > @most_data_size@
#error "the data is too large for a linker; define @NAME@_WITHOUT_DATA, and use precast_model_load_static_bytes"
#else
#define DATA precast_@name@_data
EMBED(precast_@name@_data, READ_ONLY, @alignment@, ".precast");
#endif
@images@@entries@
static const struct precast_static_variant variants[] = {
@variants@};

const struct precast_static_library @name@_library = {
    @version@, UINT64_C(@checksum@), DATA, @data_size@, variants, sizeof variants / sizeof *variants,
};

#ifdef __cplusplus
}
#endif

#endif

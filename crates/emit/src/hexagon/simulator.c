/* A Linux program that stands in, under qemu-hexagon, for the DSP's own process: it loads a library,
 * gives it what it imports, and passes remote calls on to it.
 *
 * All data lies in a file that it shares with the host. Standard input brings a `struct start`, and
 * then for each call its word, and an offset and a length for each buffer. Standard output takes
 * words: `ALIVE` now and then, and the result of starting and of each call. */
#include "remote.h"
#include "vtcm.h"

#define ALIVE 0x45564c41

struct start {
    u32 file, file_bytes;
    u32 library;    /* where its ELF file is */
    u32 vtcm_bytes; /* the most that is free, if that is less than the target has */
};

enum { READ = 63, WRITE = 64, EXIT_GROUP = 94, MMAP2 = 222 };

static long system_call(long number, long a, long b, long c, long d, long e) {
    register long r0 asm("r0") = a, r1 asm("r1") = b, r2 asm("r2") = c, r3 asm("r3") = d;
    register long r4 asm("r4") = e, r5 asm("r5") = 0, r6 asm("r6") = number;
    asm volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
    return r0;
}

_Noreturn static void end(int status) {
    for (;;) system_call(EXIT_GROUP, status, 0, 0, 0, 0);
}

_Noreturn static void give_up(const char *why) {
    for (; *why; why++) system_call(WRITE, 2, (long)why, 1, 0, 0);
    end(1);
}

/* The host has gone if either of these fails. */
static void receive(void *to, size_t bytes) {
    for (long got; bytes; to += got, bytes -= got) {
        if ((got = system_call(READ, 0, (long)to, bytes, 0, 0)) <= 0) end(0);
    }
}

static void send(u32 word) {
    if (system_call(WRITE, 1, (long)&word, sizeof word, 0, 0) != sizeof word) end(0);
}

/* Shares a file, or for -1 gives zeros that may be run. */
static u8 *map(size_t bytes, int file) {
    enum { READ_WRITE = 3, EXECUTE = 4, SHARED = 1, PRIVATE_ANONYMOUS = 0x22 };
    u32 address = file < 0 ? system_call(MMAP2, 0, bytes, READ_WRITE | EXECUTE, PRIVATE_ANONYMOUS, file)
                           : system_call(MMAP2, 0, bytes, READ_WRITE, SHARED, file);
    if (address > -4096u) give_up("there is no room to map memory\n");
    return (u8 *)address;
}

/* What the library imports. */

static struct {
    u8 *memory;
    u32 capacity, is_held;
} vtcm;

static int attr_init(struct resources *wanted) { return wanted->words[0] = 0; }
static int attr_set_vtcm_param(struct resources *wanted, unsigned bytes) { return wanted->words[0] = bytes, 0; }
static void *attr_get_vtcm_ptr(struct resources *wanted) { return vtcm.memory; }
static int release(unsigned context) { return vtcm.is_held = 0; }

static unsigned acquire(struct resources *wanted) {
    return vtcm.is_held || wanted->words[0] > vtcm.capacity ? 0 : (vtcm.is_held = 1);
}

static u64 packets(void) {
    static u64 count;
    register u32 low asm("r0");
    asm volatile(".word 0x6a14c000" : "=r"(low)); /* QEMU's counter, in control register 20 */
    u32 before = count;
    count += low - before;
    if ((low ^ before) >> 22) send(ALIVE);
    return count;
}

static int is_named(const char *name, const char *wanted) {
    while (*name && *name == *wanted) name++, wanted++;
    return *name == *wanted;
}

static void *import(const char *name) {
    return is_named(name, "compute_resource_attr_init")             ? (void *)attr_init
           : is_named(name, "compute_resource_attr_set_vtcm_param") ? (void *)attr_set_vtcm_param
           : is_named(name, "compute_resource_attr_get_vtcm_ptr")   ? (void *)attr_get_vtcm_ptr
           : is_named(name, "compute_resource_acquire")             ? (void *)acquire
           : is_named(name, "compute_resource_release")             ? (void *)release
           : is_named(name, "precast_packets")                      ? (void *)packets
                                                                    : NULL;
}

/* The loader. The host has already refused what it cannot take, where a message can name the cause. */

struct segment {
    u32 type, offset, address, physical, file_bytes, bytes, flags, alignment;
};

struct symbol {
    u32 name, value, bytes;
    u16 kind, section;
};

struct relocation {
    u32 address, symbol_and_type, addend;
};

enum { PT_LOAD = 1, PT_DYNAMIC = 2, R_HEX_RELATIVE = 35 };
enum { DT_PLTRELSZ = 2, DT_HASH = 4, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_JMPREL = 23 };

static remote_entry *load(const u8 *file) {
    const struct segment *first = (const void *)(file + *(const u32 *)(file + 28));
    const struct segment *last = first + *(const u16 *)(file + 44);
    u32 bytes = 0, dynamic[DT_JMPREL + 1] = {0};
    for (const struct segment *s = first; s < last; s++) {
        if (s->type == PT_LOAD && s->address + s->bytes > bytes) bytes = s->address + s->bytes;
    }
    u8 *base = map(bytes, -1);
    for (const struct segment *s = first; s < last; s++) {
        if (s->type == PT_LOAD) memcpy(base + s->address, file + s->offset, s->file_bytes);
        for (const u32 *entry = (const u32 *)(file + s->offset); s->type == PT_DYNAMIC && entry[0]; entry += 2) {
            if (entry[0] <= DT_JMPREL) dynamic[entry[0]] = entry[1];
        }
    }

    const struct symbol *symbols = (const void *)(base + dynamic[DT_SYMTAB]);
    const char *names = (const char *)base + dynamic[DT_STRTAB];
    const u32 tables[2][2] = {{dynamic[DT_RELA], dynamic[DT_RELASZ]}, {dynamic[DT_JMPREL], dynamic[DT_PLTRELSZ]}};
    for (int table = 0; table < 2; table++) {
        const struct relocation *r = (const void *)(base + tables[table][0]);
        for (u32 n = tables[table][1] / sizeof *r; n; n--, r++) {
            const struct symbol *symbol = &symbols[r->symbol_and_type >> 8];
            u8 type = r->symbol_and_type;
            u8 *to = type == R_HEX_RELATIVE ? base : symbol->section ? base + symbol->value : import(names + symbol->name);
            if (type) *(u8 **)(base + r->address) = to + r->addend;
        }
    }
    /* The second word of the hash table counts the symbols. */
    for (u32 n = dynamic[DT_HASH] ? ((const u32 *)(base + dynamic[DT_HASH]))[1] : 0; n--;) {
        if (is_named(names + symbols[n].name, "precast_skel_handle_invoke")) return (void *)(base + symbols[n].value);
    }
    give_up("the library has no System V hash table with its entry\n");
}

ENTRY _Noreturn void _start(void) {
    struct start start;
    receive(&start, sizeof start);
    u8 *shared = map(start.file_bytes, start.file);
    vtcm.capacity = start.vtcm_bytes < VTCM_CAPACITY ? start.vtcm_bytes : VTCM_CAPACITY;
    vtcm.memory = map(vtcm.capacity + 4096, -1);
    remote_entry *entry = load(shared + start.library);
    send(0);

    static union argument arguments[2 * 255 + 1];
    for (u32 call;; send(entry(1, call, arguments))) {
        receive(&call, sizeof call);
        receive(arguments, (INPUTS(call) + OUTPUTS(call)) * sizeof *arguments);
        for (u32 n = 0; n < INPUTS(call) + OUTPUTS(call); n++) arguments[n].buffer.data += (uintptr_t)shared;
    }
}

/* The library's one remote method: it runs a list of commands, on a DSP and under the emulator alike.
 *
 * The first input is the list and the first output the reply. The other inputs are the shared buffers
 * that places refer to. `precast-hexagon` writes and reads these structures in `request.rs`. */
#include "remote.h"
#include "vtcm.h"

#define PROTOCOL 1

enum method { OPEN, CLOSE, RUN };
enum kind { LAUNCH, COPY, FILL };
enum status { DONE, OTHER_PROTOCOL, BAD_INDEX, NO_VTCM, VTCM_KEPT, MISALIGNED };

struct place {
    u32 buffer, offset;
};

struct request {
    u32 protocol, commands, is_timed, unused;
    struct place scratch;
};

/* `i64` scalars follow it, and then a place for each binding. */
struct launch {
    u32 kind;
    i32 entry_point; /* from the library's remote entry */
    u32 site, grid[3], scalars, bindings;
};

/* A fill has its value in `from.offset`. */
struct transfer {
    u32 kind, bytes;
    struct place to, from;
};

struct reply {
    u32 status, finished, detail, unused;
    u64 elapsed;
    u64 ends[]; /* of each command, if they are timed */
};

#define IMPORT extern __attribute__((weak, visibility("default")))
IMPORT int compute_resource_attr_init(struct resources *);
IMPORT int compute_resource_attr_set_vtcm_param(struct resources *, unsigned bytes, unsigned char is_one_page);
IMPORT unsigned compute_resource_acquire(struct resources *, unsigned microseconds);
IMPORT void *compute_resource_attr_get_vtcm_ptr(struct resources *);
IMPORT int compute_resource_release(unsigned context);
/* Only the emulator's program has it. */
IMPORT u64 precast_packets(void);

ENTRY remote_entry precast_skel_handle_invoke;

/* The host makes one call at a time. */
static struct reply *reply;

static void fail(enum status status, u32 detail) {
    if (reply->status == DONE || status == VTCM_KEPT) reply->status = status, reply->detail = detail;
}

/* Packets under the emulator, and on a DSP the ticks of its 19.2 MHz timer. */
static u64 now(void) {
    if (precast_packets) return precast_packets();
    u64 ticks;
    asm volatile("%0 = c31:30" : "=r"(ticks));
    return ticks;
}

/* VTCM is acquired when a call first needs it, and handed out as a stack. */
static struct {
    unsigned context;
    uintptr_t start;
    u32 depth, tops[VTCM_DEPTH + 1];
} vtcm;

static void acquire_vtcm(void) {
    struct resources wanted;
    if (!compute_resource_attr_init || compute_resource_attr_init(&wanted)) return;
    if (compute_resource_attr_set_vtcm_param(&wanted, VTCM_NEEDED, 0)) return;
    vtcm.context = compute_resource_acquire(&wanted, 100000);
    if (vtcm.context) vtcm.start = (uintptr_t)compute_resource_attr_get_vtcm_ptr(&wanted);
}

static void *vtcm_allocate(size_t bytes, size_t alignment) {
    if (!vtcm.context) acquire_vtcm();
    uintptr_t memory = (vtcm.start + vtcm.tops[vtcm.depth] + alignment - 1) & -alignment;
    if (!vtcm.start || memory - vtcm.start + bytes > VTCM_NEEDED) {
        fail(NO_VTCM, VTCM_NEEDED);
        return NULL;
    }
    vtcm.tops[++vtcm.depth] = memory - vtcm.start + bytes;
    return (void *)memory;
}

static void vtcm_free(void *memory) { vtcm.depth--; }

static void misaligned(size_t alignment) { fail(MISALIGNED, alignment); }

static const struct precast_runtime runtime = {vtcm_allocate, vtcm_free, misaligned};

static u8 *locate(const union argument *buffers, struct place place) {
    return buffers[place.buffer].buffer.data + place.offset;
}

/* Each of these returns the next command. */
static const u32 *launch(const struct launch *command, const union argument *buffers, void *scratch) {
    const i64 *scalars = (const i64 *)(command + 1);
    const struct place *places = (const struct place *)(scalars + command->scalars);
    void *bindings[command->bindings + 1];
    for (u32 n = 0; n < command->bindings; n++) bindings[n] = locate(buffers, places[n]);
    u32 fault = 0;
    struct precast_dispatch dispatch = {
        PRECAST_KERNEL_ABI, command->site, command->bindings, command->scalars, bindings, scalars, &fault, &runtime,
    };
    precast_kernel *kernel = (precast_kernel *)((uintptr_t)precast_skel_handle_invoke + command->entry_point);
    for (u32 z = 0; z < command->grid[2]; z++) {
        for (u32 y = 0; y < command->grid[1]; y++) {
            for (u32 x = 0; x < command->grid[0] && reply->status == DONE; x++) {
                kernel(&dispatch, scratch, x, y, z);
                /* The emulator's counter is 32 bits wide, and reading it also shows that it is alive. */
                if (precast_packets) precast_packets();
            }
        }
    }
    if (fault) fail(BAD_INDEX, fault);
    if (vtcm.depth && reply->status != MISALIGNED) fail(VTCM_KEPT, vtcm.depth);
    return (const u32 *)(places + command->bindings);
}

static const u32 *transfer(const struct transfer *command, const union argument *buffers) {
    u8 *to = locate(buffers, command->to), *from = command->kind == COPY ? locate(buffers, command->from) : NULL;
    i32x32 filler = (i32x32)(u8x128){X128(command->from.offset)};
    for (u32 done = 0; done < command->bytes; done += sizeof filler) {
        i32 count = min32(command->bytes - done, sizeof filler);
        store_part(to + done, count, from ? load_part(from + done, count) : filler);
    }
    return (const u32 *)(command + 1);
}

static void run(const struct request *request, const union argument *buffers) {
    u64 start = now();
    *reply = (struct reply){request->protocol == PROTOCOL ? DONE : OTHER_PROTOCOL};
    const u32 *command = (const u32 *)(request + 1);
    while (reply->status == DONE && reply->finished < request->commands) {
        command = *command == LAUNCH ? launch((const struct launch *)command, buffers, locate(buffers, request->scratch))
                                     : transfer((const struct transfer *)command, buffers);
        if (request->is_timed) reply->ends[reply->finished] = now() - start;
        reply->finished++;
    }
    if (vtcm.context) compute_resource_release(vtcm.context);
    vtcm.context = vtcm.start = vtcm.depth = 0;
    reply->elapsed = now() - start;
}

int precast_skel_handle_invoke(u64 handle, u32 call, union argument *arguments) {
    union argument *outputs = arguments + INPUTS(call);
    switch (METHOD(call)) {
    case OPEN:
        outputs[OUTPUTS(call)].handle = 1;
        return 0;
    case CLOSE:
        return 0;
    case RUN:
        reply = (struct reply *)outputs[0].buffer.data;
        run((const struct request *)arguments[0].buffer.data, arguments + 1);
        return 0;
    default:
        return -1;
    }
}

/* What the library and the process that it is loaded into know of each other. */
#include "prelude.h"

/* An argument of a FastRPC call. */
union argument {
    struct {
        u8 *data;
        size_t bytes;
    } buffer;
    u64 handle;
};

/* A call is described by one word. Its input buffers come first, then its output buffers, then handles. */
#define METHOD(call) ((call) >> 24 & 31)
#define INPUTS(call) ((call) >> 16 & 255)
#define OUTPUTS(call) ((call) >> 8 & 255)

typedef int remote_entry(u64 handle, u32 call, union argument *arguments);

/* A request for compute resources. Only the process knows its layout, which is smaller than this. */
struct resources {
    u64 words[32];
};

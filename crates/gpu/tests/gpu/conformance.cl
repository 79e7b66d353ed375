/* The kernels that the conformance suite asks for. Their bindings are aligned only to a word. */

#define KERNEL(items) kernel __attribute__((reqd_work_group_size(items, 1, 1))) void
#define I32(name) ((global int *)(name + name##_offset))

KERNEL(1) add(PRECAST_BINDING(a), PRECAST_BINDING(b), PRECAST_BINDING(sum), PRECAST_DISPATCH) {
    size_t x = get_group_id(0);
    I32(sum)[x] = I32(a)[x] + I32(b)[x];
}

KERNEL(4) visit(PRECAST_BINDING(cells), long width, long height, PRECAST_DISPATCH) {
    int n = (get_group_id(2) * height + get_group_id(1)) * width + get_group_id(0), sum = 0;
    volatile global int *words = (global int *)(scratch + n * scratch_bytes);
    for (int i = get_local_id(0); i < 256; i += 4) words[i] = n + 1;
    barrier(CLK_GLOBAL_MEM_FENCE);
    for (int i = 0; i < 256; i++) sum += words[i];
    if (get_local_id(0) == 0) I32(cells)[n] += (ulong)words % 64 ? -1 : sum / 256;
}

KERNEL(1) gather(PRECAST_BINDING(table), PRECAST_BINDING(indices), PRECAST_BINDING(found), long length,
                 PRECAST_DISPATCH) {
    size_t x = get_group_id(0);
    int index = I32(indices)[x];
    if (index < 0 || index >= length) {
        PRECAST_FAULT();
        index = 0;
    }
    I32(found)[x] = I32(table)[index];
}

#define FOUR(each, n) each(n##0) each(n##1) each(n##2) each(n##3)
#define SIXTEEN(each, n) FOUR(each, n##0) FOUR(each, n##1) FOUR(each, n##2) FOUR(each, n##3)
#define DIRECT(each, n) SIXTEEN(each, n##0) SIXTEEN(each, n##1)
#define BINDING(name) PRECAST_BINDING(name),
#define SCALAR(name) long name,
#define PLUS_FIRST(name) +I32(name)[0]
#define PLUS(name) +name

/* A GPU kernel has its number of arguments built in: here 301 bindings and 202 scalars. */
KERNEL(1) total(DIRECT(BINDING, b) DIRECT(SCALAR, s) PRECAST_DISPATCH, PRECAST_SPILL) {
    long sum = -I32(b000)[0] DIRECT(PLUS_FIRST, b) DIRECT(PLUS, s);
    for (int n = 32; n < 301; n++) sum += *(global const int *)(spill + *table++);
    for (int n = 32; n < 202; n++) sum += *table++;
    I32(b000)[0] = sum;
}

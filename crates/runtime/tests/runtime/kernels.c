/* The tests' kernels. Tensors are of int32_t, and one workgroup handles one element. */

KERNEL(add) {
    I32(2)[x] = I32(0)[x] + I32(1)[x];
}

KERNEL(add_scalar) {
    I32(1)[x] = I32(0)[x] + SCALAR(0);
}

KERNEL(accumulate) {
    I32(1)[x] += I32(0)[x];
}

KERNEL(gather) {
    int32_t index = I32(1)[x];
    if (index < 0 || index >= SCALAR(0)) {
        *d->fault = d->site;
        index = 0;
    }
    I32(2)[x] = I32(0)[index];
}

/* Counts the positive elements, or with a third binding, lists them. */
KERNEL(positives) {
    int64_t count = 0;
    for (int64_t n = 0; n < SCALAR(0); n++) {
        if (I32(0)[n] > 0 && d->binding_count == 3) I32(2)[count] = I32(0)[n];
        count += I32(0)[n] > 0;
    }
    *(int64_t *)d->bindings[1] = count;
}

/* The addresses of both bindings. */
KERNEL(addresses) {
    for (int n = 0; n < 2; n++) ((uint64_t *)d->bindings[1])[n] = (uintptr_t)d->bindings[n];
}

/* Appends element x of binding 1 to row x of binding 0. Scalars: the old length, the capacity. */
KERNEL(append) {
    int64_t past = SCALAR(0), stride = SCALAR(1) ? SCALAR(1) : past + 1;
    for (int64_t n = 0; n < past && !SCALAR(1); n++) I32(2)[x * stride + n] = I32(0)[x * past + n];
    I32(2)[x * stride + past] = I32(1)[x];
    I32(3)[x] = d->bindings[0] == d->bindings[2];
}

/* Sets the first of two words to 1, and waits until the second is set. Binding 0 holds their address. */
KERNEL(pause) {
    int32_t *words = *(int32_t **)d->bindings[0];
    __atomic_store_n(&words[0], 1, __ATOMIC_SEQ_CST);
    while (!__atomic_load_n(&words[1], __ATOMIC_SEQ_CST)) {}
}

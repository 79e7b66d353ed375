/* The kernels that the conformance suite asks for. */

KERNEL(add) {
    I32(2)[x] = I32(0)[x] + I32(1)[x];
}

KERNEL(visit) {
    int32_t n = (z * SCALAR(1) + y) * SCALAR(0) + x, sum = 0;
    volatile int32_t *words = scratch;
    for (int i = 0; i < 256; i++) words[i] = n + 1;
    for (int i = 0; i < 256; i++) sum += words[i];
    I32(0)[n] += (uintptr_t)scratch % 64 ? -1 : sum / 256;
}

KERNEL(gather) {
    int32_t index = I32(1)[x];
    if (index < 0 || index >= SCALAR(0)) {
        *d->fault = d->site;
        index = 0;
    }
    I32(2)[x] = I32(0)[index];
}

KERNEL(total) {
    int64_t sum = 0;
    for (uint32_t n = 1; n < d->binding_count; n++) sum += I32(n)[0];
    for (uint32_t n = 0; n < d->scalar_count; n++) sum += SCALAR(n);
    I32(0)[0] = d->abi == PRECAST_KERNEL_ABI && !d->runtime->vtcm_allocate ? sum : -1;
}

/* Partial loads and stores of an HVX vector at any address. A device leaves a vector of room after
 * each buffer, so a load may touch more than it keeps. */
#define HVX(name) __builtin_HEXAGON_V6_##name##_128B

/* All ones in the first `count` bytes. */
INLINE i32x32 leading_bytes(i32 count) {
    return count ? HVX(vandqrt)(HVX(pred_scalar2v2)(count), -1) : (i32x32){0};
}

INLINE i32x32 load_part(const void *from, i32 bytes) { return *(const i32x32_at *)from & leading_bytes(bytes); }

/* A masked store is aligned, so this turns the vector and its mask, and stores on both sides of a boundary. */
INLINE void store_part(void *to, i32 bytes, i32x32 vector) {
    i32x32 mask = leading_bytes(bytes), turned = HVX(vlalignb)(vector, vector, (i32)to);
    HVX(vS32b_qpred_ai)(HVX(vandvrt)(HVX(vlalignb)(mask, (i32x32){0}, (i32)to), -1), to, turned);
    HVX(vS32b_qpred_ai)(HVX(vandvrt)(HVX(vlalignb)((i32x32){0}, mask, (i32)to), -1), (u8 *)to + 128, turned);
}

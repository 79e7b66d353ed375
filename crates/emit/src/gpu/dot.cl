
/* `sum` plus the products of the unsigned bytes of `x` with the signed bytes of `y`. */
static inline int dot_bytes(int sum, int x, int y) {
#ifdef PRECAST_DP4A
  __asm__("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(x), "r"(y));
  return sum;
#else
  int4 products = convert_int4(as_uchar4(x)) * convert_int4(as_char4(y));
  return (uint)sum + (uint)(products.s0 + products.s1 + products.s2 + products.s3);
#endif
}

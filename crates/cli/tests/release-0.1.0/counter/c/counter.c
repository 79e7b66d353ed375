/* The kernels of counter, and the order in which they run. */
#include "counter.h"
#include "counter_prelude.h"

KERNEL void map_0(const f32_in *a0, const f32_in *a1, f32_in *a2) {
  for (i32 n3 = 0, end = 3; n3 < end; n3++) {
    f32 t1 = a0[n3];
    f32 t2 = a1[n3];
    f32 t3 = t1 + t2;
    a2[n3] = t3;
  }
}

KERNEL void copy_1(const f32_in *a0, f32_in *a1) {
  for (i32 n3 = 0, end = 3; n3 < end; n3++) {
    f32 t1 = a0[n3];
    a1[n3] = t1;
  }
}

KERNEL void map_2(const f32_in *a0, const f32_in *a1, f32_in *a2) {
  for (i32 n3 = 0, end = 3; n3 < end; n3++) {
    f32 t1 = a0[n3];
    f32 t2 = a1[n3];
    f32 t3 = t1 - t2;
    a2[n3] = t3;
  }
}

KERNEL void map_3(const i32_in *a0, u8_in *a1) {
  i32 t1 = a0[0];
  i32 t2 = 0;
  u8 t3 = t1 < t2;
  a1[0] = t3;
}

KERNEL void copy_4(const u8_in *a0, u8_in *a1) {
  u8 t1 = a0[0] != 0;
  a1[0] = t1;
}

KERNEL void copy_5(const i32_in *a0, i32_in *a1) {
  i32 t1 = a0[0];
  a1[0] = t1;
}

KERNEL void map_6(const i32_in *a0, i32_in *a1) {
  i32 t1 = a0[0];
  i32 t2 = 7;
  i32 t3 = (i32)((u32)t1 + (u32)t2);
  a1[0] = t3;
}

KERNEL void map_7(const f32_in *a0, f32_in *a1) {
  for (i32 n3 = 0, end = 3; n3 < end; n3++) {
    f32 t1 = a0[n3];
    f32 t2 = -t1;
    a1[n3] = t2;
  }
}

KERNEL void map_8(const f32_in *a0, f32_in *a1) {
  f32 t1 = 1.0f;
  for (i32 n3 = 0, end = 3; n3 < end; n3++) {
    f32 t2 = a0[n3];
    f32 t3 = t2 + t1;
    a1[n3] = t3;
  }
}

void counter_reset(void *const pools[]) {
  (void)pools;
  memcpy((uint8_t *)pools[0] + 24, (const uint8_t *)counter_constants0 + 0, 12);
}

void *counter_input(void *const pools[], int index) {
  (void)pools, (void)index;
  if (index == 0) return (uint8_t *)pools[0] + 56;
  if (index == 1) return (uint8_t *)pools[0] + 0;
  if (index == 2) return (uint8_t *)pools[0] + 16;
  return NULL;
}

void *counter_output(void *const pools[], int index) {
  (void)pools, (void)index;
  if (index == 0) return (uint8_t *)pools[0] + 96;
  if (index == 1) return (uint8_t *)pools[0] + 0;
  if (index == 2) return (uint8_t *)pools[0] + 56;
  if (index == 3) return (uint8_t *)pools[0] + 72;
  return NULL;
}

int counter_run(void *const pools[]) {
  (void)pools;
  i64 s0 = held_size((i64)((const u8_in *)((uint8_t *)pools[0] + 0))[0]); (void)s0;
  i64 s1 = 0; (void)s1;
  i64 s2 = 0; (void)s2;
  if ((s0) != 0) {
    map_0((const void *)((uint8_t *)pools[0] + 24), (const void *)((uint8_t *)pools[0] + 56), (void *)((uint8_t *)pools[0] + 96));
    copy_1((const void *)((uint8_t *)pools[0] + 96), (void *)((uint8_t *)pools[0] + 40));
  } else {
    map_2((const void *)((uint8_t *)pools[0] + 24), (const void *)((uint8_t *)pools[0] + 56), (void *)((uint8_t *)pools[0] + 96));
    copy_1((const void *)((uint8_t *)pools[0] + 96), (void *)((uint8_t *)pools[0] + 40));
  }
  map_3((const void *)((uint8_t *)pools[0] + 16), (void *)((uint8_t *)pools[0] + 0));
  s1 = 0;
  copy_4((const void *)((uint8_t *)pools[0] + 0), (void *)((uint8_t *)pools[0] + 112));
  copy_5((const void *)((uint8_t *)pools[0] + 16), (void *)((uint8_t *)pools[0] + 0));
  copy_1((const void *)((uint8_t *)pools[0] + 56), (void *)((uint8_t *)pools[0] + 56));
  copy_1((const void *)((uint8_t *)pools[0] + 40), (void *)((uint8_t *)pools[0] + 40));
  memset((uint8_t *)pools[0] + 16, 0, (size_t)(8));
  memcpy((uint8_t *)pools[0] + 16, (uint8_t *)pools[0] + 112, (size_t)(1));
  s2 = held_size(*(const i64_in *)((uint8_t *)pools[0] + 16));
  while ((s2 * min64(1, 2147483647 + -1 * s1)) != 0) {
    map_6((const void *)((uint8_t *)pools[0] + 0), (void *)((uint8_t *)pools[0] + 88));
    map_0((const void *)((uint8_t *)pools[0] + 40), (const void *)((uint8_t *)pools[0] + 56), (void *)((uint8_t *)pools[0] + 72));
    map_7((const void *)((uint8_t *)pools[0] + 56), (void *)((uint8_t *)pools[0] + 120));
    map_3((const void *)((uint8_t *)pools[0] + 88), (void *)((uint8_t *)pools[0] + 16));
    memcpy((uint8_t *)pools[0] + 112, (uint8_t *)pools[0] + 16, (size_t)(1));
    memcpy((uint8_t *)pools[0] + 0, (uint8_t *)pools[0] + 88, (size_t)(4));
    memcpy((uint8_t *)pools[0] + 56, (uint8_t *)pools[0] + 120, (size_t)(12));
    memcpy((uint8_t *)pools[0] + 40, (uint8_t *)pools[0] + 72, (size_t)(12));
    s1 = 1 + s1;
    memset((uint8_t *)pools[0] + 16, 0, (size_t)(8));
    memcpy((uint8_t *)pools[0] + 16, (uint8_t *)pools[0] + 112, (size_t)(1));
    s2 = held_size(*(const i64_in *)((uint8_t *)pools[0] + 16));
  }
  map_8((const void *)((uint8_t *)pools[0] + 40), (void *)((uint8_t *)pools[0] + 72));
  copy_1((const void *)((uint8_t *)pools[0] + 72), (void *)((uint8_t *)pools[0] + 40));
  memcpy((uint8_t *)pools[0] + 24, (uint8_t *)pools[0] + 40, (size_t)(12));
  return 0;
}

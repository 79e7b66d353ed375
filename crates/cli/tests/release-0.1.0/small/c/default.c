/* The kernels of default, and the order in which they run. */
#include "default.h"
#include "default_prelude.h"

KERNEL void dense_0(i8_in *a0, const i8_in *a1, const u8_in *a2, i8_in *a3) {
  i64 t1 = -1;
  i64 t2 = 4;
  i32 t3 = *(const i32_in *)&a2[0];
  i32 t4 = *(const i32_in *)&a2[4];
  i32 t5 = *(const i32_in *)&a2[8];
  i32 t6 = *(const i32_in *)&a2[68];
  i8 t7 = *(const i8_in *)&a2[80];
  i32 t8 = t7;
  i32 t9 = 31;
  i32 t10 = -39;
  i32 t11 = 1;
  i32 t12 = *(const i32_in *)&a2[72];
  i8 t13 = *(const i8_in *)&a2[81];
  i32 t14 = t13;
  i32 t15 = *(const i32_in *)&a2[76];
  i8 t16 = *(const i8_in *)&a2[82];
  i32 t17 = t16;
  for (i32 n3 = 0, end = 4; n3 < end; n3++) {
    for (i32 n4 = 0, end = 3; n4 < end; n4++) {
      i64 t18 = n4 + n3 - 1;
      u8 t19 = t1 < t18;
      u8 t20 = t18 < t2;
      u8 t21 = t19 & t20;
      if (t21) {
        i8 t22 = -3;
        a0[2 * n4] = t22;
        a0[2 * n4 + 1] = t22;
        for (i32 n6 = 0, end = 4; n6 < end; n6++) {
          i8 t23 = a1[2 * n6 + 8 * n4 + 8 * n3 - 8];
          a0[6 * n6 + 2 * n4 + 6] = t23;
          i8 t24 = a1[2 * n6 + 8 * n4 + 8 * n3 - 7];
          a0[6 * n6 + 2 * n4 + 7] = t24;
        }
        a0[2 * n4 + 30] = t22;
        a0[2 * n4 + 31] = t22;
      } else {
        i8 t25 = -3;
        for (i32 n7 = 0, end = 6; n7 < end; n7++) {
          a0[6 * n7 + 2 * n4] = t25;
          a0[6 * n7 + 2 * n4 + 1] = t25;
        }
      }
    }
    for (i32 n8 = 0, end = 2; n8 < end; n8++) {
      i32 r0 = t3;
      i32 r1 = t4;
      i32 r2 = t5;
      i32 r3 = t3;
      i32 r4 = t4;
      i32 r5 = t5;
      for (i32 n9 = 0, end = 18; n9 < end; n9++) {
        i32 t26 = r0;
        i32 t27 = r1;
        i32 t28 = r2;
        i32 t29 = r3;
        i32 t30 = r4;
        i32 t31 = r5;
        i8 t32 = a0[n9 + 12 * n8];
        i32 t33 = t32;
        i8 t34 = a0[n9 + 12 * n8 + 6];
        i32 t35 = t34;
        i8 t36 = *(const i8_in *)&a2[3 * n9 + 12];
        i32 t37 = t36;
        i32 t38 = (i32)((u32)t33 * (u32)t37);
        i32 t39 = (i32)((u32)t38 + (u32)t26);
        i32 t40 = (i32)((u32)t35 * (u32)t37);
        i32 t41 = (i32)((u32)t40 + (u32)t29);
        i8 t42 = *(const i8_in *)&a2[3 * n9 + 13];
        i32 t43 = t42;
        i32 t44 = (i32)((u32)t33 * (u32)t43);
        i32 t45 = (i32)((u32)t44 + (u32)t27);
        i32 t46 = (i32)((u32)t35 * (u32)t43);
        i32 t47 = (i32)((u32)t46 + (u32)t30);
        i8 t48 = *(const i8_in *)&a2[3 * n9 + 14];
        i32 t49 = t48;
        i32 t50 = (i32)((u32)t33 * (u32)t49);
        i32 t51 = (i32)((u32)t50 + (u32)t28);
        i32 t52 = (i32)((u32)t35 * (u32)t49);
        i32 t53 = (i32)((u32)t52 + (u32)t31);
        r0 = t39;
        r1 = t45;
        r2 = t51;
        r3 = t41;
        r4 = t47;
        r5 = t53;
      }
      i32 t54 = r0;
      i32 t55 = r1;
      i32 t56 = r2;
      i32 t57 = r3;
      i32 t58 = r4;
      i32 t59 = r5;
      i32 t60 = (i32)(((i64)t54 * t6 + 0x40000000) >> 31);
      i32 t61 = t60 >> t9;
      i32 t62 = (i32)((u32)t60 + (u32)t61);
      i32 t63 = t62 >> t8;
      i32 t64 = (i32)((u32)t63 + (u32)t10);
      i32 t65 = t64 >> t11;
      i32 t66 = t65 < -128 ? -128 : t65 > 127 ? 127 : t65;
      i8 t67 = t66;
      a3[6 * n8 + 12 * n3] = t67;
      i32 t68 = (i32)(((i64)t57 * t6 + 0x40000000) >> 31);
      i32 t69 = t68 >> t9;
      i32 t70 = (i32)((u32)t68 + (u32)t69);
      i32 t71 = t70 >> t8;
      i32 t72 = (i32)((u32)t71 + (u32)t10);
      i32 t73 = t72 >> t11;
      i32 t74 = t73 < -128 ? -128 : t73 > 127 ? 127 : t73;
      i8 t75 = t74;
      a3[6 * n8 + 12 * n3 + 3] = t75;
      i32 t76 = (i32)(((i64)t55 * t12 + 0x40000000) >> 31);
      i32 t77 = t76 >> t9;
      i32 t78 = (i32)((u32)t76 + (u32)t77);
      i32 t79 = t78 >> t14;
      i32 t80 = (i32)((u32)t79 + (u32)t10);
      i32 t81 = t80 >> t11;
      i32 t82 = t81 < -128 ? -128 : t81 > 127 ? 127 : t81;
      i8 t83 = t82;
      a3[6 * n8 + 12 * n3 + 1] = t83;
      i32 t84 = (i32)(((i64)t58 * t12 + 0x40000000) >> 31);
      i32 t85 = t84 >> t9;
      i32 t86 = (i32)((u32)t84 + (u32)t85);
      i32 t87 = t86 >> t14;
      i32 t88 = (i32)((u32)t87 + (u32)t10);
      i32 t89 = t88 >> t11;
      i32 t90 = t89 < -128 ? -128 : t89 > 127 ? 127 : t89;
      i8 t91 = t90;
      a3[6 * n8 + 12 * n3 + 4] = t91;
      i32 t92 = (i32)(((i64)t56 * t15 + 0x40000000) >> 31);
      i32 t93 = t92 >> t9;
      i32 t94 = (i32)((u32)t92 + (u32)t93);
      i32 t95 = t94 >> t17;
      i32 t96 = (i32)((u32)t95 + (u32)t10);
      i32 t97 = t96 >> t11;
      i32 t98 = t97 < -128 ? -128 : t97 > 127 ? 127 : t97;
      i8 t99 = t98;
      a3[6 * n8 + 12 * n3 + 2] = t99;
      i32 t100 = (i32)(((i64)t59 * t15 + 0x40000000) >> 31);
      i32 t101 = t100 >> t9;
      i32 t102 = (i32)((u32)t100 + (u32)t101);
      i32 t103 = t102 >> t17;
      i32 t104 = (i32)((u32)t103 + (u32)t10);
      i32 t105 = t104 >> t11;
      i32 t106 = t105 < -128 ? -128 : t105 > 127 ? 127 : t105;
      i8 t107 = t106;
      a3[6 * n8 + 12 * n3 + 5] = t107;
    }
  }
}

KERNEL void reduce_1(const i8_in *a0, i8_in *a1) {
  i32 t1 = 0;
  i32 t2 = -20;
  i32 t3 = 1637491655;
  i32 t4 = -4;
  i32 t5 = 31;
  i32 t6 = 36;
  i32 t7 = -128;
  i32 t8 = 127;
  for (i32 n3 = 0, end = 3; n3 < end; n3++) {
    i32 r0 = t1;
    for (i32 n6 = 0, end = 4; n6 < end; n6++) {
      for (i32 n7 = 0, end = 4; n7 < end; n7++) {
        i8 t9 = a0[3 * n7 + 12 * n6 + n3];
        i32 t10 = t9;
        i32 t11 = (i32)((u32)t10 - (u32)t2);
        i32 t12 = r0;
        i32 t13 = (i32)((u32)t12 + (u32)t11);
        r0 = t13;
      }
    }
    i32 t14 = r0;
    i32 t15 = (i32)(((i64)t14 * t3 + 0x40000000) >> 31);
    i32 t16 = t15 >> t5;
    i32 t17 = (i32)((u32)t15 + (u32)t16);
    i32 t18 = (t17 >> -t4) + (t17 >> ~t4 & 1);
    i32 t19 = (i32)((u32)t18 + (u32)t6);
    u8 t20 = t7 < t19;
    i32 t21 = t20 ? t19 : t7;
    u8 t22 = t21 < t8;
    i32 t23 = t22 ? t21 : t8;
    i8 t24 = t23;
    a1[n3] = t24;
  }
}

KERNEL void dense_2(i8_in *a0, const i8_in *a1, const u8_in *a2, i8_in *a3) {
  i8 t1 = a1[0];
  a0[0] = t1;
  i8 t2 = a1[1];
  a0[1] = t2;
  i8 t3 = a1[2];
  a0[2] = t3;
  i32 t4 = *(const i32_in *)&a2[0];
  i32 t5 = *(const i32_in *)&a2[4];
  i32 r0 = t4;
  i32 r1 = t5;
  for (i32 n4 = 0, end = 3; n4 < end; n4++) {
    i32 t6 = r0;
    i32 t7 = r1;
    i8 t8 = a0[n4];
    i32 t9 = t8;
    i8 t10 = *(const i8_in *)&a2[2 * n4 + 8];
    i32 t11 = t10;
    i32 t12 = (i32)((u32)t9 * (u32)t11);
    i32 t13 = (i32)((u32)t12 + (u32)t6);
    i8 t14 = *(const i8_in *)&a2[2 * n4 + 9];
    i32 t15 = t14;
    i32 t16 = (i32)((u32)t9 * (u32)t15);
    i32 t17 = (i32)((u32)t16 + (u32)t7);
    r0 = t13;
    r1 = t17;
  }
  i32 t18 = r0;
  i32 t19 = r1;
  i32 t20 = 1620639678;
  i32 t21 = 7;
  i32 t22 = (i32)(((i64)t18 * t20 + 0x40000000) >> 31);
  i32 t23 = 31;
  i32 t24 = t22 >> t23;
  i32 t25 = (i32)((u32)t22 + (u32)t24);
  i32 t26 = t25 >> t21;
  i32 t27 = 21;
  i32 t28 = (i32)((u32)t26 + (u32)t27);
  i32 t29 = 1;
  i32 t30 = t28 >> t29;
  i32 t31 = t30 < -128 ? -128 : t30 > 127 ? 127 : t30;
  i8 t32 = t31;
  a3[0] = t32;
  i32 t33 = (i32)(((i64)t19 * t20 + 0x40000000) >> 31);
  i32 t34 = t33 >> t23;
  i32 t35 = (i32)((u32)t33 + (u32)t34);
  i32 t36 = t35 >> t21;
  i32 t37 = (i32)((u32)t36 + (u32)t27);
  i32 t38 = t37 >> t29;
  i32 t39 = t38 < -128 ? -128 : t38 > 127 ? 127 : t38;
  i8 t40 = t39;
  a3[1] = t40;
}

KERNEL int reduce_3(const i8_in *a0, const i32_in *a1, i32_in *a2) {
  int fault = 0;
  u8 t1 = 0x1;
  i32 t2 = INT32_MIN;
  i32 r0 = t2;
  for (i32 n6 = 0, end = 2; n6 < end; n6++) {
    i8 t3 = a0[n6];
    i32 t4 = t3;
    i32 t5 = r0;
    u8 t6 = t4 < t5;
    i32 t7 = t6 ? t5 : t4;
    r0 = t7;
  }
  i32 t8 = r0;
  i32 t9 = 255;
  i64 t10 = 256;
  i64 t11 = 0;
  u64 t12 = BITS(u64, i64, t10);
  i32 t13 = 0;
  for (i32 n3 = 0, end = 2; n3 < end; n3++) {
    i8 t14 = a0[n3];
    i32 t15 = t14;
    i32 t16 = (i32)((u32)t15 - (u32)t8);
    i32 t17 = (i32)((u32)t16 + (u32)t9);
    i64 t18 = t17;
    u8 t19 = t18 < t11;
    i64 t20 = (i64)((u64)t18 + (u64)t10);
    i64 t21 = t19 ? t20 : t18;
    u64 t22 = BITS(u64, i64, t21);
    u8 t23 = t22 < t12;
    u8 t24 = t1 & t23;
    i64 t25 = t23 ? t21 : t11;
    i32 n9 = t25;
    i32 r1 = t13;
    if (t24) {
      i32 t26 = a1[n9];
      r1 = t26;
    } else {
      fault = 1;
      r1 = t13;
    }
    i32 t27 = r1;
    a2[n3] = t27;
  }
  return fault;
}

KERNEL void reduce_4(const i32_in *a0, i32_in *a1) {
  i32 t1 = 0;
  i32 r0 = t1;
  u32 t2 = 0x800;
  u32 t3 = 0xc;
  for (i32 n5 = 0, end = 2; n5 < end; n5++) {
    i32 t4 = a0[n5];
    u8 t5 = t4 < t1;
    i32 t6 = (i32)(0 - (u32)t4);
    u8 t7 = t6 < t4;
    i32 t8 = t7 ? t4 : t6;
    u32 t9 = t8;
    u32 t10 = (u32)((u32)t9 + (u32)t2);
    u32 t11 = t10 >> t3;
    i32 t12 = t11;
    i32 t13 = (i32)(0 - (u32)t12);
    i32 t14 = t5 ? t13 : t12;
    i32 t15 = r0;
    i32 t16 = (i32)((u32)t15 + (u32)t14);
    r0 = t16;
  }
  i32 t17 = r0;
  a1[0] = t17;
}

KERNEL void map_5(const i32_in *a0, i32_in *a1) {
  i32 t1 = a0[0];
  i32 t2 = 65536;
  u8 t3 = t1 < t2;
  i32 t4 = 0;
  i32 t5 = 16;
  i32 t6 = t3 ? t4 : t5;
  a1[0] = t6;
}

KERNEL void map_6(const i32_in *a0, const i32_in *a1, i32_in *a2) {
  i32 t1 = a0[0];
  i32 t2 = a1[0];
  u32 t3 = BITS(u32, i32, t2);
  u32 t4 = 0x1f;
  u8 t5 = t3 < t4;
  u32 t6 = t5 ? t3 : t4;
  i32 t7 = BITS(i32, u32, t6);
  i32 t8 = t1 >> t7;
  a2[0] = t8;
}

KERNEL void map_7(const i32_in *a0, i32_in *a1) {
  i32 t1 = 32;
  i32 t2 = a0[0];
  i32 t3 = (i32)((u32)t1 - (u32)t2);
  a1[0] = t3;
}

KERNEL void map_8(const i32_in *a0, u8_in *a1) {
  i32 t1 = a0[0];
  i32 t2 = 256;
  u8 t3 = t1 < t2;
  a1[0] = t3;
}

KERNEL void map_9(const i32_in *a0, const i32_in *a1, const u8_in *a2, const i32_in *a3, const i32_in *a4, i8_in *a5) {
  i32 t1 = a1[0];
  u8 t2 = a2[0] != 0;
  i32 t3 = 0;
  i32 t4 = 8;
  i32 t5 = t2 ? t3 : t4;
  i32 t6 = (i32)((u32)t1 - (u32)t5);
  i32 t7 = a3[0];
  u32 t8 = BITS(u32, i32, t5);
  u32 t9 = 0x1f;
  u8 t10 = t8 < t9;
  u32 t11 = t10 ? t8 : t9;
  i32 t12 = BITS(i32, u32, t11);
  i32 t13 = t7 >> t12;
  i32 t14 = 16;
  u8 t15 = t13 < t14;
  i32 t16 = 4;
  i32 t17 = t15 ? t3 : t16;
  i32 t18 = (i32)((u32)t6 - (u32)t17);
  u32 t19 = BITS(u32, i32, t17);
  u8 t20 = t19 < t9;
  u32 t21 = t20 ? t19 : t9;
  i32 t22 = BITS(i32, u32, t21);
  i32 t23 = t13 >> t22;
  u8 t24 = t23 < t16;
  i32 t25 = 2;
  i32 t26 = t24 ? t3 : t25;
  i32 t27 = (i32)((u32)t18 - (u32)t26);
  u32 t28 = BITS(u32, i32, t26);
  u8 t29 = t28 < t9;
  u32 t30 = t29 ? t28 : t9;
  i32 t31 = BITS(i32, u32, t30);
  i32 t32 = t23 >> t31;
  u8 t33 = t32 < t25;
  i32 t34 = 1;
  i32 t35 = t33 ? t3 : t34;
  i32 t36 = (i32)((u32)t27 - (u32)t35);
  u32 t37 = BITS(u32, i32, t35);
  u8 t38 = t37 < t9;
  u32 t39 = t38 ? t37 : t9;
  i32 t40 = BITS(i32, u32, t39);
  i32 t41 = t32 >> t40;
  i32 t42 = (i32)((u32)t36 - (u32)t41);
  i32 t43 = -35;
  i32 t44 = (i32)((u32)t42 + (u32)t43);
  i32 t45 = -31;
  u8 t46 = t44 < t45;
  i32 t47 = a4[0];
  u32 t48 = BITS(u32, i32, t42);
  u8 t49 = t48 < t9;
  u32 t50 = t49 ? t48 : t9;
  i32 t51 = BITS(i32, u32, t50);
  i32 t52 = (i32)((u32)t47 << (u32)t51);
  u8 t53 = t51 == t42;
  i32 t54 = t53 ? t52 : t3;
  i32 t55 = 2147483647;
  i32 t56 = t54 & t55;
  i32 t57 = t56 >> t34;
  i32 t58 = 1073741824;
  i32 t59 = (i32)((u32)t57 + (u32)t58);
  i32 t60 = -1010580540;
  i64 t61 = t59;
  i64 t62 = t60;
  i64 t63 = (i64)((u64)t61 * (u64)t62);
  i64 t64 = 1073741824;
  i64 t65 = (i64)((u64)t63 + (u64)t64);
  i64 t66 = 31;
  i64 t67 = t65 >> t66;
  i32 t68 = t67;
  i32 t69 = 1515870810;
  i32 t70 = (i32)((u32)t68 + (u32)t69);
  i32 t71 = 536870912;
  i64 t72 = t70;
  i64 t73 = (i64)((u64)t61 * (u64)t72);
  i64 t74 = (i64)((u64)t73 + (u64)t64);
  i64 t75 = t74 >> t66;
  i32 t76 = t75;
  i32 t77 = (i32)((u32)t71 - (u32)t76);
  i64 t78 = t77;
  i64 t79 = (i64)((u64)t72 * (u64)t78);
  i64 t80 = (i64)((u64)t79 + (u64)t64);
  i64 t81 = t80 >> t66;
  i32 t82 = t81;
  i32 t83 = (i32)((u32)t82 * (u32)t16);
  i32 t84 = (i32)((u32)t83 + (u32)t70);
  i64 t85 = t84;
  i64 t86 = (i64)((u64)t61 * (u64)t85);
  i64 t87 = (i64)((u64)t86 + (u64)t64);
  i64 t88 = t87 >> t66;
  i32 t89 = t88;
  i32 t90 = (i32)((u32)t71 - (u32)t89);
  i64 t91 = t90;
  i64 t92 = (i64)((u64)t85 * (u64)t91);
  i64 t93 = (i64)((u64)t92 + (u64)t64);
  i64 t94 = t93 >> t66;
  i32 t95 = t94;
  i32 t96 = (i32)((u32)t95 * (u32)t16);
  i32 t97 = (i32)((u32)t96 + (u32)t84);
  i64 t98 = t97;
  i64 t99 = (i64)((u64)t61 * (u64)t98);
  i64 t100 = (i64)((u64)t99 + (u64)t64);
  i64 t101 = t100 >> t66;
  i32 t102 = t101;
  i32 t103 = (i32)((u32)t71 - (u32)t102);
  i64 t104 = t103;
  i64 t105 = (i64)((u64)t98 * (u64)t104);
  i64 t106 = (i64)((u64)t105 + (u64)t64);
  i64 t107 = t106 >> t66;
  i32 t108 = t107;
  i32 t109 = (i32)((u32)t108 * (u32)t16);
  i32 t110 = (i32)((u32)t109 + (u32)t97);
  i64 t111 = t110;
  i64 t112 = 1;
  i64 t113 = (i64)((u64)t111 << (u64)t112);
  i64 t114 = INT32_MIN;
  u8 t115 = t114 < t113;
  i64 t116 = t115 ? t113 : t114;
  i64 t117 = 2147483647;
  u8 t118 = t116 < t117;
  i64 t119 = t118 ? t116 : t117;
  i32 t120 = t119;
  i32 t121 = t46 ? t3 : t120;
  u8 t122 = t45 < t44;
  i32 t123 = t122 ? t44 : t45;
  i32 t124 = 30;
  u8 t125 = t123 < t124;
  i32 t126 = t125 ? t123 : t124;
  u8 t127 = t3 < t126;
  i32 t128 = t127 ? t126 : t3;
  i64 t129 = t121;
  i32 t130 = (i32)((u32)t128 - (u32)t126);
  i32 t131 = 31;
  u32 t132 = BITS(u32, i32, t130);
  u32 t133 = 0x1;
  u32 t134 = (u32)((u32)t133 << (u32)t132);
  u32 t135 = t134 >> t133;
  i32 t136 = -128;
  i32 t137 = 127;
  for (i32 n3 = 0, end = 2; n3 < end; n3++) {
    i32 t138 = a0[n3];
    i32 t139 = (i32)((u32)t138 << (u32)t128);
    i64 t140 = t139;
    i64 t141 = (i64)((u64)t140 * (u64)t129);
    i64 t142 = (i64)((u64)t141 + (u64)t64);
    i64 t143 = t142 >> t66;
    i32 t144 = t143;
    i32 t145 = t144 >> t131;
    u32 t146 = BITS(u32, i32, t144);
    u32 t147 = BITS(u32, i32, t145);
    u32 t148 = t146 ^ t147;
    u32 t149 = (u32)((u32)t148 - (u32)t147);
    u32 t150 = (u32)((u32)t149 + (u32)t135);
    u32 t151 = t150 >> t132;
    u32 t152 = t151 ^ t147;
    u32 t153 = (u32)((u32)t152 - (u32)t147);
    i32 t154 = BITS(i32, u32, t153);
    i32 t155 = (i32)((u32)t154 + (u32)t136);
    u8 t156 = t136 < t155;
    i32 t157 = t156 ? t155 : t136;
    u8 t158 = t157 < t137;
    i32 t159 = t158 ? t157 : t137;
    i8 t160 = t159;
    a5[n3] = t160;
  }
}

void default_reset(void *const pools[]) {
  (void)pools;
}

void *default_input(void *const pools[], int index) {
  (void)pools, (void)index;
  if (index == 0) return (uint8_t *)pools[0] + 88;
  return NULL;
}

void *default_output(void *const pools[], int index) {
  (void)pools, (void)index;
  if (index == 0) return (uint8_t *)pools[0] + 0;
  return NULL;
}

int default_run(void *const pools[]) {
  (void)pools;
  dense_0((void *)((uint8_t *)pools[0] + 0 + 0), (const void *)((uint8_t *)pools[0] + 88), (const void *)((const uint8_t *)default_constants0 + 0), (void *)((uint8_t *)pools[0] + 64));
  reduce_1((const void *)((uint8_t *)pools[0] + 64), (void *)((uint8_t *)pools[0] + 0));
  dense_2((void *)((uint8_t *)pools[0] + 8 + 0), (const void *)((uint8_t *)pools[0] + 0), (const void *)((const uint8_t *)default_constants0 + 88), (void *)((uint8_t *)pools[0] + 0));
  if (reduce_3((const void *)((uint8_t *)pools[0] + 0), (const void *)((const uint8_t *)default_constants0 + 104), (void *)((uint8_t *)pools[0] + 8))) return 1;
  reduce_4((const void *)((uint8_t *)pools[0] + 8), (void *)((uint8_t *)pools[0] + 24));
  map_5((const void *)((uint8_t *)pools[0] + 24), (void *)((uint8_t *)pools[0] + 0));
  map_6((const void *)((uint8_t *)pools[0] + 24), (const void *)((uint8_t *)pools[0] + 0), (void *)((uint8_t *)pools[0] + 16));
  map_7((const void *)((uint8_t *)pools[0] + 0), (void *)((uint8_t *)pools[0] + 32));
  map_8((const void *)((uint8_t *)pools[0] + 16), (void *)((uint8_t *)pools[0] + 0));
  map_9((const void *)((uint8_t *)pools[0] + 8), (const void *)((uint8_t *)pools[0] + 32), (const void *)((uint8_t *)pools[0] + 0), (const void *)((uint8_t *)pools[0] + 16), (const void *)((uint8_t *)pools[0] + 24), (void *)((uint8_t *)pools[0] + 0));
  return 0;
}

//! The text form, and fingerprints.

use crate::row_sums;

#[test]
fn constants_are_printed_ahead_of_the_loop_that_uses_them() {
    let expected = "\
kernel sums(s7) for n0 < s4, n1 < 1, n2 < 1
  a0: f32 read from binding 0
  a1: f32 written to binding 1
  %0: f32 = 0.0
  variable r0 = %0
  %3: f32 = 0.5
  for n3 < s7
    %1: f32 = a0[n0*s7+n3]
    %2: f32 = r0
    %4: f32 = MulAdd(%1, %3, %2)
    r0 = %4
  %5: f32 = r0
  a1[n0] = %5
";
    assert_eq!(row_sums("sums", [4, 7], 0.5).to_string(), expected);
}

#[test]
fn a_fingerprint_ignores_only_the_name() {
    let fingerprint = row_sums("first", [4, 7], 0.5).fingerprint();
    assert_eq!(fingerprint, row_sums("second", [4, 7], 0.5).fingerprint());
    assert_ne!(fingerprint, row_sums("first", [4, 7], 0.25).fingerprint());
    assert_ne!(fingerprint, row_sums("first", [7, 7], 0.5).fingerprint());
    assert_ne!(row_sums("zero", [0, 1], 0.0).fingerprint(), row_sums("zero", [0, 1], -0.0).fingerprint());
}

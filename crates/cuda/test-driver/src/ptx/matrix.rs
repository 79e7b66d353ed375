//! The tensor cores' instructions.
//!
//! The ISA lays all these fragments out in one way. Lane `4 * g + t` is thread `t` of group `g`, and a register
//! holds `p` elements, the first in its lowest bits:
//!
//! | matrix | element `e` of register `r` is at row | and column |
//! |---|---|---|
//! | A | `g + 8 * (r % (m / 8))` | `4 * p * (r / (m / 8)) + p * t + e` |
//! | B | `4 * p * r + p * t + e` | `g` |
//! | C and D, counting elements as `i` | `g + 8 * (i / 2)` | `2 * t + i % 2` |

use super::kernel::{Action, Collective, Space};
use super::statement::{Statement, unknown_form};
use super::syntax::Result;
use super::types::Type::{self, Signed, Unsigned};
use super::types::{B32, S32};
use crate::float::{Bf16, F16, Half};
use crate::registers::{Lanes, Registers, Row, Value, compute, map, vectorised};

pub fn load(s: &mut Statement<'_, '_>) -> Result {
    s.needs(65, 75)?;
    ["sync", "aligned", "m8n8", "b16"].into_iter().try_for_each(|modifier| s.require(modifier))?;
    let (Some(count), space @ (Space::Shared | Space::Generic)) =
        (s.choice(&[("x1", 1), ("x2", 2), ("x4", 4)]), s.space())
    else {
        return unknown_form();
    };
    let (rows, address, is_transposed) = (s.results(count, B32)?, s.address(space)?, s.flag("trans"));
    s.emit(Action::Collective(None, Collective::LoadMatrices { rows, address, is_transposed }))
}

pub fn multiply_add(s: &mut Statement<'_, '_>) -> Result {
    ["sync", "aligned", "row", "col"].into_iter().try_for_each(|modifier| s.require(modifier))?;
    let shapes = [
        ("m8n8k16", (8, 16)),
        ("m16n8k4", (16, 4)),
        ("m16n8k8", (16, 8)),
        ("m16n8k16", (16, 16)),
        ("m16n8k32", (16, 32)),
    ];
    let (Some((m, k)), [sum, a_kind, b_kind, c_kind]) =
        (s.choice(&shapes), [s.kind()?, s.kind()?, s.kind()?, s.kind()?])
    else {
        return unknown_form();
    };
    match (m, k, sum, a_kind, b_kind) {
        _ if sum != c_kind => unknown_form(),
        (16, 8, Type::F32 | Type::F16, Type::F16, Type::F16) => s.needs(65, 75),
        (8, 16, S32, Signed(8) | Unsigned(8), Signed(8) | Unsigned(8)) => s.needs(65, 75),
        (16, 16, Type::F32 | Type::F16, Type::F16, Type::F16)
        | (16, 8 | 16, Type::F32, Type::Bf16, Type::Bf16)
        | (16, 4 | 8, Type::F32, Type::Tf32, Type::Tf32)
        | (16, 16 | 32, S32, Signed(8) | Unsigned(8), Signed(8) | Unsigned(8)) => s.needs(70, 80),
        _ => unknown_form(),
    }?;
    let (halves, depth, saturates) = (m / 8, k * a_kind.bytes() / 16, sum == S32 && s.flag("satfinite"));
    let (sums, sum_register) = if sum == Type::F16 { (halves, B32) } else { (2 * halves, sum) };
    let (d, a) = (s.results(sums, sum_register)?, s.sources(halves * depth, B32)?);
    let (b, c) = (s.sources(depth, B32)?, s.sources(sums, sum_register)?);
    let compute = compute!(|registers, mask| {
        let (terms, mut results) = (product(registers, (&a, a_kind), (&b, b_kind)), [[0; 32]; 4]);
        for index in 0..c.len() {
            let (c, term) = (registers.words(c[index]), &terms[index]);
            results[index] = match sum {
                Type::F32 => map(|lane| (f32::from_bits(c[lane]) + term[lane]).encode() as u32),
                Type::F16 => map(|lane| {
                    let half = |at: usize| {
                        F16::narrow(F16::widen(c[lane] >> (16 * at)) + terms[2 * index + at][lane])
                    };
                    half(0) | half(1) << 16
                }),
                _ if saturates => map(|lane| (c[lane] as i32).saturating_add(term[lane] as i32) as u32),
                _ => map(|lane| c[lane].wrapping_add(term[lane] as i32 as u32)),
            };
        }
        for (&row, result) in d.iter().zip(&results) {
            registers.set_words(row, mask, result);
        }
    });
    s.emit(Action::Collective(None, Collective::Compute(compute)))
}

/// Element `index` of each lane's register.
#[inline(always)]
fn element(words: &Lanes<u32>, kind: Type, index: usize) -> Lanes<f32> {
    let shift = index as u32 * kind.bits();
    match kind {
        Type::F16 => map(|lane| F16::widen(words[lane] >> shift)),
        Type::Bf16 => map(|lane| Bf16::widen(words[lane] >> shift)),
        // The bits that a `tf32` lacks are dropped, not rounded.
        Type::Tf32 => map(|lane| f32::from_bits(words[lane] & !0x1fff)),
        Signed(_) => map(|lane| f32::from((words[lane] >> shift) as i8)),
        _ => map(|lane| f32::from((words[lane] >> shift) as u8)),
    }
}

/// A times B, laid out as D is. An `f32` holds any sum of 32 products of bytes exactly.
#[inline(always)]
fn product(
    registers: &Registers,
    (a, a_kind): (&[Row], Type),
    (b, b_kind): (&[Row], Type),
) -> [Lanes<f32>; 4] {
    let (halves, packed) = (a.len() / b.len(), 4 / a_kind.bytes());
    let mut sums = [[[0.0; 8]; 8]; 2];
    for r in 0..b.len() {
        let (mut left, mut right) = ([[0.0; 32]; 4], [[0.0; 8]; 16]);
        for e in 0..packed {
            // Four rows of B, one from each thread of a group.
            let fragment = element(registers.words(b[r]), b_kind, e);
            for lane in 0..32 {
                right[4 * e + lane % 4][lane / 4] = fragment[lane];
            }
        }
        for half in 0..halves {
            for e in 0..packed {
                left[e] = element(registers.words(a[r * halves + half]), a_kind, e);
            }
            accumulate(&mut sums[half], &left, &right[..4 * packed]);
        }
    }
    let mut terms = [[0.0; 32]; 4];
    for half in 0..2 {
        for lane in 0..32 {
            let pair = &sums[half].as_flattened()[2 * lane..];
            (terms[2 * half][lane], terms[2 * half + 1][lane]) = (pair[0], pair[1]);
        }
    }
    terms
}

/// Adds eight rows of A, as matrices of 8 by 4 side by side, times B. Inlined, it would be vectorised worse.
#[inline(never)]
fn accumulate(product: &mut [[f32; 8]; 8], a: &[Lanes<f32>; 4], b: &[[f32; 8]]) {
    vectorised(
        #[inline(always)]
        move || {
            let mut sums = *product;
            for (depth, b) in b.iter().enumerate() {
                for row in 0..8 {
                    let a = a[depth / 4 % 4][4 * row + depth % 4];
                    for column in 0..8 {
                        sums[row][column] = a.mul_add(b[column], sums[row][column]);
                    }
                }
            }
            *product = sums;
        },
    );
}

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
use crate::registers::{Lanes, Registers, Row, Value, compute, map};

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
        let products = product(registers, (&a, a_kind), (&b, b_kind));
        let mut results = [[0; 32]; 4];
        for index in 0..c.len() {
            let c = registers.words(c[index]);
            let (pairs, term) =
                (&products[index % 2], |lane: usize| products[index / 2][2 * lane + index % 2]);
            results[index] = match sum {
                Type::F32 => map(|lane| (f32::from_bits(c[lane]) + term(lane)).encode() as u32),
                Type::F16 => map(|lane| {
                    let half = |at: usize| {
                        F16::narrow(F16::widen(c[lane] >> (16 * at)) + pairs[2 * lane + at]) << (16 * at)
                    };
                    half(0) | half(1)
                }),
                _ if saturates => map(|lane| (c[lane] as i32).saturating_add(term(lane) as i32) as u32),
                _ => map(|lane| c[lane].wrapping_add(term(lane) as i32 as u32)),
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

/// A times B, row after row, in two halves of eight rows. An `f32` holds any sum of 32 products of bytes exactly.
#[inline(always)]
fn product(
    registers: &Registers,
    (a, a_kind): (&[Row], Type),
    (b, b_kind): (&[Row], Type),
) -> [[f32; 64]; 2] {
    let (halves, mut sums) = (a.len() / b.len(), [[0.0; 64]; 2]);
    for r in 0..b.len() {
        for e in 0..4 / a_kind.bytes() {
            // Four rows of B, one from each thread of a group.
            let (fragment, mut rows) = (element(registers.words(b[r]), b_kind, e), [[0.0; 8]; 4]);
            for lane in 0..32 {
                rows[lane % 4][lane / 4] = fragment[lane];
            }
            for half in 0..halves {
                let factors = element(registers.words(a[r * halves + half]), a_kind, e);
                accumulate(&mut sums[half], &factors, &rows);
            }
        }
    }
    sums
}

/// Adds the product of an 8 by 4 matrix and a 4 by 8 one.
#[inline(always)]
fn accumulate(sums: &mut [f32; 64], a: &Lanes<f32>, b: &[[f32; 8]; 4]) {
    for row in 0..8 {
        for depth in 0..4 {
            for column in 0..8 {
                sums[8 * row + column] = a[4 * row + depth].mul_add(b[depth][column], sums[8 * row + column]);
            }
        }
    }
}

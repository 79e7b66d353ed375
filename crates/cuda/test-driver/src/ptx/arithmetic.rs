//! Arithmetic, logic and comparisons.

use super::statement::{Statement, unknown_form};
use super::syntax::Result;
use super::types::Type::{self, Bits, Pred, Signed, Unsigned};
use super::types::{B32, S32, U32};
use crate::float::{Bf16, F16, Half, flush, round_to_odd};
use crate::registers::{Compute, Mask, Registers, Row, Value, ballot, compute, lanewise, map};

/// The value of `$body` with `T` as the Rust type that goes with the pattern that `$kind` matches.
macro_rules! typed {
    ($kind:expr, [$($pattern:pat => $type:ty),*], $body:expr) => {
        match $kind {
            $($pattern => {
                type T = $type;
                $body
            })*
            _ => return unknown_form(),
        }
    };
}

/// With `T` as an integer type.
macro_rules! integer {
    ($kind:expr, $body:expr) => {
        typed!($kind, [
            Unsigned(16) => u16, Unsigned(32) => u32, Unsigned(64) => u64,
            Signed(16) => i16, Signed(32) => i32, Signed(64) => i64
        ], $body)
    };
}

/// With `T` as the unsigned type of the same size, for operations to which the sign makes no difference.
macro_rules! sized {
    ($kind:expr, $body:expr) => {
        typed!($kind.bits(), [16 => u16, 32 => u32, 64 => u64], $body)
    };
}

/// Applies one expression in any floating-point type. In `f32` it rounds as it would in 16 bits.
macro_rules! float {
    ($kind:expr, $rows:expr, |$a:pat_param, $b:pat_param| $body:expr) => {
        match $kind {
            Type::F32 => binary($rows, move |$a: f32, $b: f32| $body),
            Type::F64 => binary($rows, move |$a: f64, $b: f64| $body),
            kind => halves(kind, $rows, move |$a: f32, $b: f32, _| $body),
        }
    };
}

fn unary<A: Value, D: Value>(rows: [Row; 4], function: impl Fn(A) -> D + Send + Sync + 'static) -> Compute {
    lanewise(rows, move |a, _: u32, _: u32| function(a))
}

fn binary<A: Value, B: Value, D: Value>(
    rows: [Row; 4],
    function: impl Fn(A, B) -> D + Send + Sync + 'static,
) -> Compute {
    lanewise(rows, move |a, b, _: u32| function(a, b))
}

/// Applies a function to both halves of each word. For a scalar the upper result is not used.
fn halves(
    kind: Type,
    rows: [Row; 4],
    function: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static,
) -> Compute {
    fn both<H: Half>(
        [d, a, b, c]: [Row; 4],
        function: impl Fn(f32, f32, f32) -> f32 + Send + Sync + 'static,
    ) -> Compute {
        compute!(|registers, mask| {
            let (a, b, c, mut results) =
                (registers.words(a), registers.words(b), registers.words(c), [0; 32]);
            for shift in [0, 16] {
                for lane in 0..32 {
                    let (a, b, c) =
                        (H::widen(a[lane] >> shift), H::widen(b[lane] >> shift), H::widen(c[lane] >> shift));
                    results[lane] |= H::narrow(function(a, b, c)) << shift;
                }
            }
            registers.set_words(d, mask, &results);
        })
    }
    if matches!(kind, Type::F16 | Type::F16x2) {
        both::<F16>(rows, function)
    } else {
        both::<Bf16>(rows, function)
    }
}

pub fn decode(s: &mut Statement<'_, '_>) -> Result {
    let kind = s.kind()?;
    let compute = match kind {
        Pred => logic(s),
        _ if kind.is_float() => return floating(s, kind),
        _ if kind.bits() == 8 && s.name != "dp4a" => unknown_form(),
        Bits(_) => bitwise(s, kind),
        _ => integral(s, kind),
    }?;
    s.compute(compute)
}

fn logic(s: &mut Statement<'_, '_>) -> Result<Compute> {
    let function: fn(Mask, Mask) -> Mask = match s.name {
        "and" => |a, b| a & b,
        "or" => |a, b| a | b,
        "xor" => |a, b| a ^ b,
        "not" => |a, _| !a,
        _ => return unknown_form(),
    };
    let (d, a) = (s.destination(Pred)?, s.condition()?);
    let b = if s.name == "not" { a } else { s.condition()? };
    Ok(Box::new(move |registers, mask| {
        registers.set_predicate(d, mask, function(a.lanes(registers), b.lanes(registers)))
    }))
}

fn bitwise(s: &mut Statement<'_, '_>, kind: Type) -> Result<Compute> {
    Ok(match s.name {
        "and" => sized!(kind, binary(s.rows(kind, &[kind; 2])?, |a: T, b: T| a & b)),
        "or" => sized!(kind, binary(s.rows(kind, &[kind; 2])?, |a: T, b: T| a | b)),
        "xor" => sized!(kind, binary(s.rows(kind, &[kind; 2])?, |a: T, b: T| a ^ b)),
        "not" => sized!(kind, unary(s.rows(kind, &[kind])?, |a: T| !a)),
        "shl" => sized!(kind, binary(s.rows(kind, &[kind, U32])?, T::unbounded_shl)),
        "shr" => sized!(kind, binary(s.rows(kind, &[kind, U32])?, T::unbounded_shr)),
        _ if kind.bits() == 16 => return unknown_form(),
        "popc" => sized!(kind, unary(s.rows(U32, &[kind])?, T::count_ones)),
        "clz" => sized!(kind, unary(s.rows(U32, &[kind])?, T::leading_zeros)),
        "brev" => sized!(kind, unary(s.rows(kind, &[kind])?, T::reverse_bits)),
        "bfi" => {
            let ([d, a, b, start], length) = (s.rows(kind, &[kind, kind, U32])?, s.source(U32)?);
            typed!(kind.bits(), [32 => u32, 64 => u64], compute!(|registers, mask| {
                let (a, b) = (registers.read::<T>(a), registers.read::<T>(b));
                let (start, length) = (*registers.words(start), *registers.words(length));
                registers.write(d, mask, &map(|lane| {
                    let field = (!T::MAX.unbounded_shl(length[lane] & 0xff)).unbounded_shl(start[lane] & 0xff);
                    a[lane].unbounded_shl(start[lane] & 0xff) & field | b[lane] & !field
                }));
            }))
        }
        _ if kind != B32 => return unknown_form(),
        "shf" => {
            let (Some(side), Some(mode)) = (s.one_of(&["l", "r"]), s.one_of(&["wrap", "clamp"])) else {
                return unknown_form();
            };
            let (is_left, kept) = (side == "l", if mode == "wrap" { 31 } else { !0 });
            lanewise(s.rows(B32, &[B32, B32, U32])?, move |a: u32, b: u32, count: u32| {
                let count = (count & kept).min(32);
                ((u64::from(b) << 32 | u64::from(a)) >> if is_left { 32 - count } else { count }) as u32
            })
        }
        "prmt" => lanewise(s.rows(B32, &[B32; 3])?, |a: u32, b: u32, selectors: u32| {
            let byte = |at: u32| {
                let selector = selectors >> (4 * at);
                let byte = (if selector & 4 == 0 { a } else { b }) >> (8 * (selector & 3)) & 0xff;
                (if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * at)
            };
            byte(0) | byte(1) | byte(2) | byte(3)
        }),
        "lop3" => {
            let (rows, table) = (s.rows(B32, &[B32; 3])?, s.integer()? as u32);
            let entries: [u32; 8] = std::array::from_fn(|at| (table >> at & 1).wrapping_neg());
            lanewise(rows, move |a: u32, b: u32, c: u32| {
                let pick = |by: u32, zero: u32, one: u32| one & by | zero & !by;
                let half = |at: usize| {
                    pick(b, pick(c, entries[at], entries[at + 1]), pick(c, entries[at + 2], entries[at + 3]))
                };
                pick(a, half(0), half(4))
            })
        }
        _ => return unknown_form(),
    })
}

fn integral(s: &mut Statement<'_, '_>, kind: Type) -> Result<Compute> {
    let saturates = kind == S32 && matches!(s.name, "add" | "sub") && s.flag("sat");
    Ok(match s.name {
        "add" if saturates => binary(s.rows(kind, &[kind; 2])?, i32::saturating_add),
        "sub" if saturates => binary(s.rows(kind, &[kind; 2])?, i32::saturating_sub),
        "add" => sized!(kind, binary(s.rows(kind, &[kind; 2])?, T::wrapping_add)),
        "sub" => sized!(kind, binary(s.rows(kind, &[kind; 2])?, T::wrapping_sub)),
        "mul" | "mad" => multiply(s, kind)?,
        // Division by zero is left to the machine, and a card sets every bit.
        "div" => integer!(
            kind,
            binary(s.rows(kind, &[kind; 2])?, |a: T, b: T| if b == 0 { !0 } else { a.wrapping_div(b) })
        ),
        "rem" => integer!(
            kind,
            binary(s.rows(kind, &[kind; 2])?, |a: T, b: T| if b == 0 { !0 } else { a.wrapping_rem(b) })
        ),
        "min" => integer!(kind, binary(s.rows(kind, &[kind; 2])?, T::min)),
        "max" => integer!(kind, binary(s.rows(kind, &[kind; 2])?, T::max)),
        "shr" => integer!(kind, binary(s.rows(kind, &[kind, U32])?, T::unbounded_shr)),
        "neg" if kind.is_signed() => sized!(kind, unary(s.rows(kind, &[kind])?, T::wrapping_neg)),
        "abs" => typed!(kind, [Signed(16) => i16, Signed(32) => i32, Signed(64) => i64], {
            unary(s.rows(kind, &[kind])?, T::wrapping_abs)
        }),
        "bfe" if kind.bits() >= 32 => integer!(kind, {
            lanewise(s.rows(kind, &[kind, U32, U32])?, |a: T, start: u32, length: u32| {
                let unused = T::BITS.saturating_sub(length & 0xff);
                a.unbounded_shr(start & 0xff).unbounded_shl(unused).unbounded_shr(unused)
            })
        }),
        "dp4a" => {
            let kinds = [kind, s.kind()?];
            if kinds.iter().any(|kind| !matches!(*kind, U32 | S32)) {
                return unknown_form();
            }
            let [a_sign, b_sign] = kinds.map(|kind| u32::from(kind.is_signed()) << 7);
            lanewise(s.rows(U32, &[U32; 3])?, move |a: u32, b: u32, c: u32| {
                let byte = |word: u32, sign: u32| (word & 0xff ^ sign).wrapping_sub(sign);
                let term = |shift: u32| byte(a >> shift, a_sign).wrapping_mul(byte(b >> shift, b_sign));
                c.wrapping_add(term(0)).wrapping_add(term(8)).wrapping_add(term(16)).wrapping_add(term(24))
            })
        }
        _ => return unknown_form(),
    })
}

/// `mad`, and `mul` as a `mad` of zero.
fn multiply(s: &mut Statement<'_, '_>, kind: Type) -> Result<Compute> {
    let part = s.one_of(&["lo", "hi", "wide"]).ok_or("it needs .lo, .hi or .wide")?;
    let result = if part == "wide" { Unsigned(2 * kind.bits()) } else { kind };
    let mut rows = s.rows(result, &[kind; 2])?;
    rows[3] = if s.name == "mad" { s.source(result)? } else { s.constant(result, 0) };
    Ok(match part {
        "lo" => sized!(kind, lanewise(rows, |a: T, b: T, c: T| a.wrapping_mul(b).wrapping_add(c))),
        "hi" if kind.is_wide() => typed!(kind, [Unsigned(_) => u64, Signed(_) => i64], {
            lanewise(rows, |a: T, b: T, c: T| ((i128::from(a).wrapping_mul(b.into()) >> 64) as T).wrapping_add(c))
        }),
        "hi" => integer!(kind, {
            lanewise(rows, |a: T, b: T, c: T| {
                (a.encode().wrapping_mul(b.encode()).unbounded_shr(T::BITS) as T).wrapping_add(c)
            })
        }),
        _ if kind.bits() == 16 => typed!(kind, [Unsigned(_) => u16, Signed(_) => i16], {
            lanewise(rows, |a: T, b: T, c: u32| (a as u32).wrapping_mul(b as u32).wrapping_add(c))
        }),
        _ => typed!(kind, [U32 => u32, S32 => i32], {
            lanewise(rows, |a: T, b: T, c: u64| a.encode().wrapping_mul(b.encode()).wrapping_add(c))
        }),
    })
}

/// Makes the rows of an `f32` instruction with `.ftz` name copies that have no subnormals.
pub fn flush_sources(s: &mut Statement<'_, '_>, rows: &mut [Row]) -> Result {
    for row in rows {
        let source = std::mem::replace(row, s.scope.new_row(Type::F32));
        s.compute(unary([*row, source, source, source], flush))?;
    }
    Ok(())
}

/// What `.ftz`, `.sat` and `.relu` do to a result.
pub fn finish(s: &mut Statement<'_, '_>, kind: Type, result: Row, flushes: bool) -> Result {
    let rows = [result; 4];
    if flushes {
        s.compute(unary(rows, flush))?;
    }
    if s.flag("sat") {
        s.compute(float!(kind, rows, |a, _| if a > 0.0 { a.min(1.0) } else { 0.0 }))?;
    } else if kind.format().fraction <= 10 && s.flag("relu") {
        s.needs(70, 80)?;
        s.compute(halves(kind, rows, |a, _, _| if a <= 0.0 { 0.0 } else { a }))?;
    }
    Ok(())
}

/// An approximate instruction gives the nearest value here, and a card's is a few units in the last place off.
fn floating(s: &mut Statement<'_, '_>, kind: Type) -> Result {
    let (is_single, is_half) = (kind == Type::F32, !matches!(kind, Type::F32 | Type::F64));
    match (kind, s.name) {
        (Type::Tf32, _) => return unknown_form(),
        (Type::Bf16 | Type::Bf16x2, "add" | "sub" | "mul" | "ex2" | "tanh") => s.needs(78, 90)?,
        (Type::Bf16 | Type::Bf16x2, _) | (Type::F16 | Type::F16x2, "min" | "max") => s.needs(70, 80)?,
        (_, "tanh") | (Type::F16 | Type::F16x2, "ex2") => s.needs(70, 75)?,
        _ => {}
    }
    let (count, roundings): (usize, &[_]) = match s.name {
        "neg" | "abs" => (1, &[]),
        "min" | "max" | "copysign" => (2, &[]),
        "add" | "sub" | "mul" => (2, if s.modifiers.contains(&"rn") { &["rn"] } else { &[] }),
        "fma" => (3, &["rn"]),
        "ex2" | "tanh" if kind != Type::F64 => (1, &["approx"]),
        _ if is_half => return unknown_form(),
        "mad" => (3, &["rn"]),
        "div" => (2, if is_single { &["rn", "approx", "full"] } else { &["rn"] }),
        "rcp" | "sqrt" => (1, if is_single { &["rn", "approx"] } else { &["rn"] }),
        "rsqrt" => (1, &["approx"]),
        "lg2" | "sin" | "cos" if is_single => (1, &["approx"]),
        _ => return unknown_form(),
    };
    let rounding = s.one_of(roundings);
    if rounding.is_none() && !roundings.is_empty() {
        return Err(format!("the test driver needs one of {roundings:?}"));
    }
    let (mut rows, flushes) = (s.rows(kind, &[kind; 3][..count])?, is_single && s.flag("ftz"));
    if flushes {
        flush_sources(s, &mut rows[1..=count])?;
    }
    let compute = match s.name {
        "neg" => float!(kind, rows, |a, _| -a),
        "abs" => float!(kind, rows, |a, _| a.abs()),
        "add" => float!(kind, rows, |a, b| a + b),
        "sub" => float!(kind, rows, |a, b| a - b),
        "mul" => float!(kind, rows, |a, b| a * b),
        "min" | "max" => {
            let (is_max, keeps_nan) = (s.name == "max", kind != Type::F64 && s.flag("NaN"));
            if keeps_nan {
                s.needs(70, 80)?;
            }
            float!(kind, rows, |a, b| {
                let is_less = a < b || a == b && a.is_sign_negative();
                let takes_a =
                    if a.is_nan() || b.is_nan() { a.is_nan() == keeps_nan } else { is_less != is_max };
                if takes_a { a } else { b }
            })
        }
        "fma" if is_half => {
            halves(kind, rows, |a, b, c| round_to_odd(f64::from(a) * f64::from(b) + f64::from(c)))
        }
        "ex2" if is_half => halves(kind, rows, |a, _, _| a.exp2()),
        "tanh" if is_half => halves(kind, rows, |a, _, _| a.tanh()),
        "ex2" => unary(rows, f32::exp2),
        "tanh" => unary(rows, f32::tanh),
        "lg2" => unary(rows, f32::log2),
        "sin" => unary(rows, f32::sin),
        "cos" => unary(rows, f32::cos),
        // The reciprocal of a divisor above 2^126 is subnormal, and is taken as zero.
        "div" if rounding == Some("approx") => {
            binary(rows, |a: f32, b: f32| if flush(1.0 / b) == 0.0 { a * flush(1.0 / b) } else { a / b })
        }
        "copysign" if !is_half => {
            typed!(kind.bits(), [32 => u32, 64 => u64], binary(rows, |a: T, b: T| a & !(T::MAX >> 1) | b & T::MAX >> 1))
        }
        name => typed!(kind, [Type::F32 => f32, Type::F64 => f64], match name {
            "fma" | "mad" => lanewise(rows, T::mul_add),
            "div" => binary(rows, |a: T, b: T| a / b),
            "rcp" => unary(rows, T::recip),
            "sqrt" => unary(rows, T::sqrt),
            _ => unary(rows, |a: T| a.sqrt().recip()),
        }),
    };
    s.compute(compute)?;
    finish(s, kind, rows[0], flushes)
}

pub fn compare(s: &mut Statement<'_, '_>) -> Result {
    // Each test is the set of outcomes for which it holds: 1 is less, 2 equal, 4 greater and 8 unordered.
    let kind = s.kind()?;
    let ordered = [("eq", 2), ("ne", 5), ("lt", 1), ("le", 3), ("gt", 4), ("ge", 6)];
    let others: &[(&str, u32)] = match kind {
        Unsigned(_) => &[("lo", 1), ("ls", 3), ("hi", 4), ("hs", 6)],
        Bits(_) | Signed(_) => &[],
        _ => &[
            ("equ", 10),
            ("neu", 13),
            ("ltu", 9),
            ("leu", 11),
            ("gtu", 12),
            ("geu", 14),
            ("num", 7),
            ("nan", 8),
        ],
    };
    let known = if matches!(kind, Bits(_)) { &ordered[..2] } else { &ordered };
    let test =
        s.choice(known).or_else(|| s.choice(others)).ok_or("it needs a comparison that its type has")?;
    let ((d, opposite), mut sources) = (s.destinations(Pred)?, [s.source(kind)?, s.source(kind)?]);
    if kind == Type::F32 && s.flag("ftz") {
        flush_sources(s, &mut sources)?;
    } else if matches!(kind, Type::F16 | Type::Bf16) {
        if kind == Type::Bf16 {
            s.needs(78, 90)?;
        }
        for row in &mut sources {
            let source = std::mem::replace(row, s.scope.new_row(Type::F32));
            s.compute(unary(
                [*row, source, source, source],
                if kind == Type::F16 { F16::widen } else { Bf16::widen },
            ))?;
        }
    }
    let logic = s.choice::<fn(Mask, Mask) -> Mask>(&[
        ("and", |a, b| a & b),
        ("or", |a, b| a | b),
        ("xor", |a, b| a ^ b),
    ]);
    let logic = if let Some(function) = logic { Some((function, s.condition()?)) } else { None };
    let conclude = move |registers: &mut Registers, mask, holds: Mask| {
        let results =
            [holds, !holds].map(|holds| logic.map_or(holds, |(with, c)| with(holds, c.lanes(registers))));
        registers.set_predicate(d, mask, results[0]);
        if let Some(opposite) = opposite {
            registers.set_predicate(opposite, mask, results[1]);
        }
    };
    s.compute(typed!(kind, [
        Unsigned(16) | Bits(16) => u16, Unsigned(32) | Bits(32) => u32, Unsigned(64) | Bits(64) => u64,
        Signed(16) => i16, Signed(32) => i32, Signed(64) => i64, Type::F16 | Type::Bf16 | Type::F32 => f32, Type::F64 => f64
    ], compute!(|registers, mask| {
        let (a, b) = (registers.read::<T>(sources[0]), registers.read::<T>(sources[1]));
        let [less, equal, greater, unordered] = [test & 1 != 0, test & 2 != 0, test & 4 != 0, test & 8 != 0];
        conclude(registers, mask, ballot(|lane| {
            let (a, b) = (a[lane], b[lane]);
            less & (a < b) | equal & (a == b) | greater & (a > b) | unordered & a.partial_cmp(&b).is_none()
        }));
    })))
}

pub fn select(s: &mut Statement<'_, '_>) -> Result {
    let kind = s.kind()?;
    if kind.bits() < 16 || kind.is_float() && !matches!(kind, Type::F32 | Type::F64) {
        return unknown_form();
    }
    let ([d, a, b, _], condition) = (s.rows(kind, &[kind; 2])?, s.condition()?);
    for [d, a, b] in [[d, a, b], [d, a, b].map(Row::upper)].into_iter().take(1 + usize::from(kind.is_wide()))
    {
        s.compute(compute!(|registers, mask| {
            let (a, b, chosen) = (*registers.words(a), *registers.words(b), condition.lanes(registers));
            registers.set_words(
                d,
                mask,
                &map(|lane| if chosen >> lane & 1 == 1 { a[lane] } else { b[lane] }),
            );
        }))?;
    }
    Ok(())
}

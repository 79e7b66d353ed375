//! Moves between registers, and conversions among types.

use super::arithmetic::{finish, flush_sources};
use super::kernel::Space;
use super::statement::{Statement, unknown_form};
use super::syntax::{Operand, Result};
use super::types::{B32, S32, Type};
use crate::float::{Bf16, F16, Half, Rounding};
use crate::registers::{Compute, Row, Value, compute, lanewise};

/// A row, and whether it is to be read or written with 64 bits.
type Register = (Row, bool);

/// Applies a function to the bits of a register.
pub fn on_bits(
    to: Register,
    from: Register,
    function: impl Fn(u64) -> u64 + Send + Sync + 'static,
) -> Compute {
    fn typed<A: Value, D: Value>(
        rows: [Row; 4],
        function: impl Fn(u64) -> u64 + Send + Sync + 'static,
    ) -> Compute {
        lanewise(rows, move |a: A, _: u32, _: u32| D::decode(function(a.encode())))
    }
    let rows = [to.0, from.0, from.0, from.0];
    match (from.1, to.1) {
        (false, false) => typed::<u32, u32>(rows, function),
        (false, true) => typed::<u32, u64>(rows, function),
        (true, false) => typed::<u64, u32>(rows, function),
        (true, true) => typed::<u64, u64>(rows, function),
    }
}

fn copy_row(to: Row, from: Row) -> Compute {
    compute!(|registers, mask| registers.set_words(to, mask, &{ *registers.words(from) }))
}

/// Puts the low `bits` of `upper` above those of `lower`.
fn join(to: Row, lower: Row, upper: Row, bits: u32) -> Compute {
    lanewise([to, lower, upper, upper], move |lower: u32, upper: u32, _: u32| {
        upper << bits | lower & !(!0 << bits)
    })
}

pub fn copy(s: &mut Statement<'_, '_>) -> Result {
    let kind = s.kind()?;
    let count = s.operands.as_slice().iter().find_map(|operand| match operand {
        Operand::Vector(elements) => Some(elements.len()),
        _ => None,
    });
    match (kind, count) {
        (Type::Pred, None) => {
            let (d, a) = (s.destination(kind)?, s.condition()?);
            s.compute(Box::new(move |registers, mask| registers.set_predicate(d, mask, a.lanes(registers))))
        }
        (Type::Bits(16..) | Type::Unsigned(16..) | Type::Signed(16..) | Type::F32 | Type::F64, None) => {
            let (d, a) = (s.destination(kind)?, s.any_source(kind, false)?);
            s.compute(copy_row(d, a))?;
            if kind.is_wide() { s.compute(copy_row(d.upper(), a.upper())) } else { Ok(()) }
        }
        (Type::Bits(bits), Some(count @ (2 | 4))) if bits >= 8 * count as u32 => {
            let element = Type::Bits(bits / count as u32);
            if matches!(s.peek(), Some(Operand::Vector(_))) {
                let (parts, whole) = (s.results(count, element)?, s.source(kind)?);
                (0..).zip(parts).try_for_each(|(index, part)| {
                    let shift = index * element.bits();
                    let word = if shift < 32 { whole } else { whole.upper() };
                    s.compute(on_bits((part, false), (word, false), move |bits| bits >> (shift % 32)))
                })
            } else {
                let (whole, parts) = (s.destination(kind)?, s.sources(count, element)?);
                for (parts, word) in parts.chunks(4 / element.bytes()).zip([whole, whole.upper()]) {
                    s.compute(copy_row(word, parts[0]))?;
                    for (index, &part) in (1..).zip(&parts[1..]) {
                        s.compute(join(word, word, part, index * element.bits()))?;
                    }
                }
                Ok(())
            }
        }
        _ => unknown_form(),
    }
}

pub fn convert_address(s: &mut Statement<'_, '_>) -> Result {
    let (is_to_space, space, kind) = (s.flag("to"), s.space(), s.kind()?);
    if kind != Type::Unsigned(64) || matches!(space, Space::Generic | Space::Parameter) {
        return unknown_form();
    }
    let offset = if is_to_space { space.window().wrapping_neg() } else { space.window() };
    let (d, a) = (s.destination(kind)?, s.any_source(kind, false)?);
    s.compute(on_bits((d, true), (a, true), move |address| address.wrapping_add(offset)))
}

pub fn convert(s: &mut Statement<'_, '_>) -> Result {
    use Rounding::*;
    let (to, from) = (s.kind()?, s.kind()?);
    if s.flag("pack") {
        return pack(s, to, from);
    }
    match (to, from) {
        (Type::Bits(_) | Type::Pred, _) | (_, Type::Bits(_) | Type::Pred) => return unknown_form(),
        (_, Type::F16x2 | Type::Bf16x2 | Type::Tf32) => return unknown_form(),
        (Type::Tf32, Type::F32) if !s.modifiers.contains(&"rna") => s.needs(78, 90)?,
        (Type::F16x2 | Type::Bf16x2 | Type::Bf16 | Type::Tf32, Type::F32) => s.needs(70, 80)?,
        (Type::F16x2 | Type::Bf16x2 | Type::Tf32, _) => return unknown_form(),
        (Type::F32, Type::Bf16) => s.needs(71, 80)?,
        (Type::Bf16, _) | (_, Type::Bf16) => s.needs(78, 90)?,
        _ => {}
    }
    let to_integer = s.choice(&[("rni", NearestEven), ("rzi", Zero), ("rmi", Down), ("rpi", Up)]);
    let to_float = s.choice(&[("rn", NearestEven), ("rz", Zero), ("rm", Down), ("rp", Up)]);
    let to_float = to_float.or_else(|| (to == Type::Tf32 && s.flag("rna")).then_some(NearestAway));
    let may_be_inexact =
        to.is_float() && (from.is_integer() || to.format().fraction < from.format().fraction);
    let is_between_halves =
        to != from && to.bits() == 16 && from.bits() == 16 && to.is_float() && from.is_float();
    if to_float.is_some() != may_be_inexact && !is_between_halves
        || to_integer.is_some() != (from.is_float() && to.is_integer()) && !(to == from && to.is_float())
    {
        return Err("its rounding does not suit its types".to_owned());
    }

    let operand = s.operand()?;
    let (d, declared) = s.register(&operand, to, !to.is_float())?;
    let is_pair = matches!(to, Type::F16x2 | Type::Bf16x2);
    let mut sources = vec![s.any_source(from, !from.is_float())?];
    sources.extend(is_pair.then(|| s.source(from)).transpose()?);
    let flushes = (to == Type::F32 || from == Type::F32) && s.flag("ftz");
    if flushes && from == Type::F32 {
        flush_sources(s, &mut sources)?;
    }
    let (result, source) = ((d, declared.is_wide()), (sources[0], from.is_wide()));
    if to.is_integer() {
        let saturates = s.flag("sat");
        return s.compute(match to_integer {
            Some(rounding) => float_to_integer(result, source, to, from, rounding),
            None => between_integers(result, source, to, from, saturates),
        });
    }
    let rounding = to_float.unwrap_or(NearestEven);
    if let [upper, lower] = sources[..] {
        let halves = [s.scope.new_row(B32), s.scope.new_row(B32)];
        s.compute(to_float_type((halves[0], false), (lower, false), to, from, rounding, None))?;
        s.compute(to_float_type((halves[1], false), (upper, false), to, from, rounding, None))?;
        s.compute(join(d, halves[0], halves[1], 16))?;
    } else {
        s.compute(to_float_type(result, source, to, from, rounding, to_integer))?;
    }
    finish(s, to, d, flushes && to == Type::F32)
}

/// The least and the greatest value of an integer type.
fn range(kind: Type) -> (i128, i128) {
    let least = if kind.is_signed() { -1 << (kind.bits() - 1) } else { 0 };
    (least, least + (1 << kind.bits()) - 1)
}

fn integer_value(kind: Type, bits: u64) -> i128 {
    let extended = kind.extender()(bits);
    if kind.is_signed() { (extended as i64).into() } else { extended.into() }
}

#[inline(always)]
fn float_value(kind: Type, bits: u64) -> f64 {
    match kind {
        Type::F16 => F16::widen(bits as u32).into(),
        Type::Bf16 => Bf16::widen(bits as u32).into(),
        Type::F32 => f32::decode(bits).into(),
        _ => f64::decode(bits),
    }
}

fn between_integers(result: Register, source: Register, to: Type, from: Type, saturates: bool) -> Compute {
    let (extend, truncate, (least, greatest)) = (from.extender(), to.extender(), range(to));
    if saturates {
        on_bits(result, source, move |bits| integer_value(from, bits).clamp(least, greatest) as u64)
    } else {
        on_bits(result, source, move |bits| truncate(extend(bits)))
    }
}

fn float_to_integer(result: Register, source: Register, to: Type, from: Type, rounding: Rounding) -> Compute {
    let (least, greatest) = range(to);
    let of_nan = if to.is_wide() || from.is_wide() { to.extender()(1 << (to.bits() - 1)) } else { 0 };
    on_bits(result, source, move |bits| match rounding.to_integer(float_value(from, bits)) {
        value if value.is_nan() => of_nan,
        value if value < 0.0 => (value as i64).max(least as i64) as u64,
        value => (value as u64).min(greatest as u64),
    })
}

fn to_float_type(
    result: Register,
    source: Register,
    to: Type,
    from: Type,
    rounding: Rounding,
    whole: Option<Rounding>,
) -> Compute {
    fn word<A: Value, D: Value>(
        result: Register,
        source: Register,
        function: impl Fn(A) -> D + Send + Sync + 'static,
    ) -> Compute {
        lanewise([result.0, source.0, source.0, source.0], move |a, _: u32, _: u32| function(a))
    }
    let (format, extend) = (to.format(), from.extender());
    // A `tf32` has the layout of an `f32`.
    let shift = if to == Type::Tf32 { 13 } else { 0 };
    match (to, from, (rounding, whole)) {
        // These are the common cases of the last two.
        (Type::F32, Type::F16, _) => word(result, source, F16::widen),
        (Type::F32, Type::Bf16, _) => word(result, source, Bf16::widen),
        (Type::F16 | Type::F16x2, Type::F32, (Rounding::NearestEven, _)) => word(result, source, F16::narrow),
        (Type::Bf16 | Type::Bf16x2, Type::F32, (Rounding::NearestEven, _)) => {
            word(result, source, Bf16::narrow)
        }
        (Type::F32, Type::F32, (_, Some(whole))) => {
            word(result, source, move |a: f32| whole.to_integer(a.into()) as f32)
        }
        (Type::F32, Type::Signed(..=32) | Type::Unsigned(..32), (Rounding::NearestEven, _)) => {
            word(result, source, move |a: u32| extend(a.into()) as i32 as f32)
        }
        _ if from.is_integer() => on_bits(result, source, move |bits| {
            let value = integer_value(from, bits);
            format.round_scaled(value < 0, value.unsigned_abs() as u64, 0, rounding)
        }),
        _ => on_bits(result, source, move |bits| {
            let value = float_value(from, bits);
            format.round(whole.map_or(value, |whole| whole.to_integer(value)), rounding) << shift
        }),
    }
}

/// `cvt.pack.sat` to bytes, which go in beneath those of the last operand.
fn pack(s: &mut Statement<'_, '_>, to: Type, from: Type) -> Result {
    s.require("sat")?;
    s.needs(65, 72)?;
    if !to.is_integer() || to.bits() != 8 || from != S32 || s.kind()? != B32 {
        return unknown_form();
    }
    let (rows, (least, greatest)) = (s.rows(B32, &[S32, S32, B32])?, range(to));
    let byte = move |value: i32| value.max(least as i32).min(greatest as i32) & 0xff;
    s.compute(lanewise(rows, move |a: i32, b: i32, c: i32| c << 16 | byte(a) << 8 | byte(b)))
}

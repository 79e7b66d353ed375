//! Pure expressions, a lane at a time. Every operation on floats names its rounding, which keeps the
//! assembler from fusing it with another.

use precast_kernel::{Binary, Compare, Expression, TargetOp, Type, Unary};
use precast_tensor::DType::{self, Bool, F32, F64, I32, U16, U32, U64};

use super::code::{Code, Lane, Register, raw, vector, width};

/// An expression that needs neither memory nor a size. Each operand comes with the type of its lanes.
pub fn compute(
    code: &mut Code,
    expression: &Expression,
    ty: Type,
    operands: &[(Vec<Lane>, DType)],
) -> Vec<Lane> {
    match (expression, operands) {
        (Expression::Constant(bits), _) => vec![Lane::Bits(*bits); ty.lanes],
        (Expression::LaneNumbers, _) => (0..ty.lanes as u64).map(Lane::Bits).collect(),
        (Expression::Splat(_), [(x, _)]) => vec![x[0]; ty.lanes],
        (Expression::Extract(_, lane), [(x, _)]) => vec![x[*lane]],
        (Expression::Shuffle(_, _, lanes), [(x, _), (y, _)]) => {
            lanes.iter().map(|lane| [x, y][lane / x.len()][lane % x.len()]).collect()
        }
        (Expression::Bitcast(_), [(x, from)]) if from.bytes() == ty.dtype.bytes() => x
            .iter()
            .map(|&lane| if let Lane::Register(word) = lane { wrapped(word, ty.dtype) } else { lane })
            .collect(),
        (Expression::Bitcast(_), [(x, from)]) => {
            let words = code.pack(x, *from);
            code.unpack(&words, ty.dtype, ty.lanes)
        }
        (Expression::Target(op @ (TargetOp::NarrowHalf | TargetOp::NarrowBf16), _), [(x, _)]) => {
            x.chunks(2).flat_map(|pair| narrow(code, *op, pair)).collect()
        }
        _ => {
            let nth = |n: usize| operands.iter().map(|(lanes, dtype)| (lanes[n], *dtype)).collect::<Vec<_>>();
            (0..ty.lanes).map(|n| lanewise(code, expression, ty.dtype, &nth(n))).collect()
        }
    }
}

/// The lane of `dtype` in the low bits of a result.
fn wrapped(result: Register, dtype: DType) -> Lane {
    if dtype.is_integer() && dtype.bytes() < 4 { Lane::Field(result, 0) } else { Lane::Register(result) }
}

/// The type of an instruction that computes with `dtype`.
fn number(dtype: DType) -> String {
    let kind = match dtype {
        F32 | F64 => 'f',
        _ if dtype.is_signed() => 's',
        _ => 'u',
    };
    format!("{kind}{}", width(dtype))
}

/// The type of an instruction that sees only its bits.
fn bits(dtype: DType) -> String {
    if dtype == Bool { "pred".into() } else { format!("b{}", width(dtype)) }
}

fn lanewise(code: &mut Code, expression: &Expression, dtype: DType, operands: &[(Lane, DType)]) -> Lane {
    let (number, bits, rounding) = (number(dtype), bits(dtype), if dtype.is_float() { ".rn" } else { "" });
    let (mut operands, (first, from)) = (operands.to_vec(), operands[0]);
    let instruction = match *expression {
        Expression::Convert(_) => return convert(code, first, from, dtype),
        Expression::Select(..) => return select(code, [0, 1, 2].map(|n| operands[n].0), dtype),
        Expression::Target(TargetOp::WidenHalf, _) => return widen(code, first),
        Expression::Target(TargetOp::RoundToInt, _) => "cvt.rni.s32.f32".into(),
        Expression::Target(TargetOp::RoundTf32, _) => "cvt.rna.tf32.f32".into(),
        Expression::Target(TargetOp::Exp2, _) => "ex2.approx.ftz.f32".into(),
        Expression::Target(TargetOp::MaxNumber, _) => "max.f32".into(),
        Expression::Target(dot, _) => {
            operands.rotate_left(1);
            match dot {
                TargetOp::DotU8I8 => "dp4a.u32.s32".into(),
                TargetOp::DotU8U8 => "dp4a.u32.u32".into(),
                _ => "dp4a.s32.s32".into(),
            }
        }
        Expression::Unary(Unary::Neg, _) if dtype.is_float() => format!("neg.{number}"),
        Expression::Unary(Unary::Neg, _) => format!("neg.s{}", width(dtype)),
        Expression::Unary(Unary::Not, _) => format!("not.{bits}"),
        Expression::Unary(Unary::Sqrt, _) => format!("sqrt.rn.{number}"),
        Expression::Unary(Unary::Floor, _) => format!("cvt.rmi.{number}.{number}"),
        Expression::Unary(Unary::Round, _) => format!("cvt.rni.{number}.{number}"),
        Expression::Binary(op, ..) => {
            if let (Binary::Div, U32 | U64, Lane::Bits(divisor @ 2..)) = (op, dtype, operands[1].0) {
                return divide(code, first, divisor, dtype);
            }
            if matches!(op, Binary::Shl | Binary::Shr) {
                operands[1] = (convert(code, operands[1].0, dtype, U32), U32);
            }
            match op {
                Binary::Add => format!("add{rounding}.{number}"),
                Binary::Sub => format!("sub{rounding}.{number}"),
                Binary::Mul if dtype.is_float() => format!("mul.rn.{number}"),
                Binary::Mul => format!("mul.lo.{number}"),
                Binary::Div => format!("div{rounding}.{number}"),
                Binary::And => format!("and.{bits}"),
                Binary::Or => format!("or.{bits}"),
                Binary::Xor => format!("xor.{bits}"),
                Binary::Shl => format!("shl.{bits}"),
                Binary::Shr => format!("shr.{number}"),
                Binary::Min | Binary::Max => unreachable!("a legal kernel compares and selects"),
            }
        }
        Expression::Compare(Compare::Equal, ..) => format!("setp.eq.{}", self::number(from)),
        Expression::Compare(Compare::Less, ..) => format!("setp.lt.{}", self::number(from)),
        Expression::Compare(Compare::LessOrEqual, ..) => format!("setp.le.{}", self::number(from)),
        Expression::MulAdd(..) => format!("fma.rn.{number}"),
        _ => unreachable!("{expression:?} does not work lane by lane"),
    };
    let operands: Vec<String> = operands.into_iter().map(|(lane, dtype)| code.operand(lane, dtype)).collect();
    wrapped(code.compute(dtype, instruction, operands), dtype)
}

/// Multiplies by a reciprocal, as Granlund and Montgomery do. The assembler would divide, even by a constant.
fn divide(code: &mut Code, x: Lane, divisor: u64, dtype: DType) -> Lane {
    let (x, width, divisor) = (code.in_register(x, dtype), dtype.bits() as u32, u128::from(divisor));
    let mut compute =
        |op: &str, operands: String| code.compute(dtype, format_args!("{op}.u{width}"), [operands]);
    let shift = (divisor - 1).ilog2();
    let (power, twice) = (1_u128 << (width + shift), ((2 << shift) - divisor) << width);
    let reciprocal = power.div_ceil(divisor);
    let high = if reciprocal * divisor - power <= 1 << shift {
        compute("mul.hi", format!("{x}, {reciprocal:#x}"))
    } else {
        // The reciprocal needs one more bit, whose part of the product is `x` itself.
        let low = compute("mul.hi", format!("{x}, {:#x}", twice / divisor + 1));
        let rest = compute("sub", format!("{x}, {low}"));
        let half = compute("shr", format!("{rest}, 1"));
        compute("add", format!("{half}, {low}"))
    };
    Lane::Register(compute("shr", format!("{high}, {shift}")))
}

fn select(code: &mut Code, [condition, then, otherwise]: [Lane; 3], dtype: DType) -> Lane {
    let condition = code.operand(condition, Bool);
    let [then, otherwise] = [then, otherwise].map(|lane| code.operand(lane, raw(dtype)));
    if dtype != Bool {
        return Lane::Register(code.compute(
            dtype,
            format_args!("selp.{}", bits(dtype)),
            [then, otherwise, condition],
        ));
    }
    let opposite = code.compute(Bool, "not.pred", [&condition]).to_string();
    let parts = [[condition, then], [opposite, otherwise]].map(|pair| code.compute(Bool, "and.pred", pair));
    Lane::Register(code.compute(Bool, "or.pred", parts))
}

/// A number as another type, as C converts it.
pub fn convert(code: &mut Code, x: Lane, from: DType, to: DType) -> Lane {
    let rounding = match (from, to, x) {
        _ if from == to => return x,
        (F32, F64, _) => "",
        (_, F32 | F64, _) => ".rn",
        (F32 | F64, ..) => ".rzi",
        (.., Lane::Bits(bits)) => {
            let unused = if from.is_signed() { 64 - from.bits() } else { 0 };
            return Lane::Bits(((bits << unused) as i64 >> unused) as u64 & u64::MAX >> (64 - to.bits()));
        }
        (.., Lane::Field(..)) if to.bytes() <= from.bytes() => return x,
        _ if width(from) == width(to) => return wrapped(code.in_register(x, from), to),
        _ => "",
    };
    let x = code.in_register(x, from);
    wrapped(code.compute(to, format_args!("cvt{rounding}.{}.{}", number(to), number(from)), [x]), to)
}

fn widen(code: &mut Code, half: Lane) -> Lane {
    let (word, byte) = match half {
        Lane::Field(word, byte) => (word, byte),
        _ => (code.in_register(half, U16), 0),
    };
    let halves = [code.half(), code.half()];
    code.line(format_args!("mov.b32 {}, {word}", vector(&halves)));
    Lane::Register(code.compute(F32, "cvt.f32.f16", [halves[byte / 2]]))
}

/// One or two `f32` in the halves of a word.
fn narrow(code: &mut Code, op: TargetOp, pair: &[Lane]) -> Vec<Lane> {
    let [low, high] = [pair[0], pair[pair.len() - 1]].map(|lane| code.in_register(lane, F32));
    let word = match op {
        TargetOp::NarrowBf16 => code.compute(I32, "cvt.rn.bf16x2.f32", [high, low]),
        _ if code.capability >= 80 => code.compute(I32, "cvt.rn.f16x2.f32", [high, low]),
        _ => {
            let halves = [low, high].map(|single| {
                let half = code.half();
                code.line(format_args!("cvt.rn.f16.f32 {half}, {single}"));
                half
            });
            code.compute(I32, "mov.b32", [vector(&halves)])
        }
    };
    (0..pair.len()).map(|n| Lane::Field(word, 2 * n)).collect()
}

//! The SPIR-V instruction of each pure expression.

use precast_kernel::{Binary, Compare, Expression, Type, Unary};
use precast_tensor::DType;
use rspirv::spirv::{Op, OpenclStd100Op as Library, StorageClass, Word};

use super::module::{IN_ORDER, LONG, Module};

/// Writes an expression that needs neither memory nor a size. `from` is its first operand's type.
pub fn compute(m: &mut Module, expression: &Expression, (from, ty): (Type, Type), operands: &[Word]) -> Word {
    let op = match *expression {
        Expression::Constant(bits) => return m.constant(ty, bits),
        Expression::LaneNumbers if ty.lanes == 1 => return m.constant(ty, 0),
        Expression::LaneNumbers => {
            let numbers: Vec<_> =
                (0..ty.lanes).map(|n| m.constant(Type::scalar(ty.dtype), n as u64)).collect();
            return m.op(Op::CompositeConstruct, ty, &numbers);
        }
        Expression::Splat(_) => return m.op(Op::CompositeConstruct, ty, &operands.repeat(ty.lanes)),
        Expression::Extract(_, lane) => return m.extract(ty.dtype, operands[0], lane),
        Expression::Shuffle(_, _, ref lanes) if from.lanes == 1 => {
            return m.op(
                Op::CompositeConstruct,
                ty,
                &lanes.iter().map(|&lane| operands[lane]).collect::<Vec<_>>(),
            );
        }
        Expression::Shuffle(_, _, ref lanes) => {
            let (type_id, lanes) = (m.ty(ty), lanes.iter().map(|&lane| lane as u32));
            return m.b.vector_shuffle(type_id, None, operands[0], operands[1], lanes).expect(IN_ORDER);
        }
        Expression::Unary(Unary::Sqrt, _) => return m.call(Library::sqrt, Some(ty), operands, None),
        Expression::Unary(Unary::Floor, _) => return m.call(Library::floor, Some(ty), operands, None),
        Expression::Unary(Unary::Round, _) => return m.call(Library::rint, Some(ty), operands, None),
        Expression::MulAdd(..) => return m.call(Library::fma, Some(ty), operands, None),
        Expression::Collective(_) => unreachable!("legalising has defined it"),
        Expression::Target(..) => return widen_half(m, from, operands[0]),
        Expression::Convert(_) | Expression::Bitcast(_) if m.ty(from) == m.ty(ty) => return operands[0],
        Expression::Convert(_) => conversion(from.dtype, ty.dtype),
        Expression::Bitcast(_) => Op::Bitcast,
        Expression::Unary(Unary::Neg, _) => by_kind(ty.dtype, [Op::FNegate, Op::SNegate, Op::SNegate]),
        Expression::Unary(Unary::Not, _) if ty.dtype == DType::Bool => return not(m, ty, operands[0]),
        Expression::Binary(Binary::Xor, ..) if ty.dtype == DType::Bool => {
            let flipped = not(m, ty, operands[1]);
            return m.op(Op::Select, ty, &[operands[0], flipped, operands[1]]);
        }
        Expression::Unary(Unary::Not, _) => Op::Not,
        Expression::Binary(op, ..) => binary(op, ty.dtype),
        Expression::Compare(op, ..) => comparison(op, from.dtype),
        Expression::Select(..) => Op::Select,
        Expression::Size(_) | Expression::Read(_) | Expression::Load(_) => {
            unreachable!("these need the kernel")
        }
    };
    m.op(op, ty, operands)
}

/// Intel's GPU compiler stops at `LogicalNot`, and at `LogicalNotEqual` of vectors.
fn not(m: &mut Module, ty: Type, x: Word) -> Word {
    let [no, yes] = [0, 1].map(|bits| m.constant(ty, bits));
    m.op(Op::Select, ty, &[x, no, yes])
}

/// The instruction for floats, for signed integers or for unsigned ones.
fn by_kind(dtype: DType, [float, signed, unsigned]: [Op; 3]) -> Op {
    match dtype {
        _ if dtype.is_float() => float,
        _ if dtype.is_signed() => signed,
        _ => unsigned,
    }
}

fn binary(op: Binary, dtype: DType) -> Op {
    match (op, dtype) {
        (Binary::Add, _) => by_kind(dtype, [Op::FAdd, Op::IAdd, Op::IAdd]),
        (Binary::Sub, _) => by_kind(dtype, [Op::FSub, Op::ISub, Op::ISub]),
        (Binary::Mul, _) => by_kind(dtype, [Op::FMul, Op::IMul, Op::IMul]),
        (Binary::Div, _) => by_kind(dtype, [Op::FDiv, Op::SDiv, Op::UDiv]),
        (Binary::And, DType::Bool) => Op::LogicalAnd,
        (Binary::Or, DType::Bool) => Op::LogicalOr,
        (Binary::And, _) => Op::BitwiseAnd,
        (Binary::Or, _) => Op::BitwiseOr,
        (Binary::Xor, _) => Op::BitwiseXor,
        (Binary::Shl, _) => Op::ShiftLeftLogical,
        (Binary::Shr, _) if dtype.is_signed() => Op::ShiftRightArithmetic,
        (Binary::Shr, _) => Op::ShiftRightLogical,
        (Binary::Min | Binary::Max, _) => unreachable!("a legal kernel compares and selects"),
    }
}

fn comparison(op: Compare, dtype: DType) -> Op {
    let ops = match op {
        Compare::Equal => [Op::FOrdEqual, Op::IEqual, Op::IEqual],
        Compare::Less => [Op::FOrdLessThan, Op::SLessThan, Op::ULessThan],
        Compare::LessOrEqual => [Op::FOrdLessThanEqual, Op::SLessThanEqual, Op::ULessThanEqual],
    };
    by_kind(dtype, ops)
}

fn conversion(from: DType, to: DType) -> Op {
    match (from.is_float(), to.is_float()) {
        (true, _) => by_kind(to, [Op::FConvert, Op::ConvertFToS, Op::ConvertFToU]),
        (false, true) if from.is_signed() => Op::ConvertSToF,
        (false, true) => Op::ConvertUToF,
        (false, false) if from.is_signed() => Op::SConvert,
        (false, false) => Op::UConvert,
    }
}

/// Every device can load halves, even one that cannot compute with them.
fn widen_half(m: &mut Module, ty: Type, bits: Word) -> Word {
    let pointer = m.pointer(StorageClass::Function, ty);
    let (copy, zero) = (m.variable(StorageClass::Function, pointer), m.constant(LONG, 0));
    m.b.store(copy, bits, None, []).expect(IN_ORDER);
    let halves = m.cast(StorageClass::Function, Type::scalar(DType::F16), copy);
    let (function, lanes) =
        if ty.lanes == 1 { (Library::vload_half, None) } else { (Library::vload_halfn, Some(ty.lanes)) };
    m.call(function, Some(ty.of(DType::F32)), &[zero, halves], lanes)
}

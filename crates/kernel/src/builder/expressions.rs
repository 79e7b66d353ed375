//! Pure expressions, and the numbers that may stand as their operands.

use precast_tensor::{DType, Size};

use super::Builder;
use crate::{Binary, Compare, Expression, TargetOp, Type, Unary, Value};

/// A value, or a number that takes the type of the value that it meets.
#[derive(Clone, Copy, Debug)]
pub enum Operand {
    /// A value. A scalar that meets a vector is repeated across it.
    Value(Value),
    /// A real number.
    Float(f64),
    /// An integer, wrapped to the width that it meets.
    Integer(i64),
}

impl From<Value> for Operand {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::Float(number)
    }
}

impl From<i64> for Operand {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<i32> for Operand {
    fn from(number: i32) -> Self {
        Self::Integer(number.into())
    }
}

impl Builder {
    /// The type of a value.
    pub fn ty(&self, value: Value) -> Type {
        self.values[value.0 as usize].ty
    }

    /// The bits in each lane of a value, if it is a constant.
    pub fn constant_bits(&self, value: Value) -> Option<u64> {
        self.values[value.0 as usize].bits
    }

    /// These bits in every lane.
    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.pure(0, ty, Expression::Constant(bits & u64::MAX >> (64 - 8 * ty.dtype.bytes())))
    }

    /// An operand as a value of type `ty`.
    pub fn operand(&mut self, operand: impl Into<Operand>, ty: Type) -> Value {
        match (operand.into(), ty.dtype) {
            (Operand::Value(value), _) => self.splat(value, ty.lanes),
            (Operand::Float(number), DType::F32) => self.constant(ty, (number as f32).to_bits().into()),
            (Operand::Float(number), DType::F64) => self.constant(ty, number.to_bits()),
            (Operand::Float(number), _) => self.constant(ty, number as i64 as u64),
            (Operand::Integer(number), DType::F32 | DType::F64) => self.operand(number as f64, ty),
            (Operand::Integer(number), _) => self.constant(ty, number as u64),
        }
    }

    /// A size as an `i64` scalar.
    pub fn size(&mut self, size: impl Into<Size>) -> Value {
        let (size, ty) = (size.into(), Type::scalar(DType::I64));
        match size.fixed() {
            Some(number) => self.operand(number, ty),
            None => {
                let depth = self.depth_of(&size);
                self.pure(depth, ty, Expression::Size(size))
            }
        }
    }

    /// 0, 1, 2 and so on across the lanes.
    pub fn lane_numbers(&mut self, ty: Type) -> Value {
        self.pure(0, ty, Expression::LaneNumbers)
    }

    /// A scalar in each of `lanes` lanes. A vector stays as it is.
    pub fn splat(&mut self, value: Value, lanes: usize) -> Value {
        let ty = Type::vector(self.ty(value).dtype, lanes);
        match self.constant_bits(value) {
            _ if lanes == 1 || self.ty(value).lanes > 1 => value,
            Some(bits) => self.constant(ty, bits),
            None => self.derived(&[value], ty, Expression::Splat(value)),
        }
    }

    /// One lane.
    pub fn extract(&mut self, value: Value, lane: usize) -> Value {
        match self.ty(value) {
            Type { lanes: 1, .. } => value,
            ty => self.derived(&[value], Type::scalar(ty.dtype), Expression::Extract(value, lane)),
        }
    }

    /// These lanes of `a` and `b` laid end to end.
    pub fn shuffle(&mut self, a: Value, b: Value, lanes: Vec<usize>) -> Value {
        self.derived(&[a, b], Type::vector(self.ty(a).dtype, lanes.len()), Expression::Shuffle(a, b, lanes))
    }

    /// A function of each lane.
    pub fn unary(&mut self, op: Unary, x: Value) -> Value {
        self.derived(&[x], self.ty(x), Expression::Unary(op, x))
    }

    /// A function of each pair of lanes.
    pub fn binary(&mut self, op: Binary, a: impl Into<Operand>, b: impl Into<Operand>) -> Value {
        let [a, b] = self.unify([a.into(), b.into()], 1);
        self.derived(&[a, b], self.ty(a), Expression::Binary(op, a, b))
    }

    /// A comparison of each pair of lanes.
    pub fn compare(&mut self, op: Compare, a: impl Into<Operand>, b: impl Into<Operand>) -> Value {
        let [a, b] = self.unify([a.into(), b.into()], 1);
        self.derived(&[a, b], self.ty(a).of(DType::Bool), Expression::Compare(op, a, b))
    }

    /// `then` where `condition` holds, and else `otherwise`.
    pub fn select(
        &mut self,
        condition: Value,
        then: impl Into<Operand>,
        otherwise: impl Into<Operand>,
    ) -> Value {
        let [then, otherwise] = self.unify([then.into(), otherwise.into()], self.ty(condition).lanes);
        if let Some(bits) = self.constant_bits(condition) {
            return if bits != 0 { then } else { otherwise };
        }
        let condition = self.splat(condition, self.ty(then).lanes);
        self.derived(
            &[condition, then, otherwise],
            self.ty(then),
            Expression::Select(condition, then, otherwise),
        )
    }

    /// `a * b + c`, fused for floats where the target can.
    pub fn mul_add(&mut self, a: impl Into<Operand>, b: impl Into<Operand>, c: impl Into<Operand>) -> Value {
        let [a, b, c] = self.unify([a.into(), b.into(), c.into()], 1);
        if !self.ty(a).dtype.is_float() {
            let product = self.mul(a, b);
            return self.add(product, c);
        }
        self.derived(&[a, b, c], self.ty(a), Expression::MulAdd(a, b, c))
    }

    /// Each lane as another type, as C converts it.
    pub fn convert(&mut self, x: Value, dtype: DType) -> Value {
        match self.ty(x) {
            ty if ty.dtype == dtype => x,
            ty => self.derived(&[x], ty.of(dtype), Expression::Convert(x)),
        }
    }

    /// The same bits as lanes of another type.
    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Value {
        match self.ty(x) {
            ty if ty.dtype == dtype => x,
            ty => {
                let lanes = ty.lanes * ty.dtype.bytes() / dtype.bytes();
                self.derived(&[x], Type::vector(dtype, lanes), Expression::Bitcast(x))
            }
        }
    }

    /// An instruction that some targets have. Scalar operands are repeated across the lanes.
    pub fn target_op(&mut self, op: TargetOp, operands: &[Value]) -> Value {
        let lanes = operands.iter().map(|&value| self.ty(value).lanes).max().unwrap_or(1);
        let (takes, gives) = op.signature(lanes);
        let operands: Vec<_> = operands.iter().zip(takes).map(|(&x, ty)| self.splat(x, ty.lanes)).collect();
        self.derived(&operands, gives, Expression::Target(op, operands.clone()))
    }

    /// The operands as values of one type, with at least `lanes` lanes.
    fn unify<const N: usize>(&mut self, operands: [Operand; N], lanes: usize) -> [Value; N] {
        let types = operands.iter().filter_map(|operand| match operand {
            Operand::Value(value) => Some(self.ty(*value)),
            _ => None,
        });
        let widest = types.max_by_key(|ty| ty.lanes).expect("a number needs a value to take its type from");
        operands.map(|operand| self.operand(operand, Type::vector(widest.dtype, widest.lanes.max(lanes))))
    }
}

macro_rules! shorthands {
    ($method:ident $kind:ident: $($name:ident $op:ident),*) => {
        impl Builder {$(
            #[doc = concat!("[`", stringify!($kind), "::", stringify!($op), "`] on each pair of lanes.")]
            pub fn $name(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Value {
                self.$method($kind::$op, a, b)
            }
        )*}
    };
}

shorthands!(binary Binary: add Add, sub Sub, mul Mul, div Div, min Min, max Max);
shorthands!(binary Binary: and And, or Or, xor Xor, shl Shl, shr Shr);
shorthands!(compare Compare: equal Equal, less Less, less_or_equal LessOrEqual);

//! Element-wise functions, whose operands broadcast as NumPy's do.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use precast_tensor::{DType, Size};

use super::Builder;
use crate::error::Result;
use crate::interpret::integer_tensor;
use crate::{Binary, Compare, Map, Op, Type, Unary, Value, ensure, tensor_of};

/// A value, or a scalar that takes the element type of the values beside it.
#[derive(Clone, Debug)]
pub enum Operand {
    /// A value.
    Value(Value),
    /// A float.
    Float(f64),
    /// An integer, which may be symbolic.
    Size(Size),
}

macro_rules! operands {
    ($($rust:ty => $variant:ident),*) => {$(
        impl From<$rust> for Operand {
            fn from(operand: $rust) -> Self {
                Operand::$variant(operand.into())
            }
        }
    )*};
}

operands!(Value => Value, f32 => Float, f64 => Float, i32 => Size, i64 => Size, usize => Size);
operands!(Size => Size, &Size => Size);

macro_rules! binaries {
    ($($(#[$doc:meta])* $name:ident $kind:ident $function:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Value> {
            self.map_pair(Map::$kind($kind::$function), a.into(), b.into())
        }
    )*};
}

impl Builder {
    /// A scalar of this type. A value stays as it is.
    pub fn scalar(&mut self, dtype: DType, operand: impl Into<Operand>) -> Result<Value> {
        Ok(match operand.into() {
            Operand::Value(value) => value,
            Operand::Float(value) => self.constant(tensor_of(dtype, [], &[value])),
            Operand::Size(size) => match size.fixed() {
                Some(value) => self.constant(integer_tensor(dtype, Vec::new(), [value.into()].into_iter())),
                None => {
                    let value = self.size_value(size);
                    self.cast(value, dtype)?
                }
            },
        })
    }

    /// A tensor whose elements are all `element`.
    pub fn full(&mut self, dtype: DType, shape: &[Size], element: impl Into<Operand>) -> Result<Value> {
        let scalar = self.scalar(dtype, element)?;
        self.broadcast(scalar, shape)
    }

    /// Two operands as values of one element type.
    fn pair(&mut self, a: Operand, b: Operand) -> Result<[Value; 2]> {
        let dtype = match (&a, &b) {
            (&Operand::Value(value), _) | (_, &Operand::Value(value)) => self.dtype(value),
            (Operand::Size(_), Operand::Size(_)) => DType::I64,
            _ => DType::F32,
        };
        let (a, b) = (self.scalar(dtype, a)?, self.scalar(dtype, b)?);
        let other = self.dtype(b);
        ensure!(other == dtype, "the operands have different element types, {dtype} and {other}");
        Ok([a, b])
    }

    fn map_pair(&mut self, map: Map, a: Operand, b: Operand) -> Result<Value> {
        let [a, b] = self.pair(a, b)?;
        self.map(map, &[a, b], if matches!(map, Map::Compare(_)) { DType::Bool } else { self.dtype(a) })
    }

    /// Any element-wise function, with a result of type `dtype`.
    pub fn map(&mut self, map: Map, operands: &[Value], dtype: DType) -> Result<Value> {
        let shapes: Vec<_> = operands.iter().map(|&operand| self.shape(operand)).collect();
        let shape = self.common_shape(&shapes)?;
        let operands = operands.iter().map(|&x| self.broadcast(x, &shape)).collect::<Result<Vec<_>>>()?;
        self.try_add(Op::Map(map), &operands, Type { dtype, shape })
    }

    /// A function of one value.
    pub fn unary(&mut self, function: Unary, x: Value) -> Result<Value> {
        self.map(Map::Unary(function), &[x], self.dtype(x))
    }

    /// A function of two operands.
    pub fn binary(
        &mut self,
        function: Binary,
        a: impl Into<Operand>,
        b: impl Into<Operand>,
    ) -> Result<Value> {
        self.map_pair(Map::Binary(function), a.into(), b.into())
    }

    binaries! {
        /// `a + b`
        plus Binary Add,
        /// `a - b`
        minus Binary Sub,
        /// `a * b`
        times Binary Mul,
        /// `a / b`
        divide Binary Div,
        /// `a` to the power `b`.
        pow Binary Pow,
        /// The lesser.
        min Binary Min,
        /// The greater.
        max Binary Max,
        /// `a & b`
        and Binary And,
        /// `a | b`
        or Binary Or,
        /// `a == b`
        equal Compare Equal,
        /// `a < b`
        less Compare Less,
        /// `a <= b`
        at_most Compare LessOrEqual,
    }

    /// `!x`
    pub fn not(&mut self, x: Value) -> Result<Value> {
        self.unary(Unary::Not, x)
    }

    /// Whether each element is NaN, which no integer is.
    pub fn is_nan(&mut self, x: Value) -> Result<Value> {
        let is_number = self.equal(x, x)?;
        self.not(is_number)
    }

    /// `x * scale + offset`, rounded twice.
    pub fn mul_add(
        &mut self,
        x: Value,
        scale: impl Into<Operand>,
        offset: impl Into<Operand>,
    ) -> Result<Value> {
        let scaled = self.times(x, scale)?;
        self.plus(scaled, offset)
    }

    /// `min(max(x, low), high)`
    pub fn clamp(&mut self, x: Value, low: impl Into<Operand>, high: impl Into<Operand>) -> Result<Value> {
        let raised = self.max(x, low)?;
        self.min(raised, high)
    }

    /// The remainder that has the divisor's sign.
    pub fn floor_modulo(&mut self, a: Value, b: Value) -> Result<Value> {
        let rest = self.binary(Binary::Rem, a, b)?;
        let (backwards, below, above) = (self.less(b, 0)?, self.less(rest, 0)?, self.less(0, rest)?);
        let (opposed, moved) = (self.select(backwards, above, below)?, self.plus(rest, b)?);
        let rest = self.select(opposed, moved, rest)?;
        if !self.dtype(rest).is_float() {
            return Ok(rest);
        }
        let (is_zero, zero) = (self.equal(rest, 0)?, self.scalar(self.dtype(rest), 0)?);
        let zero = self.select(backwards, -0.0, zero)?;
        self.select(is_zero, zero, rest)
    }

    /// The quotient of integers, rounded down.
    pub fn floor_divide(&mut self, a: Value, b: Value) -> Result<Value> {
        // It is 1 too great where the two remainders differ. The multiple of `b` below `a` could wrap.
        let (quotient, rest, floored) =
            (self.divide(a, b)?, self.binary(Binary::Rem, a, b)?, self.floor_modulo(a, b)?);
        let (is_floor, lowered) = (self.equal(rest, floored)?, self.minus(quotient, 1)?);
        self.select(is_floor, quotient, lowered)
    }

    /// GELU, exactly or by its approximation with `tanh`.
    pub fn gelu(&mut self, x: Value, approximate: bool) -> Result<Value> {
        if approximate {
            // (1 + tanh u) / 2 is sigmoid(2u), which does not cancel for negative u.
            let (square, slope) = (self.times(x, x)?, 2.0 * FRAC_2_PI.sqrt());
            let slope = self.mul_add(square, 0.044715 * slope, slope)?;
            let argument = self.times(x, slope)?;
            let gate = self.unary(Unary::Sigmoid, argument)?;
            return self.times(x, gate);
        }
        let scaled = self.times(x, FRAC_1_SQRT_2)?;
        let curve = self.unary(Unary::Erf, scaled)?;
        let gate = self.mul_add(curve, 0.5, 0.5)?;
        self.times(x, gate)
    }

    /// `then` where `condition` is true, and `otherwise` elsewhere.
    pub fn select(
        &mut self,
        condition: Value,
        then: impl Into<Operand>,
        otherwise: impl Into<Operand>,
    ) -> Result<Value> {
        let [then, otherwise] = self.pair(then.into(), otherwise.into())?;
        self.map(Map::Select, &[condition, then, otherwise], self.dtype(then))
    }

    /// `x` converted to another element type.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.map(Map::Cast, &[x], dtype)
    }

    /// The bits of `x` as another element type.
    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        self.map(Map::Bitcast, &[x], dtype)
    }
}

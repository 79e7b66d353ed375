//! How a tensor's codes stand for real numbers, and the ways into and out of codes.

use precast_graph::{Builder, Value, bail, ensure, integer_tensor};
use precast_tensor::DType;

use crate::Result;
use crate::fixed_point::Multiplier;
use crate::schema::TensorInfo;

/// A code stands for `(code - zero) * scale`.
#[derive(Clone, Copy, PartialEq)]
pub struct Coding {
    pub dtype: DType,
    pub scale: f32,
    pub zero: i32,
}

/// The bounds that a fused activation puts on a result.
#[derive(Clone, Copy, Default)]
pub struct Activation {
    low: Option<f32>,
    high: Option<f32>,
}

/// The type in which elements of this one are worked on, as far as they are integers.
pub fn widened(dtype: DType) -> DType {
    match dtype {
        DType::I2 | DType::I4 => DType::I8,
        DType::U4 => DType::U8,
        _ => dtype,
    }
}

impl Activation {
    pub const RELU: Self = Self { low: Some(0.0), high: None };
    pub const RELU_0_TO_1: Self = Self { low: Some(0.0), high: Some(1.0) };
    pub const RELU_N1_TO_1: Self = Self { low: Some(-1.0), high: Some(1.0) };
    pub const RELU6: Self = Self { low: Some(0.0), high: Some(6.0) };

    pub fn from_code(code: u8) -> Result<Self> {
        let known = [Self::default(), Self::RELU, Self::RELU_N1_TO_1, Self::RELU6];
        let Some(&activation) = known.get(usize::from(code)) else {
            bail!("its fused activation, number {code}, is not supported");
        };
        Ok(activation)
    }

    /// Applies it to numbers that are not codes.
    pub fn apply(self, x: Value, g: &mut Builder) -> Result<Value> {
        let x = self.low.map_or(Ok(x), |low| g.max(x, low))?;
        self.high.map_or(Ok(x), |high| g.min(x, high))
    }
}

impl Coding {
    /// A tensor's coding, or that of its first channel.
    pub fn of(info: &TensorInfo) -> Result<Self> {
        let (name, dtype) = (&info.name, info.dtype()?);
        let dtype = widened(dtype);
        let is_code = matches!(dtype, DType::I8 | DType::U8 | DType::I16 | DType::I32);
        let Some(&scale) = info.scales.first().filter(|_| is_code) else {
            bail!("tensor {name:?} is {dtype} and not quantised, which is not supported here");
        };
        let is_sound = scale > 0.0 && info.scales.iter().all(|scale| scale.is_finite() && *scale >= 0.0);
        ensure!(is_sound, "tensor {name:?} has a scale that is not a positive number");
        let zero = info.zero_points.first().copied().unwrap_or(0);
        let coding = Self { dtype, scale, zero: zero as i32 };
        let (least, most) = coding.range();
        ensure!((least.into()..=most.into()).contains(&zero), "tensor {name:?} has the zero point {zero}");
        Ok(coding)
    }

    /// The scale, in the precision in which most multipliers are worked out.
    pub fn wide_scale(self) -> f64 {
        self.scale.into()
    }

    /// The least and the greatest code.
    pub fn range(self) -> (i32, i32) {
        self.dtype.integer_range().map_or((0, 0), |(least, most)| (least as i32, most as i32))
    }

    /// The code nearest to a number.
    pub fn code(self, real: f32) -> i32 {
        let (least, most) = self.range();
        ((real / self.scale).round() as i32).saturating_add(self.zero).clamp(least, most)
    }

    /// Codes less the zero point, as `i32`.
    pub fn centre(self, codes: Value, g: &mut Builder) -> Result<Value> {
        let wide = g.cast(codes, DType::I32)?;
        if self.zero == 0 { Ok(wide) } else { g.minus(wide, self.zero) }
    }

    /// Integers held to the codes that an activation allows, in this type.
    pub fn hold(self, codes: Value, activation: Activation, g: &mut Builder) -> Result<Value> {
        let (least, most) = self.range();
        let low = activation.low.map_or(least, |low| self.code(low));
        let held = g.clamp(codes, low, activation.high.map_or(most, |high| self.code(high)))?;
        g.cast(held, self.dtype)
    }

    /// The codes that lie so many steps from the zero point, as far as an activation allows.
    pub fn encode(self, steps: Value, activation: Activation, g: &mut Builder) -> Result<Value> {
        let codes = if self.zero == 0 { steps } else { g.plus(steps, self.zero)? };
        self.hold(codes, activation, g)
    }

    /// The codes for integers that `ratio` turns into steps.
    pub fn rescale(self, x: Value, ratio: f64, activation: Activation, g: &mut Builder) -> Result<Value> {
        let steps = Multiplier::new(ratio)?.apply(x, g)?;
        self.encode(steps, activation, g)
    }

    /// A function of centred codes. For bytes it is worked out now, for all 256, and looked up.
    pub fn tabulate(
        self,
        codes: Value,
        g: &mut Builder,
        function: impl FnOnce(Value, &mut Builder) -> Result<Value>,
    ) -> Result<Value> {
        if self.dtype.bytes() > 1 {
            return function(self.centre(codes, g)?, g);
        }
        let (least, most) = self.range();
        let every = (least..=most).map(|code| (code - self.zero).into());
        let table = function(g.constant(integer_tensor(DType::I32, vec![256], every)), g)?;
        let index = Self { zero: least, ..self }.centre(codes, g)?;
        g.take(table, 0, index)
    }
}

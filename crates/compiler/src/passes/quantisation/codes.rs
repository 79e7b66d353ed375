//! Finds the bytes behind a value, with their zero point and their scale.

use precast_graph::{Binary, Builder, Error, Map, Node, Op, Type, Value};
use precast_tensor::DType;

use crate::passes::rewrite::{Attempt, Miss, Required, require};
use crate::pattern::Nodes;

/// `(codes - zero) * scale`, all of one shape. The codes are bytes and `zero` is `i32`.
#[derive(Clone, Copy)]
pub struct Quantised {
    pub codes: Value,
    pub zero: Value,
    pub scale: Option<Value>,
}

/// Bytes of the other signedness, in the same order: signed ones are 128 less.
pub fn flipped(b: &mut Builder, codes: Value) -> Result<Value, Error> {
    let other = if b.dtype(codes) == DType::I8 { DType::U8 } else { DType::I8 };
    if let Some([x, scale, zero]) = b.map_operands(codes, Map::Quantise) {
        let zero = flipped(b, zero)?;
        return b.map(Map::Quantise, &[x, scale, zero], other);
    }
    on_source(b, codes, |b, codes| {
        let unsigned = b.bitcast(codes, DType::U8)?;
        let moved = b.binary(Binary::Xor, unsigned, 128)?;
        b.bitcast(moved, other)
    })
}

/// `map` of `value`, applied ahead of any views, where there may be far fewer elements.
fn on_source(
    b: &mut Builder,
    value: Value,
    map: impl FnOnce(&mut Builder, Value) -> Result<Value, Error>,
) -> Result<Value, Error> {
    let source = b.viewed(value);
    let views = b.through_views(value).take_while(|&view| view != source);
    let views: Vec<Node> = views.map(|view| b.node(view).clone()).collect();
    let mapped = map(b, source)?;
    Ok(views.iter().rfold(mapped, |value, view| viewed_as(b, view, value)))
}

fn viewed_as(b: &mut Builder, view: &Node, value: Value) -> Value {
    b.add(view.op.clone(), &[value], Type { dtype: b.dtype(value), shape: view.ty.shape.clone() })
}

/// The one element that all of `value` repeats, as a scalar.
pub fn scalar(b: &mut Builder, value: Value) -> Attempt {
    let source = b.viewed(value);
    require(b.ty(source).elements().is(1))?;
    Ok(b.reshape(source, &[])?)
}

impl Quantised {
    /// `value` in this form, through views and through padding with `fill`. Padding with 0 becomes
    /// padding with the zero point, and any other with the least code.
    pub fn of(b: &mut Builder, value: Value, fill: f64) -> Attempt<Self> {
        let node = b.node(value).clone();
        let is_byte = |b: &Builder, codes: Value| matches!(b.dtype(codes), DType::U8 | DType::I8);
        match (&node.op, &node.inputs[..]) {
            (Op::Map(Map::Dequantise), &[codes, scale, zero]) if is_byte(b, codes) => Ok(Self {
                codes,
                zero: on_source(b, zero, |b, zero| b.cast(zero, DType::I32))?,
                scale: Some(scale),
            }),
            (Op::Map(Map::Cast), &[codes]) if is_byte(b, codes) && node.ty.dtype == DType::I32 => {
                Ok(Self { codes, zero: b.full(DType::I32, &node.ty.shape, 0)?, scale: None })
            }
            (Op::Map(Map::Binary(Binary::Sub)), &[wide, zero]) if node.ty.dtype == DType::I32 => {
                let [codes] =
                    b.map_operands(wide, Map::Cast).filter(|&[codes]| is_byte(b, codes)).required()?;
                require(is_code(b, zero, b.dtype(codes)))?;
                Ok(Self { codes, zero, scale: None })
            }
            (Op::Constant(tensor), _) if node.ty.dtype == DType::I32 => {
                Self::of_small_integers(b, value, tensor.values::<i32>().required()?.as_ref())
            }
            (Op::View(_), &[source]) => {
                let Self { codes, zero, scale } = Self::of(b, source, fill)?;
                let mut view = |value| viewed_as(b, &node, value);
                Ok(Self { codes: view(codes), zero: view(zero), scale: scale.map(view) })
            }
            (Op::Pad(_), &[source, filler]) if b.uniform(filler) == Some(fill) => {
                let inner = Self::of(b, source, fill)?.with_codes(b, DType::U8)?;
                let zero = scalar(b, inner.zero)?;
                let scale = inner.scale.map(|scale| scalar(b, scale)).transpose()?;
                let filler = if fill == 0.0 { b.cast(zero, DType::U8) } else { b.scalar(DType::U8, 0) }?;
                let codes = b.add(
                    node.op.clone(),
                    &[inner.codes, filler],
                    Type { dtype: DType::U8, ..node.ty.clone() },
                );
                let mut spread = |value| b.broadcast(value, &node.ty.shape);
                Ok(Self { codes, zero: spread(zero)?, scale: scale.map(spread).transpose()? })
            }
            _ => Err(Miss::NoMatch),
        }
    }

    /// Weights whose zero point has been subtracted already, if they still span no more than a byte.
    fn of_small_integers(b: &mut Builder, value: Value, weights: &[i32]) -> Attempt<Self> {
        let (least, most) =
            weights.iter().fold((0, 0i32), |(least, most), &weight| (weight.min(least), weight.max(most)));
        let zero = if least < -128 { -128 - least } else { (127 - most).min(0) };
        require(most.abs_diff(least) <= 255)?;
        let shifted = b.plus(value, zero)?;
        Ok(Self {
            codes: b.cast(shifted, DType::I8)?,
            zero: b.full(DType::I32, &b.shape(value), zero)?,
            scale: None,
        })
    }

    /// The same values, with codes of this signedness.
    pub fn with_codes(self, b: &mut Builder, dtype: DType) -> Result<Self, Error> {
        if b.dtype(self.codes) == dtype {
            return Ok(self);
        }
        let shift = if dtype == DType::U8 { 128 } else { -128 };
        Ok(Self {
            codes: flipped(b, self.codes)?,
            zero: on_source(b, self.zero, |b, zero| b.plus(zero, shift))?,
            ..self
        })
    }
}

/// Whether every element of the `i32` value `zero` is known to be a value of `dtype`.
fn is_code(b: &Builder, zero: Value, dtype: DType) -> bool {
    let (source, (least, most)) = (b.viewed(zero), dtype.integer_range().unwrap_or_default());
    match (b.map_operands(source, Map::Cast), b.tensor(source).and_then(|tensor| tensor.values::<i32>())) {
        (Some([narrow]), _) => b.dtype(narrow) == dtype,
        (_, values) => {
            values.is_some_and(|values| values.iter().all(|&value| (least..=most).contains(&value.into())))
        }
    }
}

/// Quantising what was just dequantised from the same grid gives the same codes.
pub fn requantised_alike(b: &mut Builder, node: &Node) -> Attempt {
    let Quantised { codes, zero, scale } = Quantised::of(b, node.inputs[0], 0.0)?;
    let is_flipped = b.dtype(codes) != node.ty.dtype;
    let shift = if !is_flipped {
        0.0
    } else if node.ty.dtype == DType::I8 {
        -128.0
    } else {
        128.0
    };
    let scale = b.uniform(scale.required()?).filter(|scale| (1e-30..1e30).contains(scale)).required()?;
    let zero = b.uniform(zero).required()? + shift;
    let is_alike = b.uniform(node.inputs[1]) == Some(scale) && b.uniform(node.inputs[2]) == Some(zero);
    require(is_alike && node.ty.dtype.bits() == 8)?;
    Ok(if is_flipped { flipped(b, codes)? } else { codes })
}

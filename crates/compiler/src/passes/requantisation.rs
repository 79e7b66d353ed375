//! Gathers the scales, zero points and biases between one set of integers and the next into one
//! factor for each and one offset. The roundings differ, which can move a code by one step. Where it
//! cannot be proved that they do no more than that, the operators stay as they are.

use precast_graph::{Binary, Builder, Error, Graph, Map, Op, Unary, Value, View};
use precast_tensor::DType;

use super::ranges::{constant_magnitude, integer_magnitude};
use super::rewrite::{Attempt, Miss, Required, optional, require, rewrite};
use crate::pattern::Nodes;

/// How many nodes back from a quantisation its integers are looked for.
const DEPTH: usize = 8;

/// How many steps the parts of a sum may cancel. `f32` then rounds by about a hundredth of a step.
const MOST_CANCELLED: f64 = 65536.0;

/// No part of the sum, as the model has it or in steps, may be greater than this.
const LARGEST: f64 = 1e37;

/// What underflows is less than 2e-45 of an `i32`, so if it grows by no more than this, it never shows.
const MOST_GAIN: f64 = 1e30;

/// Merges the constants of each requantisation.
pub fn merge_requantisation(graph: &Graph) -> Result<Graph, Error> {
    rewrite(graph, |b, node| {
        let (Op::Map(Map::Quantise), &[x, scale, zero]) = (&node.op, &node.inputs[..]) else {
            return Err(Miss::NoMatch);
        };
        // Wider codes have more digits than an `f32`, so its rounding would be many steps.
        require(node.ty.dtype.bytes() <= 2)?;
        let scale = b.uniform(scale).filter(|&scale| scale != 1.0 && scale > 0.0).required()?;
        let (steps, one) = (in_steps(b, x, scale, DEPTH)?, b.scalar(DType::F32, 1)?);
        Ok(b.map(Map::Quantise, &[steps, one, zero], node.ty.dtype)?)
    })
}

/// `value / scale`, if it is a sum of scaled integers, perhaps held between limits.
fn in_steps(b: &mut Builder, value: Value, scale: f64, depth: usize) -> Attempt {
    for limit in [Binary::Min, Binary::Max] {
        if let Some((x, bound)) = b.with_uniform(value, limit) {
            let steps = in_steps(b, x, scale, depth.checked_sub(1).required()?)?;
            return Ok(b.binary(limit, steps, bound / scale)?);
        }
    }
    let (affine, divisor) = (Affine::of(b, value, depth)?, b.scalar(DType::F32, scale)?);
    // A lone dequantisation is left as the operator defines it, to the last bit.
    let is_lone =
        affine.terms.len() < 2 && affine.terms.iter().all(|term| b.dtype(term.integers) != DType::I32);
    require(!is_lone && scale.is_finite())?;
    let affine = affine.scaled(b, Binary::Div, divisor)?;
    require(affine.cancelled(b)? <= MOST_CANCELLED)?;
    affine.terms.into_iter().try_fold(affine.offset, |sum, Term { integers, factor, .. }| {
        let x = b.cast(integers, DType::F32)?;
        Ok(b.map(Map::MulAdd, &[x, factor, sum], DType::F32)?)
    })
}

/// `integers * factor`.
struct Term {
    integers: Value,
    /// A bound on the magnitude of the integers.
    magnitude: f64,
    factor: Value,
}

impl Term {
    fn reach(&self, b: &Builder) -> Attempt<f64> {
        Ok(self.magnitude * constant_magnitude(b, self.factor).required()?)
    }
}

/// `Σ terms + offset`, where the factors and the offset are constants, not yet repeated.
struct Affine {
    terms: Vec<Term>,
    offset: Value,
    /// The sum of the magnitudes of all that went into the offset.
    gross_offset: Value,
    /// The most that anything has been multiplied by since it was rounded.
    gain: f64,
}

/// The constant that `value` is or repeats, as `f32`.
fn constant(b: &mut Builder, value: Value) -> Attempt {
    let source = b.view_operand(value, &View::Broadcast).unwrap_or(value);
    b.tensor(source).required()?;
    Ok(b.cast(source, DType::F32)?)
}

impl Affine {
    fn of(b: &mut Builder, value: Value, depth: usize) -> Attempt<Self> {
        if let Some(offset) = optional(constant(b, value))? {
            return Self::new(b, Vec::new(), offset);
        }
        let (node, depth) = (b.node(value).clone(), depth.checked_sub(1).required()?);
        match (&node.op, &node.inputs[..]) {
            (Op::Map(Map::Dequantise), &[codes, scale, zero]) if b.dtype(codes).bytes() <= 2 => {
                let (scale, zero) = (constant(b, scale)?, constant(b, zero)?);
                Self::centred(b, codes, Some(zero))?.scaled(b, Binary::Mul, scale)
            }
            // Only where the difference is known not to wrap can it be taken in floats.
            (Op::Map(Map::Cast), &[integers])
                if b.dtype(integers) == DType::I32 && integer_magnitude(b, integers) <= i32::MAX.into() =>
            {
                if let Some([sum, excess]) = b.binary_operands(integers, Binary::Sub)
                    && let Some(excess) = optional(constant(b, excess))?
                {
                    return Self::centred(b, sum, Some(excess));
                }
                Self::centred(b, integers, None)
            }
            (Op::Map(Map::Binary(Binary::Mul)), &[x, factor]) => {
                let factor = constant(b, factor)?;
                Self::of(b, x, depth)?.scaled(b, Binary::Mul, factor)
            }
            (Op::Map(Map::Binary(Binary::Add)), &[x, y]) => {
                let (x, y) = (Self::of(b, x, depth)?, Self::of(b, y, depth)?);
                let sum = Self {
                    offset: b.plus(x.offset, y.offset)?,
                    gross_offset: b.plus(x.gross_offset, y.gross_offset)?,
                    gain: x.gain.max(y.gain),
                    terms: x.terms.into_iter().chain(y.terms).collect(),
                };
                sum.in_range(b)
            }
            _ => Err(Miss::NoMatch),
        }
    }

    fn new(b: &mut Builder, terms: Vec<Term>, offset: Value) -> Attempt<Self> {
        Ok(Self { terms, offset, gross_offset: b.unary(Unary::Abs, offset)?, gain: 1.0 })
    }

    fn centred(b: &mut Builder, integers: Value, zero: Option<Value>) -> Attempt<Self> {
        let (factor, nothing) = (b.scalar(DType::F32, 1)?, b.scalar(DType::F32, 0)?);
        let offset = b.minus(nothing, zero.unwrap_or(nothing))?;
        Self::new(b, vec![Term { integers, magnitude: integer_magnitude(b, integers), factor }], offset)
    }

    /// This multiplied by a constant, or divided by a scalar.
    fn scaled(mut self, b: &mut Builder, function: Binary, by: Value) -> Attempt<Self> {
        for term in &mut self.terms {
            term.factor = b.binary(function, term.factor, by)?;
        }
        let (magnitude, gross) =
            (constant_magnitude(b, by).required()?, b.binary(function, self.gross_offset, by)?);
        self.gain = (self.gain * if function == Binary::Div { 1.0 / magnitude } else { magnitude }).max(1.0);
        (self.offset, self.gross_offset) =
            (b.binary(function, self.offset, by)?, b.unary(Unary::Abs, gross)?);
        self.in_range(b)
    }

    /// This, if nothing in it overflows, and nothing that underflows matters.
    fn in_range(self, b: &Builder) -> Attempt<Self> {
        let reach: f64 = self.terms.iter().map(|term| term.reach(b)).sum::<Attempt<_>>()?;
        let offset = constant_magnitude(b, self.gross_offset).required()?;
        require(reach + offset <= LARGEST && self.gain <= MOST_GAIN)?;
        Ok(self)
    }

    /// How much of its parts may cancel: the offset, and all but the greatest term.
    fn cancelled(&self, b: &mut Builder) -> Attempt<f64> {
        let mut reaches = self.terms.iter().map(|term| term.reach(b)).collect::<Attempt<Vec<_>>>()?;
        reaches.sort_by(f64::total_cmp);
        // A channel whose offset outweighs all else, as a dead one's bias does, is beyond every code.
        let net = b.unary(Unary::Abs, self.offset)?;
        let twice_kept = b.mul_add(net, 2, -2.0 * reaches.iter().sum::<f64>())?;
        let is_beyond = b.less(self.gross_offset, twice_kept)?;
        let gross = b.select(is_beyond, 0, self.gross_offset)?;
        Ok(reaches.iter().rev().skip(1).sum::<f64>() + constant_magnitude(b, gross).required()?)
    }
}

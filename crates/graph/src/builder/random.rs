//! Random tensors, as a function of the run's seed, the node's place and each element's position.
//!
//! No generator is handed from node to node, so neither the order in which elements are computed nor
//! the device changes a number, and no pass needs to know that they are random. Element `n` comes from
//! number `n` of a SplitMix64 generator. That is started, as its `split` does, from a number of
//! another one: there is a step for the run, one for the node, and one for each loop around it.

use std::f64::consts::TAU;

use precast_tensor::{DType, Size, Tensor};

use super::{Builder, Operand};
use crate::error::Result;
use crate::liveness::live_nodes;
use crate::{Binary, Combine, Op, Type, Unary, Value, bail, ensure, tensor_of, to_f64};

/// The constants of SplitMix64.
const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;
const MIXES: [(i64, u64); 2] = [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb)];
const LAST_SHIFT: i64 = 31;

/// What one evaluation of a node draws from. Each is for one tensor.
#[derive(Clone, Copy, Debug)]
pub struct RandomKey(Value);

impl Builder {
    /// Lets the model draw. This comes after all its inputs, and leaves no trace if it draws nothing.
    pub fn declare_seed(&mut self) -> Result<()> {
        self.seed = Some(self.hidden_input(Type { dtype: DType::U64, shape: vec![2.into()] })?);
        Ok(())
    }

    /// Removes the seed unless a result depends on it, and says whether one does.
    pub(super) fn settle_seed(&mut self, outputs: &[Value]) -> bool {
        let Some(seed) = self.seed else { return false };
        let mut readers = (0..self.nodes.len()).filter(|&n| self.nodes[n].inputs.contains(&seed)).peekable();
        let is_needed = readers.peek().is_some() && {
            let live = live_nodes(&self.nodes, 0, outputs);
            readers.any(|n| live[n])
        };
        if !is_needed {
            self.inputs.pop();
            self.nodes[seed.index()].op = Op::Constant(Tensor::vector(vec![0u64; 2]));
        }
        is_needed
    }

    /// Builds one of several parts, such as the nodes of a graph or the bodies of a node, that must
    /// draw different numbers. Parts nest, and a symbolic `position` counts the rounds of a loop.
    pub fn part<T>(&mut self, position: impl Into<Size>, build: impl FnOnce(&mut Self) -> T) -> T {
        self.parts.push(position.into());
        let built = build(self);
        self.parts.pop();
        built
    }

    /// The key of the node that is the innermost [part](Self::part). A seed of its `own` stands for
    /// both the run's seed and its position, so neighbours with one seed draw the same numbers.
    pub fn random_key(&mut self, own: Option<u64>) -> Result<RandomKey> {
        let Some(given) = self.seed else { bail!("random numbers cannot be drawn when compiling") };
        let mut parts = self.parts.clone();
        let seed = match own {
            Some(own) => {
                parts.pop();
                self.scalar(DType::U64, own as i64)?
            }
            None => self.at(given, 0, 0)?,
        };
        // The fixed positions are folded into one constant.
        let (positions, rounds): (Vec<_>, Vec<_>) = parts.iter().partition(|part| part.fixed().is_some());
        let (run, zero) = (self.at(given, 0, 1)?, self.scalar(DType::U64, 0)?);
        let place = positions.into_iter().try_fold(zero, |key, position| self.split_mix(key, position))?;
        let steps = [run, place].map(Operand::from).into_iter().chain(rounds.into_iter().map(Operand::from));
        steps.into_iter().try_fold(seed, |key, step| self.split_mix(key, step)).map(RandomKey)
    }

    /// Number `n`, counting from 0, of the generator that starts at `key`.
    fn split_mix(&mut self, key: Value, n: impl Into<Operand>) -> Result<Value> {
        let n = self.scalar(DType::U64, n)?;
        let (stride, first) = (self.times(n, INCREMENT as i64)?, self.plus(key, INCREMENT as i64)?);
        let folded = |g: &mut Self, bits: Value, shift: i64| {
            let high = g.binary(Binary::Shr, bits, shift)?;
            g.binary(Binary::Xor, bits, high)
        };
        let mut bits = self.plus(stride, first)?;
        for (shift, factor) in MIXES {
            bits = folded(self, bits, shift)?;
            bits = self.times(bits, factor as i64)?;
        }
        folded(self, bits, LAST_SHIFT)
    }

    /// `u64`s of `count` random bits each.
    fn random_bits(&mut self, key: RandomKey, shape: &[Size], count: i64) -> Result<Value> {
        crate::check_limits(shape)?;
        let positions = self.iota(shape.iter().product::<Size>())?;
        let positions = self.reshape(positions, shape)?;
        let positions = self.cast(positions, DType::U64)?;
        let bits = self.split_mix(key.0, positions)?;
        self.binary(Binary::Shr, bits, 64 - count)
    }

    /// Fractions from 0 up to but not including 1, in the type that `dtype` is computed in.
    fn random_fractions(&mut self, key: RandomKey, dtype: DType, shape: &[Size]) -> Result<Value> {
        ensure!(dtype.is_float(), "random floats cannot have the type {dtype}");
        // Signed integers are what processors convert fastest.
        let (count, signed) = if dtype == DType::F64 { (53, DType::I64) } else { (24, DType::I32) };
        let whole = self.random_bits(key, shape, count)?;
        let whole = self.cast(whole, signed)?;
        let whole = self.cast(whole, dtype.arithmetic())?;
        self.times(whole, 1.0 / (1u64 << count) as f64)
    }

    /// Floats spread evenly from `low` up to but not including `high`.
    pub fn uniform_noise(&mut self, key: RandomKey, ty: &Type, [low, high]: [f64; 2]) -> Result<Value> {
        let fractions = self.random_fractions(key, ty.dtype, &ty.shape)?;
        let mut y = self.mul_add(fractions, high - low, low)?;
        if low < high {
            // Rounding could otherwise reach it.
            y = self.min(y, float_below(high, ty.dtype))?;
        }
        self.cast(y, ty.dtype)
    }

    /// Floats from a normal distribution, by Box and Muller's transform.
    pub fn normal_noise(&mut self, key: RandomKey, ty: &Type, mean: f64, deviation: f64) -> Result<Value> {
        let [tail, turn] = [0, 1].map(|half| {
            let key = self.split_mix(key.0, half)?;
            self.random_fractions(RandomKey(key), ty.dtype, &ty.shape)
        });
        let (positive, angle) = (self.minus(1, tail?)?, self.times(turn?, TAU)?);
        let logarithm = self.unary(Unary::Log, positive)?;
        let square = self.times(logarithm, -2)?;
        let (radius, wave) = (self.unary(Unary::Sqrt, square)?, self.unary(Unary::Cos, angle)?);
        let standard = self.times(radius, wave)?;
        let y = self.mul_add(standard, deviation, mean)?;
        self.cast(y, ty.dtype)
    }

    /// Flags of this shape, each true with its chance. The chances broadcast.
    pub fn bernoulli(&mut self, key: RandomKey, chances: Value, shape: &[Size]) -> Result<Value> {
        let fractions = self.random_fractions(key, self.dtype(chances), shape)?;
        let chances = self.cast(chances, self.dtype(fractions))?;
        self.less(fractions, chances)
    }

    /// `count` classes, as `i64`, for each row of a matrix of logits. NaN counts as minus infinity, and a
    /// row with nothing else gives the number of classes.
    pub fn multinomial(&mut self, key: RandomKey, logits: Value, count: Size) -> Result<Value> {
        let Type { dtype, shape } = self.ty(logits).clone();
        let ([rows, classes], true) = (&shape[..], dtype.is_float()) else {
            bail!("its logits must be a matrix of floats, and are {}", self.ty(logits))
        };
        let (shape, digits) =
            ([rows.clone(), count], classes.bounds().1.clamp(1, i32::MAX.into()).ilog2() + 1);

        // Sums of integers are exact, so a class with no weight has no chance in any order of summing.
        let weights = self.relative_chances(logits)?;
        let weights = self.times(weights, (1u64 << (63 - digits).min(40)) as f64)?;
        let weights = self.cast(weights, DType::I64)?;
        let (sums, total) = (self.scan(Combine::Sum, weights, 1)?, self.reduce(Combine::Sum, weights, &[1])?);

        // A target is `total * fraction / 2^31`, with `total` in two parts so that nothing overflows.
        let fractions = self.random_bits(key, &shape, 31)?;
        let fractions = self.cast(fractions, DType::I64)?;
        let (high, low) = (self.binary(Binary::Shr, total, 31)?, self.and(total, i32::MAX)?);
        let low = self.times(low, fractions)?;
        let low = self.binary(Binary::Shr, low, 31)?;
        let targets = self.mul_add(high, fractions, low)?;

        // Each round of the search settles one binary digit of how many sums are at most the target.
        let none = self.full(DType::I64, &shape, 0)?;
        let found =
            self.repeat((digits as usize).into(), false, &[none], |g, round, passed| -> Result<_> {
                let digit = g.size_value(-round + (digits as usize - 1));
                let step = g.binary(Binary::Shl, 1, digit)?;
                let tried = g.plus(passed[0], step)?;
                let tried = g.min(tried, classes)?;
                let last = g.minus(tried, 1)?;
                let sums = g.take_along(sums, 1, last)?;
                let is_passed = g.at_most(sums, targets)?;
                Ok(vec![g.select(is_passed, tried, passed[0])?])
            })?;
        Ok(found[0])
    }

    /// Each class's chance over that of the likeliest in its row.
    fn relative_chances(&mut self, logits: Value) -> Result<Value> {
        let logits = self.cast(logits, self.dtype(logits).arithmetic())?;
        let most = if self.dtype(logits) == DType::F64 { f64::MAX } else { f32::MAX.into() };
        let (is_nan, logits) = (self.is_nan(logits)?, self.min(logits, most)?);
        let logits = self.select(is_nan, f64::NEG_INFINITY, logits)?;
        let greatest = self.reduce(Combine::Max, logits, &[1])?;
        let greatest = self.max(greatest, -most)?;
        let gaps = self.minus(logits, greatest)?;
        self.unary(Unary::Exp, gaps)
    }
}

/// The greatest float of a type that is less than `limit`.
fn float_below(limit: f64, dtype: DType) -> f64 {
    let nearest = tensor_of(dtype, [], &[limit]);
    let value = to_f64(&nearest)[0];
    if value < limit {
        return value;
    }
    // Floats of one sign are in the order of their bits.
    let (width, sign) = (dtype.bytes(), 1u64 << (dtype.bits() - 1));
    let bits = nearest.bytes().iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let bits = if value > 0.0 { bits - 1 } else { (bits | sign).wrapping_add(1) };
    let below = Tensor::from_bytes(dtype, Vec::new(), bits.to_le_bytes()[..width].to_vec().into());
    below.map_or(value, |below| to_f64(&below)[0])
}

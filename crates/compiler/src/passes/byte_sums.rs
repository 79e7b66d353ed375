//! Does the sum of two rescaled bytes in one rounding, where TFLite's `ADD` and `SUB` take three.
//!
//! Such a sum is a function of 65,536 pairs, and is nearly a plane. A plane in fixed point is fitted to
//! it and tried on every pair. The few that it rounds the other way are set right one by one.

use std::iter::zip;

use precast_graph::{Binary, Builder, Error, Graph, Map, Node, Op, Type, Value, evaluate, tensor_of};
use precast_tensor::{DType, Tensor};

use super::rewrite::{Attempt, Miss, Required, require, rewrite};
use crate::pattern::Nodes;

/// How many nodes back from a sum its bytes are looked for.
const DEPTH: usize = 8;

/// Each takes two instructions. With more, the roundings are quicker as they are.
const MOST_EXCEPTIONS: usize = 4;

/// How many values a byte has.
const CODES: usize = 256;

/// Replaces each such sum that is held between two limits and narrowed to a byte.
pub fn fit_byte_sums(graph: &Graph) -> Result<Graph, Error> {
    rewrite(graph, |b, node| {
        require(node.op == Op::Map(Map::Cast) && is_byte(node.ty.dtype))?;
        let (raised, most) = b.with_uniform(node.inputs[0], Binary::Min).required()?;
        let (sum, least) = b.with_uniform(raised, Binary::Max).required()?;
        let (lowest, highest) = node.ty.dtype.integer_range().required()?;
        require(
            b.dtype(sum) == DType::I32 && lowest as f64 <= least && least < most && most <= highest as f64,
        )?;

        let mut terms = Terms::default();
        terms.add(b, sum, 1.0, DEPTH)?;
        let &[(x, x_slope), (y, y_slope)] = &terms.slopes[..] else { return Err(Miss::NoMatch) };
        require(terms.roundings > 1)?;
        let codes = [x, y].map(|bytes| every_code(b.dtype(bytes)));
        let tables = [(x, column(&codes[0], b.dtype(x), 0)), (y, column(&codes[1], b.dtype(y), 1))];
        let results = spread(&tabulate(b, sum, &tables)?, [CODES; 2]);
        let limits = [least as i64, most as i64];
        let results =
            results.words::<i32>().iter().map(|&sum| i64::from(sum).clamp(limits[0], limits[1])).collect();
        let plane = Function { codes, results, limits }.fit([x_slope, y_slope]).required()?;

        let mut height = b.scalar(DType::I32, plane.offset)?;
        for (bytes, factor) in zip([x, y], plane.factors) {
            let wide = b.cast(bytes, DType::I32)?;
            height = b.mul_add(wide, factor, height)?;
        }
        let mut steps = b.binary(Binary::Shr, height, plane.bits)?;
        for (exception, result) in plane.exceptions {
            let is_exception = b.equal(height, exception)?;
            steps = b.select(is_exception, result, steps)?;
        }
        let held = b.clamp(steps, least, most)?;
        Ok(b.cast(held, node.ty.dtype)?)
    })
}

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8)
}

fn every_code(dtype: DType) -> Vec<i64> {
    (if dtype == DType::I8 { -128.. } else { 0.. }).take(CODES).collect()
}

/// What an integer value would be without its roundings and its constant part.
#[derive(Default)]
struct Terms {
    /// Each tensor of bytes, with its factor.
    slopes: Vec<(Value, f64)>,
    roundings: usize,
}

impl Terms {
    /// Adds `value` times `factor`.
    fn add(&mut self, b: &Builder, value: Value, factor: f64, depth: usize) -> Attempt<()> {
        if b.uniform(value).is_some() {
            return Ok(());
        }
        let (node, depth) = (b.node(value), depth.checked_sub(1).required()?);
        match (&node.op, &node.inputs[..]) {
            (Op::Map(Map::Cast), &[bytes]) => {
                require(is_byte(b.dtype(bytes)) && self.slopes.iter().all(|&(other, _)| other != bytes))?;
                self.slopes.push((bytes, factor));
                Ok(())
            }
            (&Op::Map(Map::Binary(op @ (Binary::Add | Binary::Sub))), &[x, y]) => {
                self.add(b, x, factor, depth)?;
                self.add(b, y, if op == Binary::Sub { -factor } else { factor }, depth)
            }
            (Op::Map(Map::Requantise(_)), &[x, multiplier, shift]) => {
                let ratio = b.uniform(multiplier).required()? * (b.uniform(shift).required()? - 31.0).exp2();
                self.roundings += 1;
                self.add(b, x, factor * ratio, depth)
            }
            _ => {
                let (x, scale) = b.with_uniform(value, Binary::Mul).required()?;
                self.add(b, x, factor * scale, depth)
            }
        }
    }
}

/// `codes` along one of two axes.
fn column(codes: &[i64], dtype: DType, axis: usize) -> Tensor {
    let shape = if axis == 0 { [CODES, 1] } else { [1, CODES] };
    tensor_of(dtype, shape, &Vec::from_iter(codes.iter().map(|&code| code as f64)))
}

fn spread(table: &Tensor, shape: [usize; 2]) -> Tensor {
    let [rows, columns] = [0, 1].map(|axis| table.shape()[axis]);
    table.strided(shape.to_vec(), 0, &[if rows > 1 { columns as isize } else { 0 }, isize::from(columns > 1)])
}

/// `value` for each pair of codes, with a size of 1 along an axis that it does not depend on.
fn tabulate(b: &Builder, value: Value, tables: &[(Value, Tensor)]) -> Attempt<Tensor> {
    let node = b.node(value);
    if let Some((_, table)) = tables.iter().find(|(bytes, _)| *bytes == value) {
        return Ok(table.clone());
    }
    if let Some(number) = b.uniform(value) {
        return Ok(tensor_of(node.ty.dtype, [1, 1], &[number]));
    }
    let operands =
        node.inputs.iter().map(|&input| tabulate(b, input, tables)).collect::<Attempt<Vec<_>>>()?;
    let shape = [0, 1].map(|axis| operands.iter().map(|table| table.shape()[axis]).max().unwrap_or(1));
    let operands: Vec<Tensor> = operands.iter().map(|table| spread(table, shape)).collect();
    let ty = Type { dtype: node.ty.dtype, shape: shape.map(Into::into).to_vec() };
    Ok(evaluate(&Node { ty, ..node.clone() }, &Vec::from_iter(&operands))?)
}

/// A function of two bytes, which is held between `limits`.
struct Function {
    codes: [Vec<i64>; 2],
    results: Vec<i64>,
    limits: [i64; 2],
}

/// `(factors · codes + offset) >> bits`, in which nothing overflows.
struct Plane {
    factors: [i64; 2],
    offset: i64,
    bits: i64,
    /// Heights before the shift, with the results that they stand for instead.
    exceptions: Vec<(i64, i64)>,
}

impl Function {
    /// `factors · codes` for each pair, with its result.
    fn points(&self, [a, b]: [i64; 2]) -> impl Iterator<Item = (i64, i64)> {
        let heights =
            self.codes[0].iter().flat_map(move |x| self.codes[1].iter().map(move |y| a * x + b * y));
        heights.zip(self.results.iter().copied())
    }

    /// The plane near these `slopes` that has the fewest exceptions.
    fn fit(&self, slopes: [f64; 2]) -> Option<Plane> {
        // No height is further from a result than the slopes take it across all the codes.
        let reach = CODES as f64 * (slopes[0].abs() + slopes[1].abs() + 1.0);
        let bits = Some(31.0 - reach.log2()).filter(|&bits| bits >= 1.0)? as i64;
        let [a, b] = slopes.map(|slope| (slope * (bits as f64).exp2()).floor() as i64);
        let planes = [[a, b], [a + 1, b], [a, b + 1], [a + 1, b + 1]].into_iter().flat_map(|factors| {
            // Each result above the lower limit needs an offset of at least so much.
            let lifted = self.points(factors).filter(|&(_, result)| result > self.limits[0]);
            let mut offsets: Vec<i64> = lifted.map(|(height, result)| (result << bits) - height).collect();
            if let Some(first) = offsets.len().checked_sub(MOST_EXCEPTIONS + 1) {
                offsets.select_nth_unstable(first);
                offsets.drain(..first);
            }
            offsets.into_iter().filter_map(move |offset| self.plane(factors, offset, bits))
        });
        planes.min_by_key(|plane| plane.exceptions.len())
    }

    /// That plane, if few enough exceptions make it give every result.
    fn plane(&self, factors: [i64; 2], offset: i64, bits: i64) -> Option<Plane> {
        let points = || self.points(factors).map(|(height, result)| (height + offset, result));
        let is_missed =
            |&(height, result): &(i64, i64)| (height >> bits).clamp(self.limits[0], self.limits[1]) != result;
        let exceptions: Vec<_> = points().filter(is_missed).take(MOST_EXCEPTIONS + 1).collect();
        let is_sound = |(height, result): (i64, i64)| {
            i32::try_from(height).is_ok()
                && exceptions.iter().all(|&(at, given)| at != height || given == result)
        };
        let fits =
            exceptions.len() <= MOST_EXCEPTIONS && i32::try_from(offset).is_ok() && points().all(is_sound);
        fits.then_some(Plane { factors, offset, bits, exceptions })
    }
}

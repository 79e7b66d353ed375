//! `Pack` and `Unpack`: small codes as the digits of groups, and groups as a stream of bits.

use precast_graph::{Binary, Builder, Combine, Value, bail, ensure};
use precast_tensor::{DType, Size, Tensor};

use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] = &[one("Pack", 29, pack), one("Unpack", 29, unpack)];

/// A way to write a number: as `count` digits in a base, the least significant first.
#[derive(Clone, Copy)]
struct Digits {
    base: i64,
    count: usize,
}

impl Digits {
    fn bits(count: usize) -> Self {
        Self { base: 2, count }
    }

    /// How a node's groups are written as codes, and as bits.
    fn of(node: &Node) -> Result<(Self, Self)> {
        let (base, count) = match (node.count("bits")?, node.count("radix")?, node.count("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(count)) => (radix as i64, count),
            _ => bail!("it needs either `bits` from 1 to 8, or `radix` from 2 to 256 and `group_size`"),
        };
        let Some(groups) = base.checked_pow(count as u32) else { bail!("its groups do not fit in 63 bits") };
        Ok((Self { base, count }, Self::bits((groups - 1).ilog2() as usize + 1)))
    }

    fn weights(self, g: &mut Builder) -> Value {
        g.constant(Tensor::vector((0..self.count as u32).map(|place| self.base.pow(place)).collect()))
    }

    /// The digits of all numbers along the last axis, one after another.
    fn write(self, g: &mut Builder, numbers: Value) -> Result<Value> {
        let rank = g.rank(numbers);
        let (numbers, weights) = (g.unsqueeze(numbers, rank)?, self.weights(g));
        let shifted = g.divide(numbers, weights)?;
        let digits = g.binary(Binary::Rem, shifted, self.base)?;
        g.merge_axes(digits, rank - 1..rank + 1)
    }

    /// The first `count` numbers that the digits along the last axis spell. Missing digits are 0.
    fn read(self, g: &mut Builder, digits: Value, count: Size) -> Result<Value> {
        let (last, needed) = (g.rank(digits) - 1, &count * self.count);
        let digits = g.pad_axis(digits, last, 0, (&needed - g.axis_size(digits, last)?).greater(0), 0)?;
        let digits = g.stride_axis(digits, last, 0, 1, needed)?;
        let (digits, weights) =
            (g.reshape_axes(digits, last..last + 1, &[count, self.count.into()])?, self.weights(g));
        let terms = g.times(digits, weights)?;
        let numbers = g.reduce(Combine::Sum, terms, &[last + 1])?;
        g.squeeze(numbers, last + 1)
    }
}

/// Applies `function` to the node's input as `i64`, with the node's axis last.
fn along_axis(
    node: &Node,
    g: &mut Builder,
    dtype: DType,
    function: impl FnOnce(&mut Builder, Value, Size) -> Result<Value>,
) -> Result<Value> {
    let x = g.cast(node.input(0)?, DType::I64)?;
    let axis = node.axis(-1, g.rank(x))?;
    let (size, rows) = (g.axis_size(x, axis)?, g.move_axis(x, axis, g.rank(x) - 1)?);
    let y = function(g, rows, size)?;
    let y = g.move_axis(y, g.rank(y) - 1, axis)?;
    g.cast(y, dtype)
}

fn word(dtype: DType) -> Result<Digits> {
    ensure!(matches!(dtype, DType::U8 | DType::U32), "its words must be u8 or u32, and are {dtype}");
    Ok(Digits::bits(dtype.bits()))
}

fn pack(node: &Node, g: &mut Builder) -> Result<Value> {
    let ((codes, bits), dtype) = (Digits::of(node)?, node.dtype("output_type")?.unwrap_or(DType::U8));
    along_axis(node, g, dtype, |g, x, size| {
        let (count, word) = (size.ceil_div(codes.count), word(dtype)?);
        let groups = codes.read(g, x, count.clone())?;
        let stream = bits.write(g, groups)?;
        word.read(g, stream, (count * bits.count).ceil_div(word.count))
    })
}

fn unpack(node: &Node, g: &mut Builder) -> Result<Value> {
    let ((codes, bits), word) = (Digits::of(node)?, word(g.dtype(node.input(0)?))?);
    let count = g.extent_from(node.input(1)?)?;
    along_axis(node, g, DType::U8, |g, x, size| {
        let groups = count.ceil_div(codes.count);
        let message = "its count needs {left} words, and there are {right}";
        g.require_equal((&groups * bits.count).ceil_div(word.count), size, message)?;
        let stream = word.write(g, x)?;
        let groups = bits.read(g, stream, groups)?;
        let all = codes.write(g, groups)?;
        g.stride_axis(all, g.rank(all) - 1, 0, 1, count)
    })
}

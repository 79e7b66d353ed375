//! What the loops of a layer ask of the tile inside them, and the parts that tiles share.

use precast_graph::tensor_of;
use precast_kernel::{Array, Builder, TargetOp, Type, Value};
use precast_tensor::{DType, Size};

use super::layer::Layer;
use super::strip::{Patches, Strip};
use crate::codegen::Context;
use crate::codegen::summation::{Blocks, PRODUCT_BLOCK};

/// The instructions that multiply.
#[derive(Clone, Copy, PartialEq)]
pub enum Core {
    /// One product at a time, of any type.
    Scalar,
    /// Pairs of 16-bit numbers in a word.
    Dsp,
    /// Vectors of signed bytes.
    Helium,
}

impl Core {
    /// The best that the target has for the types of `layer`.
    pub fn of(context: &Context, layer: &Layer) -> Self {
        use DType::{I8, I16, I32, U8};
        match (layer.sums, layer.input.dtype, layer.weight_type()) {
            (I32, I8 | U8, I8) if context.machine.has(TargetOp::DotAcross) => Self::Helium,
            (I32, I8 | U8 | I16, I8 | I16) if context.machine.has(TargetOp::DotI16) => Self::Dsp,
            _ => Self::Scalar,
        }
    }
}

/// The sums that a tile keeps in registers.
#[derive(Clone, Copy)]
pub struct Shape {
    pub pixels: usize,
    pub channels: usize,
    /// How many channels one of its values holds.
    pub lanes: usize,
    /// How far apart its channels are. So many tiles interleave.
    pub spread: usize,
}

/// A way to sum products, together with the packing of its weights.
pub trait Tile {
    fn shape(&self) -> Shape;

    /// How its input is staged.
    fn strip(&self) -> &Strip<'_>;

    /// The biases and the weights of these channels, in the order in which they are read.
    fn pack(&self, channels: &[Option<usize>]) -> Vec<u8>;

    /// Loads what stays in registers for all channels.
    fn hold(&self, _: &mut Builder, _: &Patches) -> Vec<Value> {
        Vec::new()
    }

    /// For each of `pixels` patches, the sums of a group's tile of this `number`, bias and all.
    fn sums(
        &self,
        b: &mut Builder,
        input: (&Patches, &[Value]),
        pixels: usize,
        number: &Size,
        panel: &Panel,
    ) -> Vec<Vec<Value>>;
}

/// A place in the packed weights, which count in bytes.
pub struct Panel {
    pub array: Array,
    pub offset: Size,
}

impl Panel {
    /// The place so many bytes further on.
    pub fn at(&self, bytes: impl Into<Size>) -> Self {
        Self { array: self.array, offset: &self.offset + bytes.into() }
    }

    /// The value of type `ty` that is the `number`th from here, with lanes widened to `to`.
    pub fn load(&self, b: &mut Builder, ty: Type, number: impl Into<Size>, to: DType) -> Value {
        let packed = b.load(ty, self.array, number.into() * (ty.lanes * ty.dtype.bytes()) + &self.offset);
        b.convert(packed, to)
    }
}

/// Weights as elements of `dtype`.
pub fn weight_bytes(dtype: DType, weights: &[f64]) -> Vec<u8> {
    tensor_of(dtype, [weights.len()], weights).bytes().to_vec()
}

/// Integers wrapped to the width of `dtype`.
pub fn integer_bytes(dtype: DType, integers: impl IntoIterator<Item = i64>) -> Vec<u8> {
    integers.into_iter().flat_map(|integer| integer.to_le_bytes().into_iter().take(dtype.bytes())).collect()
}

/// Lets `step` add to `sums` so many times, with at most `most` steps to a round of a loop.
pub fn accumulate(
    b: &mut Builder,
    mut sums: Vec<Vec<Value>>,
    (steps, most): (usize, usize),
    mut step: impl FnMut(&mut Builder, &Size, &mut [Vec<Value>]),
) -> Vec<Vec<Value>> {
    let round = (most.div_ceil(2)..=most).rev().min_by_key(|round| steps % round).unwrap_or(1);
    let ahead = if steps <= most { steps } else { steps % round };
    (0..ahead).for_each(|number| step(b, &number.into(), &mut sums));
    if ahead == steps {
        return sums;
    }
    let variables: Vec<Vec<_>> =
        sums.iter().map(|row| row.iter().map(|&sum| b.variable(sum)).collect()).collect();
    let read = |b: &mut Builder| -> Vec<Vec<Value>> {
        variables.iter().map(|row| row.iter().map(|&variable| b.read(variable)).collect()).collect()
    };
    // Totals cost registers and flash, so most layers should fit in one block.
    Blocks::sum(b, variables.concat(), (&steps.into(), 4 * PRODUCT_BLOCK), |b, blocks| {
        blocks.repeat(b, steps / round, round, |b, counter| {
            let mut sums = read(b);
            (0..round).for_each(|number| step(b, &(&counter * round + ahead + number), &mut sums));
            variables
                .iter()
                .flatten()
                .zip(sums.concat())
                .for_each(|(&variable, sum)| b.assign(variable, sum));
        });
    });
    read(b)
}

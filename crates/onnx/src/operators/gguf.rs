//! The blocks of GGUF files, which hold their own scales.

use precast_graph::{Builder, Value, ensure, tensor_of};
use precast_tensor::{DType, Size};

use super::packed_weights::fields;
use super::quantisation::Grid;
use super::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub(super) const OPERATORS: &[Operator] =
    &[one("DequantizePacked", 29, dequantize_packed).note("Only the GGUF formats with blocks of 32.")];

/// What the 4-bit codes of two GGUF formats stand for.
const NON_LINEAR: [f64; 16] =
    [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];
const DOUBLED_FP4: [f64; 16] = [0., 1., 2., 3., 4., 6., 8., 12., 0., -1., -2., -3., -4., -6., -8., -12.];

/// The bytes of GGUF blocks, one block to a row, read from left to right.
struct Blocks {
    bytes: Value,
    read: usize,
}

impl Blocks {
    fn bytes(&mut self, g: &mut Builder, count: usize) -> Result<Value> {
        self.read += count;
        g.slice_axis(self.bytes, 1, self.read - count, count)
    }

    fn half(&mut self, g: &mut Builder) -> Result<Value> {
        let [low, high] = [(); 2].map(|()| self.bytes(g, 1).and_then(|byte| g.cast(byte, DType::U16)));
        let bits = g.mul_add(high?, 256, low?)?;
        let half = g.bitcast(bits, DType::F16)?;
        g.cast(half, DType::F32)
    }

    /// 32 codes of 4 bits, or of 5 with the top bits stored first. Low nibbles come before high ones.
    fn codes(&mut self, g: &mut Builder, bits: usize) -> Result<Value> {
        let tops = (bits == 5).then(|| self.bytes(g, 4).and_then(|bytes| fields(g, bytes, 1))).transpose()?;
        let nibbles = self.bytes(g, 16).and_then(|bytes| fields(g, bytes, 4))?;
        let nibbles = g.move_axis(nibbles, 2, 1)?;
        let mut codes = g.merge_axes(nibbles, 1..3)?;
        if let Some(tops) = tops {
            let tops = g.merge_axes(tops, 1..3)?;
            codes = g.mul_add(tops, 16, codes)?;
        }
        Ok(codes)
    }

    /// 32 codes less the middle one, times a scale, or if `shifted`, times a scale plus an offset.
    fn linear(&mut self, g: &mut Builder, bits: usize, shifted: bool) -> Result<Value> {
        let (scale, offset) = (self.half(g)?, shifted.then(|| self.half(g)).transpose()?);
        if bits == 8 {
            // Here the second number is the block's sum, which only dot products use.
            let codes = self.bytes(g, 32).and_then(|bytes| g.bitcast(bytes, DType::I8))?;
            return Grid { scale, zero: None }.dequantise(g, codes);
        }
        let zero = g.scalar(DType::U8, if shifted { 0 } else { 1 << (bits - 1) })?;
        let codes = self.codes(g, bits)?;
        let y = Grid { scale, zero: Some(zero) }.dequantise(g, codes)?;
        offset.map_or(Ok(y), |offset| g.plus(y, offset))
    }

    fn looked_up(&mut self, g: &mut Builder, scale: Value, table: &[f64; 16]) -> Result<Value> {
        let (table, codes) = (g.constant(tensor_of(DType::F32, [16], table)), self.codes(g, 4)?);
        let steps = g.take(table, 0, codes)?;
        g.times(steps, scale)
    }
}

fn dequantize_packed(node: &Node, g: &mut Builder) -> Result<Value> {
    type Decoder = fn(&mut Blocks, &mut Builder) -> Result<Value>;
    const FORMATS: &[(&str, (usize, Decoder))] = &[
        ("gguf:q4_0", (18, |blocks, g| blocks.linear(g, 4, false))),
        ("gguf:q4_1", (20, |blocks, g| blocks.linear(g, 4, true))),
        ("gguf:q5_0", (22, |blocks, g| blocks.linear(g, 5, false))),
        ("gguf:q5_1", (24, |blocks, g| blocks.linear(g, 5, true))),
        ("gguf:q8_0", (34, |blocks, g| blocks.linear(g, 8, false))),
        ("gguf:q8_1", (36, |blocks, g| blocks.linear(g, 8, true))),
        (
            "gguf:iq4_nl",
            (18, |blocks, g| blocks.half(g).and_then(|scale| blocks.looked_up(g, scale, &NON_LINEAR))),
        ),
        (
            "gguf:mxfp4",
            (17, |blocks, g| {
                let powers: Vec<_> = (-128..128).map(|exponent| 2f64.powi(exponent)).collect();
                let (powers, exponents) =
                    (g.constant(tensor_of(DType::F32, [256], &powers)), blocks.bytes(g, 1)?);
                let scale = g.take(powers, 0, exponents)?;
                blocks.looked_up(g, scale, &DOUBLED_FP4)
            }),
        ),
    ];
    node.required("format", |node, name| Ok(node.string(name)?.filter(|format| !format.is_empty())))?;
    let ((width, decode), x) = (node.choice("format", FORMATS)?, node.input(0)?);
    ensure!(g.dtype(x) == DType::U8, "{} does not hold packed blocks", g.ty(x));
    let bytes = g.reshape(x, &[g.ty(x).elements().floor_div(width), width.into()])?;
    let y = decode(&mut Blocks { bytes, read: 0 }, g)?;
    let shape: Vec<_> = node.required("shape", Node::ints)?.into_iter().map(Size::from).collect();
    let y = g.reshape(y, &shape)?;
    g.cast(y, node.dtype("output_dtype")?.unwrap_or(DType::F32))
}

//! Weights of a few bits each, packed into bytes and scaled in blocks.

use precast_graph::{Binary, Builder, Value, bail, ensure, tensor_of};
use precast_tensor::{DType, Size, Tensor};

use super::quantisation::{Grid, per_block};
use super::{MICROSOFT, Operator, one};
use crate::error::Result;
use crate::node::{Node, axis};
use crate::tensors::invalid;

pub(super) const OPERATORS: &[Operator] = &[
    one("DequantizePacked", 29, dequantize_packed).note("Only the GGUF formats with blocks of 32."),
    one("GatherBlockQuantized", 1, gather_block_quantized).domain(MICROSOFT).exact(),
    one("MatMulNBits", 1, matmul_n_bits)
        .domain(MICROSOFT)
        .note("The product is in `f32` at every `accuracy_level`. `weight_prepacked` is not supported."),
];

fn code_type(node: &Node) -> Result<DType> {
    match node.int("bits", 4)? {
        2 => Ok(DType::U2),
        4 => Ok(DType::U4),
        8 => Ok(DType::U8),
        bits => bail!("its attribute \"bits\" is {bits}, and must be 2, 4 or 8"),
    }
}

/// The fields of `bits` bits in each byte, lowest first, along a new last axis.
fn fields(g: &mut Builder, bytes: Value, bits: usize) -> Result<Value> {
    let shifts = g.constant(Tensor::vector((0..8u8).step_by(bits).collect()));
    let bytes = g.unsqueeze(bytes, g.rank(bytes))?;
    let shifted = g.binary(Binary::Shr, bytes, shifts)?;
    g.and(shifted, (1 << bits) - 1)
}

/// The codes that are packed along the last axis of `bytes`. Those of a constant are a constant.
fn unpacked(g: &mut Builder, bytes: Value, dtype: DType) -> Result<Value> {
    ensure!(g.dtype(bytes) == DType::U8, "{} does not hold packed codes", g.ty(bytes));
    let last = axis(-1, g.rank(bytes))?;
    if let Some(tensor) = g.known(bytes) {
        let mut shape = tensor.shape().to_vec();
        shape[last] *= 8 / dtype.bits();
        let codes = Tensor::from_packed(dtype, shape, tensor.bytes().clone());
        return Ok(g.constant(codes.ok_or_else(|| invalid("its codes are too many to unpack"))?));
    }
    let codes = fields(g, bytes, dtype.bits())?;
    let codes = g.merge_axes(codes, last..last + 2)?;
    g.cast(codes, dtype)
}

/// The zero point of each of `scales`, where they are packed along the last axis or left out.
fn packed_zeros(g: &mut Builder, packed: Option<Value>, scales: Value, dtype: DType) -> Result<Value> {
    let Some(packed) = packed else { return g.scalar(dtype, 1 << (dtype.bits() - 1)) };
    let (mut shape, last) = (g.shape(scales), axis(-1, g.rank(scales))?);
    let count = shape[last].clone();
    shape[last] = count.ceil_div(8 / dtype.bits());
    let packed = g.reshape(packed, &shape)?;
    let zeros = unpacked(g, packed, dtype)?;
    g.slice_axis(zeros, last, 0, count)
}

fn matmul_n_bits(node: &Node, g: &mut Builder) -> Result<Value> {
    node.refuse_flags(&["weight_prepacked"])?;
    let [depth, columns, block] = ["K", "N", "block_size"].map(|name| node.required(name, Node::count));
    let (depth, block, dtype) = (depth?, block?, code_type(node)?);
    let shape: [Size; 3] = [columns?.into(), depth.div_ceil(block).into(), block.into()];
    let (codes, scale) = (unpacked(g, node.input(1)?, dtype)?, g.reshape(node.input(2)?, &shape[..2])?);
    let zero = match node.optional(3) {
        Some(zero) if g.dtype(zero).is_float() => g.reshape(zero, &shape[..2])?,
        packed => packed_zeros(g, packed, scale, dtype)?,
    };
    let spread = |g: &mut Builder, parameter| match node.optional(4) {
        _ if g.rank(parameter) == 0 => Ok(parameter),
        Some(blocks) => {
            let blocks =
                g.pad_axis(blocks, 0, 0, (&shape[1] * block - g.axis_size(blocks, 0)?).greater(0), 0)?;
            let blocks = g.reshape(blocks, &shape[1..])?;
            g.take(parameter, 1, blocks)
        }
        None => g.unsqueeze(parameter, 2),
    };
    let grid = Grid { scale: spread(g, scale)?, zero: Some(spread(g, zero)?) };
    let codes = g.reshape(codes, &shape)?;
    let codes = g.cast(codes, g.dtype(zero))?;
    let weights = grid.dequantise(g, codes)?;
    let weights = g.merge_axes(weights, 1..3)?;
    let weights = g.slice_axis(weights, 1, 0, depth)?;
    let weights = g.transpose(weights, &[1, 0])?;
    let y = g.matmul(node.input(0)?, weights)?;
    node.optional(5).map_or(Ok(y), |bias| g.plus(y, bias))
}

fn gather_block_quantized(node: &Node, g: &mut Builder) -> Result<Value> {
    let (mut codes, scale, mut zero) = (node.input(0)?, node.input(2)?, node.optional(3));
    if g.dtype(codes) == DType::U8 {
        codes = unpacked(g, codes, code_type(node)?)?;
        zero = Some(packed_zeros(g, zero, scale, code_type(node)?)?);
    }
    let (shape, rank) = (g.shape(codes), g.rank(codes));
    let (gathered, blocked) =
        (axis(node.int("gather_axis", 0)?, rank)?, axis(node.int("quantize_axis", 1)?, rank)?);
    let block = match node.int("block_size", 128)? {
        0 => g.fixed_size(&shape[blocked].greater(1), "the size of a block")? as usize,
        _ => node.count("block_size")?.unwrap_or(128),
    };

    // An index that is out of range gives zeros.
    let (given, size) = (g.cast(node.input(1)?, DType::I64)?, &shape[gathered]);
    let indices = g.clamp(given, -size, size - 1)?;
    let is_inside = g.equal(given, indices)?;
    let end = g.rank(is_inside);
    let is_inside = g.reshape_axes(is_inside, end..end, &vec![1.into(); rank - gathered - 1])?;

    let pick = |g: &mut Builder, parameter| {
        if g.rank(parameter) == 0 {
            return Ok(parameter);
        }
        let mut blocks = shape.clone();
        blocks[blocked] = shape[blocked].ceil_div(block);
        let parameter = g.broadcast(parameter, &blocks)?;
        let parameter = per_block(g, parameter, &shape, blocked, block)?;
        g.take(parameter, gathered, indices)
    };
    let grid = Grid { scale: pick(g, scale)?, zero: zero.map(|zero| pick(g, zero)).transpose()? };
    let codes = g.take(codes, gathered, indices)?;
    let y = grid.dequantise(g, codes)?;
    let y = g.select(is_inside, y, 0)?;
    g.cast(y, g.dtype(scale))
}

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

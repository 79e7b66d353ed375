//! Weights of a few bits each, packed into bytes and scaled in blocks.

use precast_graph::{Accuracy, Binary, Builder, Value, bail, ensure, tensor_of};
use precast_tensor::{DType, Size, Tensor};

use super::linear::transposed_if;
use super::quantisation::{Grid, per_block};
use super::{MICROSOFT, Operator, one};
use crate::error::{Result, invalid};
use crate::node::{Node, axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("GatherBlockQuantized", 1, gather_block_quantized).domain(MICROSOFT).exact(),
    one("MatMulBnb4", 1, matmul_bnb4).domain(MICROSOFT),
    one("MatMulNBits", 1, matmul_n_bits)
        .domain(MICROSOFT)
        .note("At `accuracy_level` 4, a CPU quantises the activations to int8. At other levels they stay `f32`. `weight_prepacked` is not supported."),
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
pub(super) fn fields(g: &mut Builder, bytes: Value, bits: usize) -> Result<Value> {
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
        let codes = Tensor::unpacked(dtype, shape, tensor);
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
            let blocks = g.natural_indices(blocks)?;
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
    let accuracy = if node.int("accuracy_level", 0)? == 4 { Accuracy::Bytes } else { Accuracy::Full };
    let y = g.matmul_with(node.input(0)?, weights, DType::F32, accuracy)?;
    node.optional(5).map_or(Ok(y), |bias| g.plus(y, bias))
}

/// What bitsandbytes' two kinds of 4-bit code stand for: a small float in twelfths, and quantiles
/// of a normal distribution.
const FP4_TWELFTHS: [f64; 16] =
    [0., 0.0625, 8., 12., 4., 6., 2., 3., -0., -0.0625, -8., -12., -4., -6., -2., -3.];
const NF4: [f64; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

fn matmul_bnb4(node: &Node, g: &mut Builder) -> Result<Value> {
    let (x, block) = (node.input(0)?, node.required("block_size", Node::count)?);
    let (columns, depth) = (node.required("N", Node::count)?, node.required("K", Node::count)?);
    let shape = [columns, depth].map(Size::from);
    let table = match node.required("quant_type", Node::optional_int)? {
        0 => FP4_TWELFTHS.map(|twelfths| twelfths / 12.0),
        1 => NF4,
        other => bail!("there is no `quant_type` {other}"),
    };
    let (table, bytes) = (g.constant(tensor_of(g.dtype(x), [16], &table)), g.along(node.input(1)?, 0, 1)?);
    let (count, is_transposed) = (&shape[0] * &shape[1], node.flag("transB", true)?);
    // Blocks run on from one row into the next, so only their common part with a row is sure to have one scale.
    let runs =
        (3..usize::BITS).map(|power| 1 << power).take_while(|run| block % run == 0 && depth % run == 0);
    let is_whole = |bytes: &Tensor| bytes.dtype() == DType::U8 && count.is(2 * bytes.len() as i64);
    let weights = match (runs.last(), g.known(bytes).filter(is_whole)) {
        // In this form kernels find the codes, and look them up as they multiply.
        (Some(run), Some(bytes)) if is_transposed => {
            let codes = g.constant(high_halves_first(bytes, vec![columns, depth / run, run]));
            let codes = g.cast(codes, DType::I32)?;
            let message = "there are {left} scales where the blocks need {right}";
            let scales = g.respell(node.input(2)?, &[count.ceil_div(block)], message)?;
            let blocks = (0..columns * depth / run).map(|n| (n / (block / run)) as i64);
            let blocks = (run != block).then(|| g.constant(Tensor::vector(blocks.collect())));
            let scales = blocks.map_or(Ok(scales), |blocks| g.take(scales, 0, blocks))?;
            let scales = g.reshape(scales, &[columns, depth / run, 1].map(Size::from))?;
            let levels = g.take(table, 0, codes)?;
            g.times(levels, scales)?
        }
        _ => {
            let pairs = fields(g, bytes, 4)?;
            let pairs = g.reverse(pairs, 1)?;
            let codes = g.along(pairs, 0, 1)?;
            let codes = g.slice_axis(codes, 0, 0, &count)?;
            let (levels, scales) =
                (g.take(table, 0, codes)?, per_block(g, node.input(2)?, &[count], 0, block)?);
            g.times(levels, scales)?
        }
    };
    let weights = g.reshape(weights, &shape)?;
    let weights = transposed_if(g, weights, is_transposed)?;
    g.matmul(x, weights)
}

/// The 4-bit codes in `bytes`, of each of which the high half comes first.
fn high_halves_first(bytes: Tensor, shape: Vec<usize>) -> Tensor {
    Tensor::derived("high halves first", (DType::U4, shape.clone()), vec![bytes], move |bytes| {
        let swapped = bytes[0].bytes().iter().map(|byte| byte.rotate_left(4)).collect();
        Tensor::from_packed(DType::U4, shape.clone(), swapped).expect("there is a byte for each two codes")
    })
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

    let spread = |g: &mut Builder, parameter| {
        if g.rank(parameter) == 0 {
            return Ok(parameter);
        }
        let mut blocks = shape.clone();
        blocks[blocked] = shape[blocked].ceil_div(block);
        let parameter = g.broadcast(parameter, &blocks)?;
        per_block(g, parameter, &shape, blocked, block)
    };
    let grid = Grid { scale: spread(g, scale)?, zero: zero.map(|zero| spread(g, zero)).transpose()? };
    let table = grid.dequantise(g, codes)?;
    let y = g.take(table, gathered, indices)?;
    let y = g.select(is_inside, y, 0)?;
    g.cast(y, g.dtype(scale))
}

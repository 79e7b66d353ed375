//! Networks on a batch of images, which know the receptive field of each pixel of their output.

use precast_graph::{Combine, Error, Map, Unary, Value, Window};
use precast_tensor::DType::{self, F32, I8, U8};
use precast_tensor::Size;

use super::trial::Kind;
use super::values::Values;
use crate::attention::softmax;
use crate::shape;
use crate::suite::Case;

type Drawn = Result<Value, Error>;

/// Along both axes, position `p` is computed from those between `stride * p - before` and `stride * p + after`.
#[derive(Clone, Copy)]
pub struct Field {
    stride: i64,
    before: i64,
    after: i64,
}

impl Field {
    pub fn holds(self, position: usize, source: usize) -> bool {
        (-self.before..=self.after).contains(&(source as i64 - self.stride * position as i64))
    }
}

/// What a network is like.
pub struct Network {
    /// Whether a layer may read its whole image, so that `field` does not hold.
    is_global: bool,
    /// Whether it starts with a convolution of enough channels and pixels for Winograd's method.
    is_large: bool,
    /// Whether its input and its output have their channels first, as ONNX's do.
    pub has_channels_first: bool,
    /// Whether the batch is symbolic, so that a run may have any other.
    pub takes_any_batch: bool,
    pub field: Field,
    /// The type of codes, if it is quantised.
    codes: Option<DType>,
}

fn pick<T: Copy>(c: &mut Case, items: &[T]) -> T {
    items[c.rng.usize(..items.len())]
}

fn channels(c: &Case, x: Value) -> usize {
    c.b.shape(x)[3].fixed().unwrap() as usize
}

impl Network {
    pub fn new(rng: &mut fastrand::Rng, kind: Kind) -> Self {
        let (is_global, is_large) = (kind == Kind::Batch, kind == Kind::Winograd || rng.u8(..8) == 0);
        let codes = [None, None, Some(U8), Some(I8)][rng.usize(..4)].filter(|_| kind != Kind::Winograd);
        let field = Field { stride: 1, before: 0, after: 0 };
        Self {
            is_global,
            is_large,
            has_channels_first: rng.bool(),
            takes_any_batch: rng.bool(),
            field,
            codes,
        }
    }

    pub fn draw(&mut self, c: &mut Case, batch: usize) -> Result<Vec<Value>, Error> {
        let is_large = self.is_large;
        let (sides, depth) =
            if is_large { (9..19, pick(c, &[16, 17])) } else { (3..12, pick(c, &[1, 3, 4, 8])) };
        let batch = if self.takes_any_batch { c.symbol(&[batch]) } else { batch.into() };
        let (height, width) = (c.rng.usize(sides.clone()), c.rng.usize(sides));
        let height = if c.rng.u8(..4) == 0 { c.symbol(&[height]) } else { height.into() };
        let mut sizes = shape![batch, height, width, depth];
        sizes[1..].rotate_right(self.has_channels_first.into());
        let (values, axis) = (Values::any(&mut c.rng), if self.has_channels_first { 1 } else { 3 });
        let mut x = values.input(c, self.codes.filter(|_| depth != 3).unwrap_or(F32), &sizes);
        x = c.b.move_axis(x, axis, 3)?;
        x = self.on_grid(c, x)?;
        if is_large {
            x = self.conv(c, x, [1, 3, depth, 16], Window { stride: 1, dilation: 1 })?;
        }
        for _ in usize::from(is_large)..c.rng.usize(1..3) {
            x = self.on_grid(c, x).and_then(|x| self.layer(c, x))?;
        }
        x = self.on_grid(c, x)?;
        Ok(vec![c.b.move_axis(x, 3, axis)?])
    }

    /// In a quantised network, what the codes of `x` stand for.
    fn on_grid(&self, c: &mut Case, x: Value) -> Drawn {
        let Some(dtype) = self.codes.filter(|_| c.b.node(x).op != precast_graph::Op::Map(Map::Dequantise))
        else {
            return Ok(x);
        };
        let (scale, zero) = (Values::Scales.constant(c, F32, &[]), c.weights(dtype, &[]));
        let codes = if c.b.dtype(x) == dtype { x } else { c.b.map(Map::Quantise, &[x, scale, zero], dtype)? };
        c.b.map(Map::Dequantise, &[codes, scale, zero], F32)
    }

    fn weights(&self, c: &mut Case, shape: &[usize]) -> Drawn {
        if self.codes.is_none() {
            let values = if c.rng.u8(..4) == 0 { Values::any(&mut c.rng) } else { Values::Small };
            return Ok(values.constant(c, F32, shape));
        }
        let (dtype, grid) = (pick(c, &[I8, I8, U8]), &shape[shape.len() - c.rng.usize(..2)..]);
        let zero = if dtype == I8 { c.b.scalar(I8, 0)? } else { c.weights(U8, grid) };
        let operands = [c.weights(dtype, shape), Values::Scales.constant(c, F32, grid), zero];
        c.b.map(Map::Dequantise, &operands, F32)
    }

    /// `x` with the margin that gives a window of so many taps a position for each stride.
    fn padded(&mut self, c: &mut Case, x: Value, taps: usize, window: Window, fill: f64) -> Drawn {
        let (span, field) = ((taps - 1) * window.dilation, &mut self.field);
        let (before, after) = (span / 2, span.div_ceil(2));
        field.before += field.stride * before as i64;
        field.after += field.stride * after as i64;
        field.stride *= window.stride as i64;
        let amounts =
            [0, 1, 1, 0].map(|is_padded| (Size::from(is_padded * before), Size::from(is_padded * after)));
        c.b.pad(x, &amounts, fill)
    }

    fn conv(
        &mut self,
        c: &mut Case,
        x: Value,
        [groups, taps, inputs, outputs]: [usize; 4],
        window: Window,
    ) -> Drawn {
        let (padded, weights) =
            (self.padded(c, x, taps, window, 0.0)?, self.weights(c, &[groups, taps, taps, inputs, outputs])?);
        let y = c.b.conv(padded, weights, &[window; 2], F32)?;
        self.finished(c, y)
    }

    /// Perhaps a bias, and perhaps an activation.
    fn finished(&self, c: &mut Case, mut y: Value) -> Drawn {
        if c.rng.bool() {
            let bias = Values::any(&mut c.rng).constant(c, F32, &[channels(c, y)]);
            y = c.b.plus(y, bias)?;
        }
        match c.rng.u8(..9) {
            0 | 1 => c.b.max(y, 0.0),
            2 => c.b.clamp(y, 0.0, 6.0),
            3 => c.b.unary(Unary::Sigmoid, y).and_then(|gate| c.b.times(y, gate)),
            4 => c.b.gelu(y, c.rng.bool()),
            _ => Ok(y),
        }
    }

    fn layer(&mut self, c: &mut Case, x: Value) -> Drawn {
        let (depth, taps, outputs) = (channels(c, x), pick(c, &[1, 2, 3, 3]), pick(c, &[1, 3, 8, 17]));
        let window = Window { stride: pick(c, &[1, 1, 2]), dilation: pick(c, &[1, 1, 1, 2]) };
        match c.rng.u8(..if self.is_global { 12 } else { 9 }) {
            0 | 1 => {
                let groups = if depth % 2 == 0 { pick(c, &[1, 1, 2]) } else { 1 };
                self.conv(c, x, [groups, taps, depth / groups, outputs], window)
            }
            2 => self.conv(c, x, [depth, taps, 1, 1], window),
            3 => {
                let branch = self.conv(c, x, [depth, 3, 1, 1], Window { stride: 1, ..window })?;
                let branch = self.on_grid(c, branch)?;
                if c.rng.bool() { c.b.plus(x, branch) } else { c.b.concat(&[x, branch], 3) }
            }
            4 | 5 => {
                let (is_mean, lowest) = (c.rng.bool(), f64::NEG_INFINITY);
                let padded = self.padded(c, x, taps, window, if is_mean { 0.0 } else { lowest })?;
                let rows = c.b.windows(padded, 1, taps, window)?;
                let pools = c.b.windows(rows, 2, taps, window)?;
                let pooled =
                    if is_mean { c.b.mean(pools, &[4, 5]) } else { c.b.reduce(Combine::Max, pools, &[4, 5]) };
                c.b.reshape_axes(pooled?, 4..6, &[])
            }
            6 => {
                let weights = self.weights(c, &[depth, outputs])?;
                let y = c.b.matmul(x, weights)?;
                self.finished(c, y)
            }
            7 => softmax(&mut c.b, x),
            8 => normalised(c, x, &[3]),
            9 => normalised(c, x, &[1, 2]),
            10 => {
                let means = c.b.mean(x, &[1, 2])?;
                let gate = c.b.unary(Unary::Tanh, means)?;
                c.b.times(x, gate)
            }
            _ => {
                let keys = c.b.transpose(x, &[0, 1, 3, 2])?;
                let scores = c.b.matmul(x, keys)?;
                let scores = c.b.divide(scores, (depth as f64).sqrt())?;
                let weights = softmax(&mut c.b, scores)?;
                c.b.matmul(weights, x)
            }
        }
    }
}

fn normalised(c: &mut Case, x: Value, axes: &[usize]) -> Drawn {
    let mean = c.b.mean(x, axes)?;
    let centred = c.b.minus(x, mean)?;
    let squares = c.b.times(centred, centred)?;
    let variance = c.b.mean(squares, axes)?;
    let variance = c.b.plus(variance, 1e-5)?;
    let deviation = c.b.unary(Unary::Sqrt, variance)?;
    c.b.divide(centred, deviation)
}

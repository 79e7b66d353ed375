use precast_graph::{Error, Map, Op, Rounding, Value, Window, tensor_of};
use precast_tensor::DType::{self, F32, I8, I16, I32, U8};
use precast_tensor::Size;

use crate::shape;
use crate::suite::{Case, Suite};

const TARGETS: &[&str] = &["c99", "cortex-m4", "cortex-m55"];

/// A convolution as TFLite's importer writes it, or a matrix product where it has no windows.
#[derive(Clone, Debug, Default)]
struct Layer {
    groups: usize,
    inputs: usize,
    outputs: usize,
    /// For each axis: taps, stride, dilation and padding.
    windows: Vec<[usize; 4]>,
    /// The range of its weights.
    weights: (i32, i32),
    /// All but one in so many filters are zero.
    sparsity: usize,
    is_rectified: bool,
    has_one_scale: bool,
}

impl Layer {
    fn dense(inputs: usize, outputs: usize, windows: &[[usize; 4]]) -> Self {
        let windows = windows.to_vec();
        Self { groups: 1, inputs, outputs, windows, weights: (-127, 127), sparsity: 1, ..Self::default() }
    }

    fn depthwise(channels: usize, windows: &[[usize; 4]]) -> Self {
        Self { groups: channels, ..Self::dense(1, 1, windows) }
    }

    fn apply(&self, c: &mut Case, codes: Value) -> Result<Value, Error> {
        let (dtype, channels) = (c.b.dtype(codes), self.groups * self.outputs);
        let taps = self.windows.iter().map(|window| window[0]);
        let shape: Vec<_> =
            [self.groups].into_iter().chain(taps).chain([self.inputs, self.outputs]).collect();
        let weight = |n: usize| match n % self.outputs % self.sparsity {
            0 => c.rng.i32(self.weights.0..=self.weights.1).into(),
            _ => 0.0,
        };
        let weights: Vec<f64> = (0..shape.iter().product()).map(weight).collect();
        let depth = weights.len() / channels;
        let weights = c.b.constant(tensor_of(I32, shape, &weights));
        let x = centred(c, codes)?;
        let sums = if self.windows.is_empty() {
            let weights = c.b.squeeze(weights, 0)?;
            c.b.matmul(x, weights)?
        } else {
            let padding = [0].into_iter().chain(self.windows.iter().map(|window| window[3])).chain([0]);
            let amounts: Vec<(Size, Size)> =
                padding.map(|all| ((all / 2).into(), all.div_ceil(2).into())).collect();
            let windows: Vec<_> =
                self.windows.iter().map(|&[_, stride, dilation, _]| Window { stride, dilation }).collect();
            let x = c.b.pad(x, &amounts, 0)?;
            c.b.conv(x, weights, &windows, I32)?
        };
        let mut draw = |count: usize, least: i32, most: i32| {
            let numbers: Vec<f64> = (0..count).map(|_| c.rng.i32(least..=most).into()).collect();
            c.b.constant(tensor_of(I32, [count], &numbers))
        };
        // Most codes then lie inside their range, and small shifts make ties common.
        let (scales, shift) = (if self.has_one_scale { 1 } else { channels }, -5 - depth.ilog2() as i32 / 2);
        let (bias, multipliers, shifts) =
            (draw(channels, -3000, 1500), draw(scales, 1 << 30, i32::MAX), draw(scales, shift - 3, shift));
        let sums = c.b.plus(sums, bias)?;
        let steps = c.b.map(Map::Requantise(Rounding::Twice), &[sums, multipliers, shifts], I32)?;
        encoded(c, steps, dtype, self.is_rectified)
    }
}

fn zero_point(dtype: DType) -> i32 {
    match dtype {
        I8 => -7,
        U8 => 131,
        _ => 0,
    }
}

fn centred(c: &mut Case, codes: Value) -> Result<Value, Error> {
    let wide = c.b.cast(codes, I32)?;
    c.b.minus(wide, zero_point(c.b.dtype(codes)))
}

fn encoded(c: &mut Case, steps: Value, dtype: DType, is_rectified: bool) -> Result<Value, Error> {
    let ((least, most), zero) = (dtype.integer_range().unwrap(), zero_point(dtype));
    let codes = c.b.plus(steps, zero)?;
    let held = c.b.clamp(codes, if is_rectified { zero } else { least as i32 }, most as i32)?;
    c.b.cast(held, dtype)
}

fn drawn(rng: &mut fastrand::Rng) -> Layer {
    let mut pick = |choices: &[usize]| choices[rng.usize(..choices.len())];
    let axes = pick(&[0, 1, 2, 2, 2, 2, 3]);
    let mut window = |_| {
        let taps = pick(&[1, 2, 3, 3, 5][..if axes == 3 { 2 } else { 5 }]);
        [taps, pick(&[1, 1, 2, 3]), pick(&[1, 1, 1, 2]), pick(&[0, taps - 1, taps - 1, 3])]
    };
    let windows: Vec<_> = (0..axes).map(&mut window).collect();
    let channels = [1, 3, 4, 7, 8, 16, 20, 48];
    let layer = match pick(if axes == 0 { &[0] } else { &[0, 0, 1, 1, 2] }) {
        0 => Layer::dense(pick(&channels), pick(&[1, 2, 5, 8, 11]), &windows),
        1 => Layer { outputs: pick(&[1, 1, 1, 3]), ..Layer::depthwise(pick(&channels), &windows) },
        _ => Layer { groups: 3, ..Layer::dense(pick(&[2, 4]), pick(&[1, 3, 4]), &windows) },
    };
    let weights = [(-127, 127), (-128, -120), (-200, 55)][pick(&[0, 0, 0, 1, 2])];
    Layer { weights, is_rectified: rng.bool(), has_one_scale: rng.bool(), ..layer }
}

#[test]
fn layers_of_many_shapes_are_exact() {
    let (mut suite, mut rng) = (Suite::default(), fastrand::Rng::with_seed(5));
    let mut cases = vec![
        // A row of several blocks, and patches that are too long to stage.
        (Layer::dense(48, 3, &[[3, 1, 1, 2]; 2]), I8, vec![1, 2, 65]),
        (Layer::depthwise(16, &[[3, 2, 1, 1]; 2]), I8, vec![1, 3, 101]),
        (Layer::dense(2064, 5, &[]), I8, vec![1]),
        (Layer::dense(1030, 2, &[]), I16, vec![1]),
    ];
    for _ in 0..28 {
        let layer = drawn(&mut rng);
        let batch = rng.usize(1..3);
        let sizes = layer.windows.iter().map(|[taps, _, dilation, _]| taps * dilation + rng.usize(..6));
        let sizes = [batch].into_iter().chain(sizes).collect();
        cases.push((layer, [I8, I8, I8, U8, I16][rng.usize(..5)], sizes));
    }
    for (layer, dtype, sizes) in cases {
        suite.add(format!("{layer:?} on {dtype}{sizes:?}"), |c| {
            let shape: Vec<Size> =
                sizes.iter().chain([&(layer.groups * layer.inputs)]).map(|&n| n.into()).collect();
            let codes = c.input(dtype, &shape);
            Ok(vec![layer.apply(c, codes)?])
        });
    }
    for compiled in suite.compiled(&TARGETS[0].parse().unwrap()) {
        let names = compiled.program.entry_points;
        assert!(names == ["dense_0"] || names == ["depthwise_0"], "{names:?}");
    }
    suite.check(TARGETS);
}

#[test]
fn a_residual_block_stores_only_bytes() {
    let mut suite = Suite::default();
    for (channels, is_raised) in [(8, false), (6, false), (8, true)] {
        suite.add(format!("{channels} channels"), |c| {
            let (x, layer) = (
                c.input(I8, &shape![1, 4, 5, channels]),
                Layer::dense(channels, channels, &[[3, 1, 1, 2]; 2]),
            );
            let y = layer.apply(c, x)?;
            let y = layer.apply(c, y)?;
            let mut scaled = |codes: Value, multiplier: i32, shift: i32| {
                let steps = centred(c, codes)?;
                let operands = [c.b.times(steps, 3)?, c.b.scalar(I32, multiplier)?, c.b.scalar(I32, shift)?];
                c.b.map(Map::Requantise(Rounding::Twice), &operands, I32)
            };
            // A shift to the left has no vector form.
            let terms = [scaled(x, 1 << 30, -1)?, scaled(y, 1_300_000_000, is_raised.into())?];
            let sum = c.b.plus(terms[0], terms[1])?;
            Ok(vec![encoded(c, sum, I8, false)?])
        });
    }
    for compiled in suite.compiled(&TARGETS[2].parse().unwrap()) {
        assert_eq!(compiled.program.steps.len(), 2);
        let buffers = compiled
            .program
            .buffers
            .iter()
            .filter(|buffer| buffer.kind == precast_artifact::BufferKind::Temporary);
        assert!(buffers.map(|buffer| buffer.bytes.fixed().unwrap()).sum::<i64>() <= 4 * 5 * 8 + 4);
    }
    suite.check(TARGETS);
}

#[test]
fn constant_channels_are_not_computed() {
    let mut suite = Suite::default();
    suite.add("a sparse block", |c| {
        let layers = [
            Layer { sparsity: 5, is_rectified: true, ..Layer::dense(4, 40, &[[1, 1, 1, 0]; 2]) },
            Layer::depthwise(40, &[[3, 1, 1, 2]; 2]),
            Layer::dense(40, 6, &[[1, 1, 1, 0]; 2]),
        ];
        let x = c.input(I8, &shape![1, 4, 4, 4]);
        Ok(vec![layers.iter().try_fold(x, |x, layer| layer.apply(c, x))?])
    });
    let graph = suite.compiled(&TARGETS[0].parse().unwrap()).remove(0).model.graph;
    let layers = graph.nodes.iter().filter(|node| matches!(node.op, Op::Conv(_)));
    let widths: Vec<_> = layers.map(|node| node.ty.shape[3].fixed().unwrap()).collect();
    // Those whose bias is positive differ at the padded edge, and so stay.
    assert!(matches!(widths[..], [16, 16, 6] | [24, 24, 6]), "{widths:?}");
    suite.check(TARGETS);
}

#[test]
fn dequantised_layers_need_no_floats() {
    let mut suite = Suite::default();
    suite.steps = 1.0;
    for dtype in [I8, U8] {
        suite.add(dtype.name(), |c| {
            let grid = |c: &mut Case, map: Map, x: Value, scale: f64| {
                let operands = [x, c.b.scalar(F32, scale)?, c.b.scalar(dtype, zero_point(dtype))?];
                c.b.map(map, &operands, if map == Map::Quantise { dtype } else { F32 })
            };
            let [x, other] = [0, 1].map(|_| c.input(dtype, &shape![1, 5, 7, 12]));
            let (x, other) = (grid(c, Map::Dequantise, x, 0.02)?, grid(c, Map::Dequantise, other, 0.013)?);
            let scales = tensor_of(F32, [6], &[0.002, 0.003, 0.001, 0.004, 0.0025, 0.0015]);
            let weights = [c.weights(I8, &[1, 3, 3, 12, 6]), c.b.constant(scales), c.b.scalar(I8, 0)?];
            let (weights, bias) = (c.b.map(Map::Dequantise, &weights, F32)?, c.weights(F32, &[6]));
            let padded = c.b.pad(x, &[0, 1, 1, 0].map(|n| (n.into(), n.into())), 0.0)?;
            let y = c.b.conv(padded, weights, &[Window { stride: 1, dilation: 1 }; 2], F32)?;
            let y = c.b.plus(y, bias)?;
            let (y, sum) = (c.b.max(y, -2.0)?, c.b.plus(x, other)?);
            Ok(vec![grid(c, Map::Quantise, y, 0.05)?, grid(c, Map::Quantise, sum, 0.03)?])
        });
    }
    for compiled in suite.compiled(&TARGETS[1].parse().unwrap()) {
        let graph = compiled.model.graph;
        assert!(graph.nodes.iter().all(|node| node.ty.dtype != F32), "{graph}");
    }
    suite.check(TARGETS);
}

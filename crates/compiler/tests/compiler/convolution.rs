use precast_graph::{Combine, Error, Value, Window, tensor_of};
use precast_tensor::DType::{F32, I8, I32, U8};
use precast_tensor::{DType, Size, Tensor};

use crate::shape;
use crate::suite::{Case, EVERY_LEVEL, Suite};

/// A padded channels-first convolution, as an importer writes it, with `[groups, taps.., c, o]` weights.
pub fn conv(
    c: &mut Case,
    x: Value,
    weights: &[usize],
    stride: usize,
    dilation: usize,
) -> Result<Value, Error> {
    let rank = c.b.rank(x);
    let (stored, result) = if c.b.dtype(x) == F32 { (F32, F32) } else { (I8, I32) };
    let mut amounts = vec![(Size::from(0), Size::from(0)); rank];
    for axis in 1..rank - 1 {
        let reach = Size::from(weights[axis] / 2 * dilation);
        amounts[axis] = (reach.clone(), reach);
    }
    let last = c.b.move_axis(x, 1, rank - 1)?;
    let (padded, weights) = (c.b.pad(last, &amounts, 0.0)?, c.weights(stored, weights));
    let y = c.b.conv(padded, weights, &vec![Window { stride, dilation }; rank - 2], result)?;
    c.b.move_axis(y, rank - 1, 1)
}

fn single(
    suite: &mut Suite,
    dtype: DType,
    space: &[usize],
    weights: &[usize],
    stride: usize,
    dilation: usize,
) {
    suite.add(format!("{dtype} {space:?} by {weights:?} stride {stride} dilation {dilation}"), |c| {
        let sizes = [&[2, weights[0] * weights[weights.len() - 2]], space].concat();
        let x = c.input(dtype, &sizes.into_iter().map(Size::from).collect::<Vec<_>>());
        Ok(vec![conv(c, x, weights, stride, dilation)?])
    });
}

#[test]
fn dense_and_grouped() {
    let mut suite = Suite::default();
    single(&mut suite, F32, &[17, 13], &[1, 7, 7, 3, 33], 2, 1);
    single(&mut suite, F32, &[5, 9], &[1, 3, 3, 270, 18], 2, 1);
    single(&mut suite, F32, &[7, 7], &[3, 3, 3, 5, 7], 1, 2);
    single(&mut suite, F32, &[6, 5], &[1, 1, 1, 19, 65], 2, 1);
    single(&mut suite, F32, &[41], &[4, 5, 1, 2], 3, 1);
    single(&mut suite, F32, &[3, 4, 5], &[1, 3, 1, 3, 4, 16], 1, 1);
    single(&mut suite, U8, &[9, 8], &[1, 3, 3, 3, 20], 2, 1);
    suite.expect_kernel("conv");
    suite.check(EVERY_LEVEL);
}

#[test]
fn depthwise() {
    let mut suite = Suite::default();
    single(&mut suite, F32, &[9, 17], &[35, 3, 3, 1, 1], 1, 1);
    single(&mut suite, F32, &[8, 13], &[16, 5, 5, 1, 1], 2, 2);
    single(&mut suite, F32, &[23], &[7, 15, 1, 1], 1, 1);
    single(&mut suite, U8, &[6, 7], &[24, 3, 3, 1, 1], 2, 1);
    single(&mut suite, F32, &[4, 34], &[3, 7, 7, 1, 1], 1, 1);
    single(&mut suite, F32, &[2, 1], &[17, 3, 3, 1, 1], 1, 3);
    suite.add("symbolic", |c| {
        let (height, width) = (c.symbol(&[1, 4, 3]), c.symbol(&[1, 8, 19]));
        let x = c.input(F32, &shape![1, 20, height, width]);
        Ok(vec![conv(c, x, &[20, 3, 3, 1, 1], 1, 1)?])
    });
    suite.expect_kernel("depthwise");
    suite.check(EVERY_LEVEL);
}

#[test]
fn depthwise_steps_around_zeros_unless_a_weight_is_infinite() {
    for (weight, is_stored) in [(2.0, false), (f64::INFINITY, true)] {
        let mut suite = Suite::default();
        suite.add(format!("a weight of {weight}"), |c| {
            let height = c.symbol(&[1, 5]);
            let x = c.input(F32, &shape![1, height, 9, 2]);
            let padded =
                c.b.pad(x, &[(0, 0), (1, 0), (0, 2), (0, 0)].map(|(a, b)| (a.into(), b.into())), 0.0)?;
            let weights =
                c.b.constant(tensor_of(F32, vec![2, 2, 2, 1, 1], &[weight, 1., 2., 3., 4., 5., 6., 7.]));
            Ok(vec![c.b.conv(padded, weights, &[Window { stride: 1, dilation: 1 }; 2], F32)?])
        });
        let kernels = suite.compiled(&EVERY_LEVEL[0].parse().unwrap()).remove(0).program.entry_points;
        assert_eq!(kernels.iter().any(|name| name.starts_with("border")), is_stored, "{kernels:?}");
        suite.check(&EVERY_LEVEL[..1]);
    }
}

#[test]
fn few_output_channels() {
    let mut suite = Suite::default();
    single(&mut suite, F32, &[7, 11], &[1, 3, 3, 33, 3], 1, 1);
    single(&mut suite, F32, &[5, 4], &[1, 3, 3, 64, 9], 2, 1);
    single(&mut suite, F32, &[37], &[2, 7, 24, 1], 1, 2);
    suite.add("a matrix of any height, with a bias", |c| {
        let rows = c.symbol(&[0, 1, 16, 21]);
        let (x, weights, bias) =
            (c.input(F32, &shape![rows, 70]), c.weights(F32, &[70, 2]), c.weights(F32, &[2]));
        let y = c.b.matmul(x, weights)?;
        Ok(vec![c.b.plus(y, bias)?])
    });
    suite.expect_kernel("narrow");
    suite.check(EVERY_LEVEL);
}

#[test]
fn winograd() {
    let mut suite = Suite::default();
    single(&mut suite, F32, &[5, 6], &[1, 3, 3, 17, 19], 1, 1);
    single(&mut suite, F32, &[13, 9], &[1, 3, 3, 32, 80], 1, 1);
    single(&mut suite, F32, &[31, 33], &[1, 3, 3, 16, 16], 1, 1);
    suite.add("symbolic", |c| {
        let (batch, height, width) =
            (c.symbol(&[1, 0, 2, 1]), c.symbol(&[1, 4, 7, 30]), c.symbol(&[2, 4, 13, 21]));
        let x = c.input(F32, &shape![batch, 18, height, width]);
        Ok(vec![conv(c, x, &[1, 3, 3, 18, 24], 1, 1)?])
    });
    suite.expect_kernel("winograd");
    suite.check(EVERY_LEVEL);
    suite.options.direct = true;
    suite.expect_kernel("conv");
}

#[test]
fn winograd_takes_planes_as_channels() {
    let mut suite = Suite::default();
    single(&mut suite, F32, &[3, 7, 6], &[1, 3, 3, 3, 21, 17], 1, 1);
    suite.add("strided and dilated planes, with markers", |c| {
        let planes = c.symbol(&[3, 6]);
        let element = |rng: &mut fastrand::Rng, at| match at % 1777 {
            0 => f64::NAN,
            900 => 1e9,
            _ => rng.f64(),
        };
        let (x, weights) = (
            c.input_with(F32, &shape![1, planes, 18, 17, 17], element),
            c.weights(F32, &[1, 2, 3, 3, 17, 16]),
        );
        let unit = Window { stride: 1, dilation: 1 };
        let y = c.b.conv(x, weights, &[Window { stride: 3, dilation: 2 }, unit, unit], F32)?;
        Ok(vec![c.b.clamp(y, -50.0, 50.0)?])
    });
    suite.expect_kernel("winograd");
    suite.check(&EVERY_LEVEL[..1]);

    let mut suite = Suite::default();
    single(&mut suite, U8, &[2, 6, 7], &[1, 3, 3, 3, 17, 16], 1, 1);
    suite.expect_kernel_on("x86-64", "winograd");
    suite.check(&["x86-64"]);
}

/// Whole numbers, with each of these values in one pixel. They lie further apart than a patch is wide,
/// and so meet the patches at many different places.
fn with_markers(c: &mut Case, [height, width, channels]: [usize; 3], markers: &'static [f64]) -> Value {
    c.input_with(F32, &shape![1, height, width, channels], move |rng, at| {
        let (y, x) = (at / channels / width, at / channels % width);
        match y % 7 == 0 && x % 9 == 0 && at % channels == (x + y) % channels {
            true => markers[(y + x) % markers.len()],
            false => f64::from(rng.i8(-3..=3)),
        }
    })
}

/// One in seven of the weights are 0, which hides a marker even from a window that holds it.
#[test]
fn winograd_keeps_markers_to_their_windows() {
    const MARKERS: &[f64] = &[1e9, f64::NAN, -1e30, f64::INFINITY, -9999.0, f64::NEG_INFINITY, 3e37];
    let mut suite = Suite::default();
    for (image @ [.., inputs], outputs) in [([29, 31, 17], 19), ([10, 10, 16], 16)] {
        suite.add(format!("{image:?}"), |c| {
            let (x, weights) = (with_markers(c, image, MARKERS), c.weights(I32, &[1, 3, 3, inputs, outputs]));
            let weights = c.b.cast(weights, F32)?;
            let y = c.b.conv(x, weights, &[Window { stride: 1, dilation: 1 }; 2], F32)?;
            // The second shows errors that the markers' own outputs would dwarf in the first.
            Ok(vec![y, c.b.clamp(y, -500.0, 500.0)?])
        });
    }
    suite.expect_kernel("winograd");
    suite.check(&EVERY_LEVEL[..3]);
}

#[test]
fn winograd_sees_a_marker_beside_a_channel_of_large_values() {
    let mut suite = Suite::default();
    suite.add("whose weights are small", |c| {
        let x = with_markers(c, [18, 18, 16], &[1e6]);
        let scales = c.input_with(F32, &shape![16], |_, channel| if channel == 15 { 1e7 } else { 1.0 });
        let weight = |at: usize| (c.rng.f64() - 0.5) * if at / 16 % 16 == 15 { 1e-7 } else { 1.0 };
        let weights = tensor_of(F32, vec![1, 3, 3, 16, 16], &Vec::from_iter((0..9 * 256).map(weight)));
        let (x, weights) = (c.b.times(x, scales)?, c.b.constant(weights));
        let y = c.b.conv(x, weights, &[Window { stride: 1, dilation: 1 }; 2], F32)?;
        Ok(vec![c.b.clamp(y, -50.0, 50.0)?])
    });
    suite.expect_kernel("winograd");
    suite.check(&EVERY_LEVEL[..1]);
}

#[test]
fn a_large_channel_hides_no_marker_from_the_filters_that_ignore_it() {
    let mut suite = Suite::default();
    let ignorers: [fn(usize, usize) -> bool; 2] =
        [|input, output| input + output == 0, |input, output| input / 8 != output / 8];
    for (name, ignores) in ["one filter", "two groups"].into_iter().zip(ignorers) {
        suite.add(name, |c| {
            let element =
                |rng: &mut fastrand::Rng, at| if at % 16 == 0 || at == 2139 { 1e9 } else { rng.f64() };
            let x = c.input_with(F32, &shape![1, 18, 18, 16], element);
            let weight = |at: usize| if ignores(at / 16 % 16, at % 16) { 0.0 } else { c.rng.f64() - 0.5 };
            let weights = tensor_of(F32, vec![1, 3, 3, 16, 16], &Vec::from_iter((0..9 * 256).map(weight)));
            let weights = c.b.constant(weights);
            let y = c.b.conv(x, weights, &[Window { stride: 1, dilation: 1 }; 2], F32)?;
            Ok(vec![c.b.clamp(y, -50.0, 50.0)?])
        });
    }
    suite.check(&EVERY_LEVEL[..1]);
}

#[test]
fn a_huge_weight_spoils_no_output_in_which_it_meets_a_zero() {
    let mut suite = Suite::default();
    suite.add("after a rectifier", |c| {
        let x = c.input(F32, &shape![1, 18, 18, 16]);
        let weight = |at: usize| if at == 1000 { 1e9 } else { c.rng.f64() - 0.5 };
        let weights = tensor_of(F32, vec![1, 3, 3, 16, 16], &Vec::from_iter((0..9 * 256).map(weight)));
        let (x, weights) = (c.b.max(x, 0.0)?, c.b.constant(weights));
        let y = c.b.conv(x, weights, &[Window { stride: 1, dilation: 1 }; 2], F32)?;
        Ok(vec![c.b.clamp(y, -50.0, 50.0)?])
    });
    suite.check(&EVERY_LEVEL[..1]);
}

#[test]
fn a_network_with_parts_written_in_place() {
    let mut suite = Suite::default();
    suite.add("residual, concatenation, pooling and excitation", |c| {
        let batch = c.symbol(&[1, 3]);
        let x = c.input(F32, &shape![batch, 3, 11, 10]);
        let stem = conv(c, x, &[1, 3, 3, 3, 20], 1, 1)?;
        let stem = c.b.clamp(stem, 0.0, 6.0)?;
        let branch = conv(c, stem, &[20, 3, 3, 1, 1], 1, 1)?;
        let means = c.b.mean(branch, &[2, 3])?;
        let gate = conv(c, means, &[1, 1, 1, 20, 20], 1, 1)?;
        let branch = c.b.times(branch, gate)?;
        let sum = c.b.plus(branch, stem)?;
        let side = conv(c, stem, &[1, 1, 1, 20, 7], 1, 1)?;
        let joined = c.b.concat(&[side, sum, stem], 1)?;
        let y = conv(c, joined, &[1, 3, 3, 47, 9], 2, 1)?;
        let y = c.b.windows(y, 2, 2, Window { stride: 2, dilation: 1 })?;
        let y = c.b.windows(y, 3, 3, Window { stride: 1, dilation: 1 })?;
        Ok(vec![c.b.reduce(Combine::Max, y, &[4, 5])?])
    });
    suite.check(EVERY_LEVEL);
}

#[test]
fn group_normalisation_between_convolutions_transposes_nothing() {
    let mut suite = Suite::default();
    for (groups, is_joined) in [(1, true), (6, true), (4, false)] {
        suite.add(format!("{groups} groups"), |c| {
            let (batch, height) = (c.symbol(&[1, 2]), c.symbol(&[40, 3]));
            let x = c.input(F32, &shape![&batch, 1, &height, 27]);
            let image = conv(c, x, &[1, 1, 1, 1, 24], 1, 1)?;
            let rest = shape![24 / groups, &height, 27];
            let rest = if is_joined { vec![rest.iter().product()] } else { rest.to_vec() };
            let grouped = c.b.reshape(image, &[&shape![&batch, groups][..], &rest].concat())?;
            let means = c.b.mean(grouped, &Vec::from_iter(2..2 + rest.len()))?;
            let centred = c.b.minus(grouped, means)?;
            let image = c.b.reshape(centred, &c.b.shape(image))?;
            Ok(vec![conv(c, image, &[1, 1, 1, 24, 1], 1, 1)?])
        });
    }
    for compiled in suite.compiled(&EVERY_LEVEL[0].parse().unwrap()) {
        assert!(!compiled.program.entry_points.iter().any(|name| name.starts_with("transpose")));
    }
    suite.check(&EVERY_LEVEL[..2]);
}

#[test]
fn winograd_stops_before_the_weights_grow_too_much() {
    let mut suite = Suite::default();
    suite.add("three layers of 9.4 MB", |c| {
        let x = c.input(F32, &shape![1, 18, 18, 512]);
        let ramp = |layer: usize| {
            Tensor::from_vec(
                vec![1, 3, 3, 512, 512],
                (layer..layer + 9 * 512 * 512).map(|n| n as f32).collect(),
            )
        };
        let layer = |layer| {
            let weights = c.b.constant(ramp(layer).unwrap());
            c.b.conv(x, weights, &[Window { stride: 1, dilation: 1 }; 2], F32)
        };
        (0..3).map(layer).collect()
    });
    let compiled = suite.compiled(&EVERY_LEVEL[0].parse().unwrap()).remove(0);
    let taps: Vec<usize> = compiled
        .constants
        .iter()
        .map(|weights| weights.len() / (4 * 512 * 512))
        .filter(|&taps| taps > 0)
        .collect();
    assert_eq!(taps, [41, 41, 9]);
}

#[test]
fn winograd_is_exact_on_bytes() {
    let mut suite = Suite::default();
    single(&mut suite, U8, &[5, 6], &[1, 3, 3, 17, 19], 1, 1);
    single(&mut suite, U8, &[13, 9], &[1, 3, 3, 48, 40], 1, 1);
    // 114 channels of such weights reach the greatest sum that can be recovered, and 115 pass it.
    let extremes = [(114, -128), (115, -128), (114, 127)];
    for (channels, weight) in extremes {
        suite.add(format!("{channels} channels of {weight}"), |c| {
            let x = c.input(U8, &shape![1, 3, 63, channels]);
            let (x, mut weights) = (c.b.max(x, 255)?, vec![f64::from(weight); 9 * channels * 16]);
            // Weights that are all the same would be held as one.
            weights[0] = 1.0;
            let weights = c.b.constant(tensor_of(I8, vec![1, 3, 3, channels, 16], &weights));
            Ok(vec![c.b.conv(x, weights, &[Window { stride: 1, dilation: 1 }; 2], I32)?])
        });
    }
    let compiled = suite.compiled(&"x86-64-v3".parse().unwrap());
    let uses =
        compiled.iter().map(|case| case.program.entry_points.iter().any(|name| name.starts_with("winograd")));
    assert_eq!(uses.collect::<Vec<_>>(), [true, true, true, false, true]);
    suite.check(&["x86-64-v4", "x86-64-v3", "x86-64"]);
}

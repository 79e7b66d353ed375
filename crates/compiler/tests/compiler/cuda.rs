//! The products of NVIDIA's GPUs. Operands are small whole numbers, so rounding them loses nothing.

use precast_compiler::Precision;
use precast_graph::{Error, Value, Window, tensor_of};
use precast_tensor::DType::{F32, I8, I32, U8};
use precast_tensor::Size;

use crate::convolution::conv;
use crate::shape;
use crate::suite::{Case, Suite};

const DEVICE: &str = "cuda:0";

fn whole(c: &mut Case, shape: &[Size]) -> Value {
    c.input_with(F32, shape, |rng, _| rng.i32(-8..8).into())
}

fn whole_weights(c: &mut Case, shape: &[usize]) -> Value {
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| c.rng.i32(-8..8).into()).collect();
    c.b.constant(tensor_of(F32, shape.to_vec(), &values))
}

/// A padded convolution of whole numbers, with `[groups, taps, taps, c, o]` weights.
fn whole_conv(c: &mut Case, batch: Size, weights: [usize; 5], stride: usize) -> Result<Value, Error> {
    let (x, reach) = (whole(c, &shape![batch, 6, 7, weights[0] * weights[3]]), Size::from(weights[1] / 2));
    let amounts = [0.into(), reach.clone(), reach, 0.into()].map(|amount| (amount.clone(), amount));
    let (padded, weights) = (c.b.pad(x, &amounts, 0.0)?, whole_weights(c, &weights));
    c.b.conv(padded, weights, &[Window { stride, dilation: 1 }; 2], F32)
}

fn floats(precision: Precision) -> Suite {
    let mut suite = Suite::default();
    suite.options.precision = precision;
    for (depth, columns) in [(200, 49), (34, 16), (1100, 20)] {
        suite.add(format!("{depth} by {columns}, with a bias and a residual"), |c| {
            let rows = c.symbol(&[5, 17, 0, 70]);
            let (x, residual) = (whole(c, &shape![&rows, depth]), c.input(F32, &shape![rows, columns]));
            let (w, bias) = (whole_weights(c, &[depth, columns]), c.weights(F32, &[columns]));
            let product = c.b.matmul(x, w)?;
            let biased = c.b.plus(product, bias)?;
            Ok(vec![c.b.plus(biased, residual)?])
        });
    }
    suite.add("rows that are columns in memory, and a batch of weights", |c| {
        let (x, w) = (whole(c, &shape![2, 24, 19]), whole_weights(c, &[2, 24, 33]));
        let rows = c.b.transpose(x, &[0, 2, 1])?;
        Ok(vec![c.b.matmul(rows, w)?])
    });
    for (weights, stride) in [([1, 3, 3, 16, 40], 1), ([2, 3, 3, 12, 20], 2), ([1, 7, 7, 3, 16], 2)] {
        suite.add(format!("convolution by {weights:?}"), |c| {
            Ok(vec![whole_conv(c, 2.into(), weights, stride)?])
        });
    }
    suite
}

fn bytes() -> Suite {
    let mut suite = Suite::default();
    for (rows, depth, columns) in [(1, 96, 31), (70, 200, 64), (19, 21, 17)] {
        suite.add(format!("{rows} by {depth} by {columns}"), |c| {
            let (x, w) = (c.input(U8, &shape![rows, depth]), c.weights(I8, &[depth, columns]));
            Ok(vec![c.b.matmul_as(x, w, I32)?])
        });
    }
    for weights in [[1, 3, 3, 3, 16], [1, 3, 3, 16, 24]] {
        suite.add(format!("convolution by {weights:?}"), |c| {
            let x = c.input(U8, &shape![2, weights[3], 6, 9]);
            Ok(vec![conv(c, x, &weights, 2, 1)?])
        });
    }
    suite
}

fn uses_cores(suite: &Suite, target: &str) -> Vec<bool> {
    let compiled = suite.compiled(&target.parse().unwrap());
    compiled.iter().map(|case| case.program.entry_points.iter().any(|name| name.contains("_cores"))).collect()
}

#[test]
fn tensor_cores_take_what_the_precision_allows() {
    for (precision, on_turing) in [(Precision::F16, true), (Precision::Bf16, false), (Precision::Tf32, false)]
    {
        let suite = floats(precision);
        assert!(uses_cores(&suite, "cuda-sm80").iter().all(|&uses| uses), "{precision:?}");
        assert!(uses_cores(&suite, "cuda-sm75").iter().all(|&uses| uses == on_turing), "{precision:?}");
    }
    assert!(!uses_cores(&floats(Precision::F32), "cuda-sm90").contains(&true));
    assert!(!uses_cores(&bytes(), "cuda-sm75").contains(&false));
}

#[test]
#[ignore = "needs cargo xtask test"]
fn products_are_right_in_every_precision() {
    for precision in [Precision::F32, Precision::Tf32, Precision::Bf16, Precision::F16] {
        floats(precision).check_for(&"cuda-sm90".parse().unwrap(), DEVICE);
    }
    floats(Precision::F16).check_for(&"cuda-sm75".parse().unwrap(), DEVICE);
    for target in ["cuda-sm75", "cuda-sm80"] {
        bytes().check_for(&target.parse().unwrap(), DEVICE);
    }
}

#[test]
#[ignore = "needs cargo xtask test"]
fn other_shapes_are_right() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in precast_harness::gpu::sample(0..24, 8) {
        let mut suite =
            if round % 3 == 0 { bytes() } else { floats([Precision::F32, Precision::F16][round % 3 - 1]) };
        suite.add("weights that need all their bits", |c| {
            let (x, w) = (c.input(F32, &shape![40, 7]), c.weights(F32, &[7, 70]));
            Ok(vec![c.b.matmul(x, w)?])
        });
        let pick = |name: &str, others: &[usize]| rng.choice(others).copied().filter(|_| name != "tiled");
        crate::gpu::choose(&mut suite, "cuda-sm90", pick);
        suite.check_for(&"cuda-sm90".parse().unwrap(), DEVICE);
    }
}

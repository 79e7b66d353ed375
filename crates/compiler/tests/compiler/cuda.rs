//! The products of NVIDIA's GPUs. Operands are small whole numbers, so rounding them loses nothing.

use precast_compiler::Precision;
use precast_graph::{Combine, Coordinate, Error, Map, Unary, Value, Window, tensor_of};
use precast_tensor::DType::{self, F16, F32, I8, I32, I64, U8};
use precast_tensor::Size;

use crate::attention::softmax;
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

#[test]
#[ignore = "needs cargo xtask test"]
fn workgroups_share_the_depth_of_a_product_with_few_results() {
    for precision in [Precision::F32, Precision::F16] {
        let mut suite = Suite::default();
        suite.options.precision = precision;
        suite.add("deep and narrow", |c| {
            let rows = c.symbol(&[5, 1, 0, 17]);
            let (x, w) = (whole(c, &shape![rows, 20_002]), whole_weights(c, &[20_002, 5]));
            let (product, bias) = (c.b.matmul(x, w)?, c.weights(F32, &[5]));
            Ok(vec![c.b.plus(product, bias)?])
        });
        suite.expect_kernel_on("cuda-sm90", "parts");
        suite.check_for(&"cuda-sm90".parse().unwrap(), DEVICE);
    }
}

#[test]
#[ignore = "needs cargo xtask test"]
fn tensor_cores_take_a_right_operand_that_is_computed() {
    let mut suite = Suite::default();
    suite.options.precision = Precision::F16;
    suite.add("by rows and by columns", |c| {
        let (x, y) = (whole(c, &shape![2, 19, 44]), whole(c, &shape![2, 44, 44]));
        let turned = c.b.transpose(y, &[0, 2, 1])?;
        Ok(vec![c.b.matmul(x, y)?, c.b.matmul(x, turned)?])
    });
    suite.add("dequantised weights", |c| {
        let rows = c.symbol(&[1, 4, 40]);
        let (x, codes) = (whole(c, &shape![rows, 300]), c.weights(I8, &[300, 37]));
        let (scale, zero) = (c.b.scalar(F32, 0.25)?, c.b.scalar(I8, 3.0)?);
        let weights = c.b.map(Map::Dequantise, &[codes, scale, zero], F32)?;
        Ok(vec![c.b.matmul(x, weights)?])
    });
    assert_eq!(uses_cores(&suite, "cuda-sm80"), [true; 2]);
    suite.check_for(&"cuda-sm90".parse().unwrap(), DEVICE);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn an_index_beside_the_rows_of_a_product_is_not_rounded() {
    let mut suite = Suite::default();
    suite.options.precision = Precision::F16;
    suite.add("eight features and a row's number", |c| {
        let x = c.input_with(F32, &shape![3, 9], |_, at| if at % 9 == 8 { 2049.0 } else { 2.0 });
        let (x, w, table) = (c.b.unary(Unary::Abs, x)?, whole_weights(c, &[8, 8]), c.weights(F32, &[2050]));
        let (features, numbers) = (c.b.slice_axis(x, 1, 0, 8)?, c.b.slice_axis(x, 1, 8, 1)?);
        let numbers = c.b.cast(numbers, I64)?;
        Ok(vec![
            c.b.matmul(features, w)?,
            c.b.gather(table, &[Coordinate::Operand(0)], &[numbers], &shape![3, 1])?,
        ])
    });
    suite.check_for(&"cuda-sm90".parse().unwrap(), DEVICE);
}

/// A layer of BERT with two heads, whose tensors are `stored` in some type between its operators.
fn encoder_layer(c: &mut Case, x: Value, stored: DType) -> Result<Value, Error> {
    let dense = |c: &mut Case, x: Value, sizes: [usize; 2]| {
        let (w, bias) = (c.weights(F32, &sizes), c.weights(F32, &sizes[1..]));
        let product = c.b.matmul(x, w)?;
        c.b.plus(product, bias)
    };
    let heads = |c: &mut Case, order: [usize; 3]| {
        let y = dense(c, x, [128, 128])?;
        let y = c.b.cast(y, stored)?;
        let y = c.b.reshape(y, &shape![128, 2, 64])?;
        let y = c.b.transpose(y, &order)?;
        c.b.cast(y, F32)
    };
    let norm = |c: &mut Case, x: Value, residual: Value| {
        let x = c.b.plus(x, residual)?;
        let total = c.b.reduce(Combine::Sum, x, &[1])?;
        c.b.minus(x, total)
    };
    let (queries, keys, values) = (heads(c, [1, 0, 2])?, heads(c, [1, 2, 0])?, heads(c, [1, 0, 2])?);
    let scores = c.b.matmul(queries, keys)?;
    let weights = softmax(&mut c.b, scores)?;
    let mixed = c.b.matmul(weights, values)?;
    let mixed = c.b.transpose(mixed, &[1, 0, 2])?;
    let mixed = c.b.reshape(mixed, &shape![128, 128])?;
    let attended = dense(c, mixed, [128, 128])?;
    let x = norm(c, attended, x)?;
    let wide = dense(c, x, [128, 512])?;
    let wide = c.b.unary(Unary::Gelu, wide)?;
    let narrow = dense(c, wide, [512, 128])?;
    norm(c, narrow, x)
}

#[test]
fn a_layer_of_bert_is_seven_launches() {
    for (precision, stored) in [(Precision::F32, F32), (Precision::F16, F32), (Precision::F16, F16)] {
        let mut suite = Suite::default();
        suite.options.precision = precision;
        for layers in [1, 2] {
            suite.add("layers", |c| {
                let x = c.input(F32, &shape![128, 128]);
                Ok(vec![(0..layers).try_fold(x, |x, _| encoder_layer(c, x, stored))?])
            });
        }
        let compiled = suite.compiled(&"cuda-sm90".parse().unwrap());
        let [one, two] = [0, 1].map(|n| compiled[n].program.steps.len());
        assert_eq!(two - one, 7, "{precision:?} of {stored}: {:?}", compiled[1].program.entry_points);
    }
}

//! Sums so long that adding term after term would be far off. Equal terms are the worst case, as
//! their roundings do not cancel.

use precast_graph::{Combine, Value, Window, tensor_of};
use precast_tensor::DType::F32;
use precast_tensor::Size;

use crate::attention::softmax;
use crate::shape;
use crate::suite::{Case, EVERY_LEVEL, Suite};

const LONG: usize = 40_003;

const STILL: Window = Window { stride: 1, dilation: 1 };

fn equal_terms(c: &mut Case, shape: &[Size]) -> Value {
    c.input_with(F32, shape, |_, _| 0.7)
}

/// Weights that are the same all along each column.
fn equal_rows(c: &mut Case, shape: &[usize]) -> Value {
    let columns = shape[shape.len() - 1];
    let values: Vec<f64> = (0..shape.iter().product()).map(|at| 1.1 + (at % columns) as f64 / 64.0).collect();
    c.b.constant(tensor_of(F32, shape.to_vec(), &values))
}

fn reductions() -> Suite {
    let mut suite = Suite::default();
    for axes in [&[0][..], &[0, 1], &[0, 1, 2]] {
        suite.add(format!("axes {axes:?} of an image"), |c| {
            let length = c.symbol(&[LONG, 33, 1]);
            let x = equal_terms(c, &shape![length, 2, 3]);
            Ok(vec![c.b.reduce(Combine::Sum, x, axes)?])
        });
    }
    suite.add("a row", |c| {
        let x = equal_terms(c, &shape![10 * LONG]);
        Ok(vec![c.b.reduce(Combine::Sum, x, &[0])?])
    });
    suite.add("a wide pool", |c| {
        let x = equal_terms(c, &shape![LONG / 4 + 2, 2]);
        let windows = c.b.windows(x, 0, LONG / 4, STILL)?;
        Ok(vec![c.b.reduce(Combine::Sum, windows, &[2])?])
    });
    suite.add("a scan", |c| {
        let x = equal_terms(c, &shape![2, LONG]);
        Ok(vec![c.b.scan(Combine::Sum, x, 1)?])
    });
    suite.add("infinities and NaN in different blocks", |c| {
        let element = |_: &mut _, at| match (at / 1000, at % 1000) {
            (0, 5) | (1, 900) | (2, 5) => f64::INFINITY,
            (2, 900) => f64::NEG_INFINITY,
            (3, 5) => f64::NAN,
            (4, _) => 1e36,
            _ => 1.0,
        };
        let x = c.input_with(F32, &shape![6, 1000], element);
        let last = c.b.scan(Combine::Sum, x, 1)?;
        Ok(vec![c.b.reduce(Combine::Sum, x, &[1])?, c.b.stride_axis(last, 1, 999, 1, 1)?])
    });
    suite
}

fn products() -> Suite {
    let mut suite = Suite::default();
    suite.add("a symbolic depth, on both sides of a carry", |c| {
        let (rows, depth) = (c.symbol(&[5, 1, 5, 5, 2]), c.symbol(&[LONG, LONG, 32 * 256, 32 * 256 + 1, 0]));
        let (x, y) = (equal_terms(c, &shape![rows, &depth]), equal_terms(c, &shape![depth, 3]));
        Ok(vec![c.b.matmul(x, y)?])
    });
    for (rows, columns) in [(1, 17), (4, 17), (4, 1)] {
        suite.add(format!("{rows} rows by {columns} columns of weights"), |c| {
            let (x, weights) = (equal_terms(c, &shape![rows, LONG / 2]), equal_rows(c, &[LONG / 2, columns]));
            Ok(vec![c.b.matmul(x, weights)?])
        });
    }
    suite.add("a depthwise convolution", |c| {
        let (x, weights) =
            (equal_terms(c, &shape![1, LONG / 4 + 1, 2]), equal_terms(c, &shape![2, LONG / 4, 1, 1]));
        Ok(vec![c.b.conv(x, weights, &[STILL], F32)?])
    });
    suite
}

/// Logits that rise for a while make the earlier sums shrink between carries.
fn attention() -> Suite {
    let mut suite = Suite::default();
    suite.add("one query and many", |c| {
        let (queries, keys) = (c.symbol(&[1, 4, 4]), c.symbol(&[LONG, LONG, 3000]));
        let queries = equal_terms(c, &shape![queries, 1]);
        let logits = c.input_with(F32, &shape![1, &keys], |_, key| (key as f64 / 4000.0).min(2.0));
        let values = c.input_with(F32, &shape![keys, 2], |_, at| if at < 6000 { 0.1 } else { 0.7 });
        let scores = c.b.matmul(queries, logits)?;
        let weights = softmax(&mut c.b, scores)?;
        Ok(vec![c.b.matmul(weights, values)?])
    });
    suite
}

#[test]
fn long_reductions_do_not_stall() {
    reductions().check(EVERY_LEVEL);
}

#[test]
fn long_products_do_not_stall() {
    products().check(EVERY_LEVEL);
}

#[test]
fn long_attention_does_not_stall() {
    attention().expect_kernel("attention");
    attention().check(EVERY_LEVEL);
}

#[test]
#[ignore = "needs cargo xtask test"]
fn long_sums_do_not_stall_on_gpus() {
    [reductions(), products(), attention()].iter().for_each(crate::gpu::check);
}

//! Values at which a rewrite that holds for everyday ones would change the result.

use precast_graph::{Combine, Error, Map, Op, Unary, Value, Window};
use precast_tensor::DType::{self, F32, I8, I32, I64, U8};

use crate::shape;
use crate::suite::{Case, EVERY_LEVEL, Suite};

fn on_grid(c: &mut Case, map: Map, x: Value, dtype: DType, scale: f64, zero: i32) -> Result<Value, Error> {
    let (scale, zero) = (c.b.scalar(F32, scale)?, c.b.scalar(dtype, zero)?);
    c.b.map(map, &[x, scale, zero], if map == Map::Quantise { dtype } else { F32 })
}

/// The `i32` products of small bytes.
fn sums(c: &mut Case) -> Result<Value, Error> {
    let x = c.input_with(U8, &shape![40, 2], |rng, _| rng.u8(..8).into());
    let weights = c.b.constant(precast_graph::tensor_of(I8, [2, 2], &[1.0, 2.0, 3.0, 5.0]));
    c.b.matmul_as(x, weights, I32)
}

#[test]
fn a_requantisation_is_merged_only_where_that_keeps_its_codes() {
    let mut suite = Suite::default();
    for (offset, first) in
        [(1_700_000_000, 1.7e9), (100, f64::from(i32::MIN)), (-100, f64::from(i32::MAX - 150))]
    {
        suite.add(format!("integers less {offset}"), |c| {
            let x = c.input_with(I32, &shape![20], move |_, at| first + 7.0 * at as f64);
            let x = c.b.minus(x, offset)?;
            let x = c.b.cast(x, F32)?;
            Ok(vec![on_grid(c, Map::Quantise, x, U8, 0.5, 0)?])
        });
    }
    suite.add("a bias that rounds, and is taken off again", |c| {
        let x = sums(c)?;
        let x = c.b.cast(x, F32)?;
        let x = c.b.plus(x, 134_217_728.0)?;
        let x = c.b.plus(x, -134_217_728.0)?;
        Ok(vec![on_grid(c, Map::Quantise, x, U8, 0.5, 0)?])
    });
    for (factor, scale) in [(1e37, 1e19), (1e-46, 1e-30)] {
        suite.add(format!("a factor of {factor:e} and back"), |c| {
            let x = sums(c)?;
            let x = c.b.cast(x, F32)?;
            let x = c.b.times(x, f64::sqrt(factor))?;
            let x = c.b.times(x, f64::sqrt(factor))?;
            let x = c.b.times(x, scale / factor)?;
            Ok(vec![on_grid(c, Map::Quantise, x, U8, scale, 0)?])
        });
    }
    suite.add("codes that cancel, on a far finer grid", |c| {
        let codes = [0, 1].map(|_| c.input_with(U8, &shape![256], |_, at| at as f64));
        let a = on_grid(c, Map::Dequantise, codes[0], U8, 0.37, 0)?;
        let b = on_grid(c, Map::Dequantise, codes[1], U8, -0.37, 0)?;
        let sum = c.b.plus(a, b)?;
        Ok(vec![on_grid(c, Map::Quantise, sum, I8, 1e-7, 0)?])
    });
    suite.add("codes of 32 bits", |c| {
        let x = sums(c)?;
        let x = c.b.cast(x, F32)?;
        let x = c.b.times(x, 0.37)?;
        Ok(vec![on_grid(c, Map::Quantise, x, I32, 3e-8, 0)?])
    });
    suite.check(&[EVERY_LEVEL[1], "cortex-m55"]);
    suite.check_on_hexagon("hexagon-v68");
}

#[test]
fn the_scales_of_a_product_are_merged_only_where_they_stay_in_range() {
    let mut suite = Suite::default();
    for (left, right) in
        [(1e20, 1e20), (f64::INFINITY, 1.0), (f64::NAN, 1.0), (2f64.powi(-74), 2f64.powi(-76)), (0.0, 1.0)]
    {
        suite.add(format!("{left:e} by {right:e}"), |c| {
            // Even codes have products that an `f32` holds, however tiny.
            let x = c.input_with(U8, &shape![9, 4], |rng, _| f64::from(2 * rng.u8(..4)));
            let x = on_grid(c, Map::Dequantise, x, U8, left, 2)?;
            let weights = c.b.constant(precast_graph::tensor_of(I8, [4, 1], &[1.0, 3.0, 0.0, 0.0]));
            let weights = on_grid(c, Map::Dequantise, weights, I8, right, 0)?;
            let y = c.b.matmul(x, weights)?;
            let finite = c.b.minus(y, y)?;
            Ok(vec![c.b.plus(y, finite)?])
        });
    }
    suite.check(&EVERY_LEVEL[1..2]);
}

#[test]
fn a_pool_of_codes_keeps_what_is_not_finite() {
    let mut suite = Suite::default();
    for (scale, lengths) in [(f64::INFINITY, &[5][..]), (0.5, &[0, 3])] {
        suite.add(format!("a scale of {scale}"), |c| {
            let length = if let [only] = *lengths { only.into() } else { c.symbol(lengths) };
            let codes = c.input_with(U8, &shape![length, 4], |rng, _| rng.u8(..3).into());
            let x = on_grid(c, Map::Dequantise, codes, U8, scale, 1)?;
            let x = c.b.pad_axis(x, 0, 1, 1, f64::NEG_INFINITY)?;
            let x = c.b.windows(x, 0, 2, Window { stride: 1, dilation: 1 })?;
            Ok(vec![c.b.reduce(Combine::Max, x, &[2])?])
        });
    }
    suite.check(&EVERY_LEVEL[1..2]);
}

#[test]
fn factors_move_only_where_they_overflow_as_they_did() {
    let mut suite = Suite::default();
    suite.add("GELU that is halved last", |c| {
        let x = c.input_with(F32, &shape![4], |_, at| [3e38, 1e38, -3e38, f64::NEG_INFINITY][at]);
        let scaled = c.b.divide(x, std::f64::consts::SQRT_2)?;
        let erf = c.b.unary(Unary::Erf, scaled)?;
        let gate = c.b.plus(erf, 1.0)?;
        let twice = c.b.times(x, gate)?;
        Ok(vec![c.b.times(twice, 0.5)?])
    });
    suite.add("attention with huge queries and tiny keys", |c| {
        let queries = c.input_with(F32, &shape![3, 8], |rng, _| rng.f64() * 1e35);
        let keys = c.input_with(F32, &shape![8, 5], |rng, _| rng.f64() * 1e-37);
        let (values, scores) = (c.input(F32, &shape![5, 8]), c.b.matmul(queries, keys)?);
        let logits = c.b.times(scores, 1e4)?;
        let logits = c.b.times(logits, 2.0)?;
        let greatest = c.b.reduce(Combine::Max, logits, &[1])?;
        let shifted = c.b.minus(logits, greatest)?;
        let powers = c.b.unary(Unary::Exp, shifted)?;
        let total = c.b.reduce(Combine::Sum, powers, &[1])?;
        let weights = c.b.divide(powers, total)?;
        let y = c.b.matmul(weights, values)?;
        Ok(vec![c.b.is_nan(y)?])
    });
    suite.check(&EVERY_LEVEL[1..2]);
}

#[test]
fn a_sum_equals_the_greatest_of_its_row_somewhere() {
    let mut suite = Suite::default();
    for columns in [2, 3, 19] {
        suite.add(format!("{columns} columns"), |c| {
            let (x, factors) = (c.input(F32, &shape![16, columns, 70]), c.input(F32, &shape![columns, 1]));
            let terms = c.b.times(x, factors)?;
            let sums = c.b.reduce(Combine::Sum, terms, &[2])?;
            let y = c.b.squeeze(sums, 2)?;
            let greatest = c.b.reduce(Combine::Max, y, &[1])?;
            Ok(vec![c.b.equal(y, greatest)?])
        });
    }
    // Each sum is computed by a kernel of its own, and so once.
    for compiled in suite.compiled(&EVERY_LEVEL[1].parse().unwrap()) {
        assert_eq!(compiled.program.entry_points.len(), 2, "{}", compiled.model.graph);
    }
    suite.check(&EVERY_LEVEL[1..2]);
}

#[test]
fn kernels_wrap_and_round_a_size_as_the_model_does() {
    let mut suite = Suite::default();
    suite.add("sizes as numbers", |c| {
        let n = c.symbol(&[50_000, 134_505, (1 << 24) + 3]);
        c.input(F32, &shape![&n, 0]);
        let (narrow, real) = (c.b.scalar(I32, &n)?, c.b.scalar(F32, &n)?);
        let (square, product) = (c.b.times(narrow, narrow)?, c.b.times(real, 16_000)?);
        let (samples, half) = (c.b.divide(product, 44_100)?, c.b.times(real, 0.5)?);
        [c.b.divide(square, 50_000)?, samples, half].into_iter().map(|x| c.b.cast(x, I64)).collect()
    });
    suite.add("an empty tensor under other sizes", |c| {
        let n = c.symbol(&[3, 0]);
        let (x, bias) = (c.input(F32, &shape![&n, 5]), c.input(F32, &[]));
        let sizes = [n.greater(n.equal_to(0) * 2), n.lesser(1) * 5];
        let y = c.b.respell_unless_empty(x, &sizes, "")?;
        let y = c.b.plus(y, bias)?;
        Ok(vec![c.b.reduce(Combine::Sum, y, &[1])?, y])
    });
    let graph = suite.compiled(&EVERY_LEVEL[1].parse().unwrap()).remove(0).model.graph;
    assert!(graph.outputs.iter().all(|&output| matches!(graph[output].op, Op::Map(_))), "{graph}");
    suite.check(&[EVERY_LEVEL[1], EVERY_LEVEL[3]]);
}

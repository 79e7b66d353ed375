//! What folding and packing add to a model is bounded in sum, and ordinary weights still fold.

use std::collections::HashMap;

use precast_compiler::Compiled;
use precast_graph::{Binary, Builder, Error, Graph, Map, Op, Unary, Value, View};
use precast_tensor::DType::{F16, F32, I8, I32};
use precast_tensor::{Size, Tensor};

use crate::shape;
use crate::suite::{Case, Suite};

const MEGABYTE: usize = 1 << 20;

fn suite(model: impl FnOnce(&mut Case) -> Result<Value, Error>) -> Suite {
    let mut suite = Suite::default();
    suite.add("weights", |c| Ok(vec![model(c)?]));
    suite
}

fn compiled(suite: &Suite, target: &str) -> Compiled {
    suite.compiled(&target.parse().unwrap()).remove(0)
}

/// The bytes of the constants that the compiler hands on.
fn weight_bytes(compiled: &Compiled) -> usize {
    let distinct = compiled.constants.iter().map(|bytes| (bytes.as_ptr(), bytes.len()));
    distinct.collect::<HashMap<_, _>>().values().sum()
}

fn count(graph: &Graph, is_counted: impl Fn(&Op) -> bool) -> usize {
    graph.nodes.iter().filter(|node| is_counted(&node.op)).count()
}

/// The greater of `x` and `table` times a factor that `n` decides.
fn with_scaled(b: &mut Builder, x: Value, table: Value, n: usize) -> Result<Value, Error> {
    let scaled = b.times(table, 1.0 + n as f64 / 4096.0)?;
    let negated = b.unary(Unary::Neg, x)?;
    b.max(negated, scaled)
}

#[test]
fn a_table_that_is_scaled_in_many_ways_is_stored_once() {
    let suite = suite(|c| {
        let (x, table) = (c.input(F32, &shape![MEGABYTE / 4]), c.weights(F32, &[MEGABYTE / 4]));
        let y = (1..500).try_fold(x, |x, n| with_scaled(&mut c.b, x, table, n))?;
        let (y, weights) = (c.b.slice_axis(y, 0, 0, 100)?, c.weights(F32, &[100]));
        let others = c.weights(F32, &[80, 100]);
        let (others, y) = (c.b.unary(Unary::Exp, others)?, c.b.plus(y, weights)?);
        c.b.times(y, others)
    });
    for target in ["x86-64-v3", "spirv", "hexagon-v66", "c99"] {
        let compiled = compiled(&suite, target);
        assert!(weight_bytes(&compiled) < MEGABYTE + 40_000, "{target}: {}", weight_bytes(&compiled));
        assert_eq!(count(&compiled.model.graph, |op| *op == Op::Map(Map::Unary(Unary::Exp))), 0);
    }
}

#[test]
fn bodies_share_the_bound() {
    let suite = suite(|c| {
        let (x, table) = (c.input(F32, &shape![MEGABYTE / 4]), c.weights(F32, &[MEGABYTE / 4]));
        (1..60).try_fold(x, |x, n| {
            let round = |b: &mut Builder, _: &Size, state: &[Value]| {
                with_scaled(b, state[0], table, n).map(|y| vec![y])
            };
            Ok(c.b.repeat(2.into(), false, &[x], round)?[0])
        })
    });
    assert!(weight_bytes(&compiled(&suite, "x86-64-v3")) <= 18 * MEGABYTE);
}

#[test]
fn small_tables_that_the_builder_folds_share_the_bound() {
    let suite = suite(|c| {
        let table = c.b.constant(Tensor::vector((0..4096i64).collect()));
        let x = c.input(c.b.dtype(table), &shape![4096]);
        (1..1200).try_fold(x, |x, n| {
            let shifted = c.b.plus(table, n)?;
            c.b.binary(Binary::Xor, x, shifted)
        })
    });
    let bytes = weight_bytes(&compiled(&suite, "x86-64-v3"));
    assert!(bytes <= 25 * MEGABYTE, "{bytes} bytes, of 39 million if all were folded");
}

#[test]
fn work_that_leaves_nothing_behind_is_bounded_too() {
    let suite = suite(|c| {
        let (x, table) = (c.input(F32, &shape![MEGABYTE / 4]), c.weights(F32, &[MEGABYTE / 4]));
        let y = (1..300).try_fold(table, |y, n| with_scaled(&mut c.b, y, table, n))?;
        c.b.plus(x, y)
    });
    let compiled = compiled(&suite, "x86-64-v3");
    assert_eq!(count(&compiled.model.graph, |op| *op == Op::Map(Map::Binary(Binary::Max))), 299);
}

#[test]
fn what_is_left_unfolded_is_computed_when_it_is_needed() {
    let suite = suite(|c| {
        let (x, table) = (c.input(F32, &shape![1]), c.weights(F32, &[MEGABYTE / 4]));
        let step = |x, n: usize| {
            let scaled = c.b.times(table, 1.0 + n as f64)?;
            c.b.max(x, scaled)
        };
        (1..20).try_fold(x, step)
    });
    assert_eq!(weight_bytes(&compiled(&suite, "x86-64-v3")), MEGABYTE);
    suite.check(&["x86-64-v3"]);
}

#[test]
fn tied_weights_that_are_cast_and_transposed_fold_beyond_what_is_free() {
    // Two copies in `f32` are 17.3 MB more than the table in `f16`.
    let suite = suite(|c| {
        let bits = (0..2816 * 1024u32).map(|n| 0x3000 + (n % 999) as u16).collect();
        let table = c.b.constant(Tensor::vector::<u16>(bits).reshaped(vec![2816, 1024]).unwrap());
        let table = c.b.bitcast(table, F16)?;
        let (table, tokens) = (c.b.cast(table, F32)?, c.input(I32, &shape![2]));
        let (rows, head) = (c.b.take(table, 0, tokens)?, c.b.transpose(table, &[1, 0])?);
        c.b.matmul(rows, head)
    });
    let graph = compiled(&suite, "x86-64-v3").model.graph;
    assert_eq!(count(&graph, |op| matches!(op, Op::Map(_) | Op::View(View::Transpose(_)))), 0, "{graph}");
}

#[test]
fn products_that_read_one_weight_share_its_packed_copy() {
    let floats = suite(|c| {
        let (x, weights) = (c.input(F32, &shape![2, 64]), c.weights(F32, &[64, 64]));
        (0..20).try_fold(x, |x, _| c.b.matmul(x, weights))
    });
    for target in ["x86-64-v3", "spirv", "c99"] {
        assert!(weight_bytes(&compiled(&floats, target)) < 2 * 64 * 64 * 4, "{target}");
    }
    let bytes = suite(|c| {
        let (x, weights) = (c.input(I8, &shape![2, 128]), c.weights(I8, &[128, 128]));
        (0..20).try_fold(x, |x, _| {
            let [x, weights] = [c.b.cast(x, I32)?, c.b.cast(weights, I32)?];
            let sums = c.b.matmul(x, weights)?;
            c.b.cast(sums, I8)
        })
    });
    for target in ["hexagon-v66", "cortex-m55"] {
        assert!(weight_bytes(&compiled(&bytes, target)) <= 4 * 128 * 128, "{target}");
    }
}

#[test]
fn a_weight_that_is_imported_many_times_is_one_constant() {
    let mut b = Builder::importing();
    let [first, again, other] =
        [1, 1, 2].map(|last| b.constant(Tensor::vector([vec![0; 9999], vec![last]].concat())));
    assert!(first == again && first != other);
}

#[test]
fn many_views_of_one_weight_are_packed_only_while_there_is_room() {
    let suite = suite(|c| {
        let (x, weights) = (c.input(F32, &shape![1, 256]), c.weights(F32, &[512, 1024]));
        let product = |n: usize| {
            let rows = c.b.slice_axis(weights, 0, n, 256)?;
            c.b.matmul(x, rows)
        };
        let products = (0..60).map(product).collect::<Result<Vec<_>, _>>()?;
        c.b.concat(&products, 0)
    });
    for target in ["x86-64-v3", "spirv"] {
        assert!(weight_bytes(&compiled(&suite, target)) <= 24 * MEGABYTE, "{target}");
    }
}

#[test]
fn a_weight_that_is_repeated_is_read_where_it_lies() {
    let product = |depth: usize| {
        suite(|c| {
            let (x, row) = (c.input(F32, &shape![1, depth]), c.weights(F32, &[1, 1000]));
            let weights = c.b.broadcast(row, &[Size::from(depth), 1000.into()])?;
            c.b.matmul(x, weights)
        })
    };
    for target in ["x86-64-v3", "spirv", "c99"] {
        assert_eq!(weight_bytes(&compiled(&product(1_000_000), target)), 4000, "{target}");
    }
    product(4200).check(&["x86-64-v3"]);
}

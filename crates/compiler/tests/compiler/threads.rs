//! Grids follow the number of threads, and no bit of a result does.

use precast_artifact::{Program, Step, SymbolSource};
use precast_graph::{Combine, Error, Unary};
use precast_tensor::DType::{F32, I32};

use crate::attention::{attend, softmax};
use crate::convolution::conv;
use crate::shape;
use crate::suite::{EVERY_LEVEL, Suite};

/// The name and the grid of each kernel that runs with so many threads, where every size is fixed.
fn grids(program: &Program, threads: i64) -> Vec<(&str, [i64; 3])> {
    let value = |source: &SymbolSource| if *source == SymbolSource::Threads { threads } else { 0 };
    let symbols: Vec<_> = program.symbols.iter().map(|symbol| value(&symbol.source)).collect();
    let mut grids = Vec::new();
    program.walk(|step| {
        if let Step::Dispatch(dispatch) = step {
            let grid = dispatch.grid.each_ref().map(|size| size.evaluate(&symbols).unwrap());
            grids.push((&*program.entry_points[dispatch.entry_point], grid));
        }
    });
    grids
}

#[test]
fn ordinary_layers_have_work_for_many_threads() {
    let mut suite = Suite::default();
    for (rows, depth, columns) in [(1, 512, 1024), (49, 512, 512), (128, 384, 384), (784, 32, 192)] {
        suite.add("matmul", |c| {
            let (x, weights) = (c.input(F32, &shape![rows, depth]), c.weights(F32, &[depth, columns]));
            Ok(vec![c.b.matmul(x, weights)?])
        });
    }
    for (name, side, weights) in [("winograd", 14, [1, 3, 3, 64, 64]), ("depthwise", 7, [960, 5, 5, 1, 1])] {
        suite.add(name, |c| {
            let x = c.input(F32, &shape![1, weights[0] * weights[3], side, side]);
            Ok(vec![conv(c, x, &weights, 1, 1)?])
        });
    }
    for sizes in [shape![1, 2048, 64, 64], shape![1024, 128, 64, 64]] {
        suite.add("attention", |c| attend(c, &sizes, |_, scores| Ok(scores), false));
    }
    suite.add("reduce", |c| {
        let x = c.input(F32, &shape![1 << 20]);
        Ok(vec![c.b.reduce(Combine::Sum, x, &[0])?])
    });
    for target in &EVERY_LEVEL[..2] {
        for (compiled, name) in suite.compiled(&target.parse().unwrap()).iter().zip(suite.names()) {
            for (threads, least) in [(16, 14), (64, 32)] {
                let grids = grids(&compiled.program, threads);
                let most = grids
                    .iter()
                    .filter(|(kernel, _)| kernel.starts_with(name))
                    .map(|(_, grid)| grid[0])
                    .max();
                assert!(most >= Some(least), "{target} with {threads} threads: {grids:?}");
            }
        }
    }
}

#[test]
fn pieces_of_blocks_give_the_same_bits() {
    let mut suite = Suite::default();
    for (rows, depth, columns) in [(1, 400, 200), (2, 300, 250), (53, 400, 75), (430, 8, 70)] {
        suite.add(format!("{rows} by {depth} by {columns}"), |c| {
            let (x, weights) = (c.input(F32, &shape![rows, depth]), c.weights(F32, &[depth, columns]));
            Ok(vec![c.b.matmul(x, weights)?])
        });
    }
    suite.add("the channels of a depthwise convolution", |c| {
        let x = c.input(F32, &shape![1, 203, 5, 9]);
        Ok(vec![conv(c, x, &[203, 3, 3, 1, 1], 1, 1)?])
    });
    suite.add("chunks of keys, some of them masked", |c| {
        let sizes = [2.into(), c.symbol(&[128, 129, 700, 0]), 12.into(), 20.into()];
        let masked = |c: &mut crate::suite::Case, scores| {
            let mask = |_: &mut _, key| if (100..400).contains(&key) { f64::NEG_INFINITY } else { 0.0 };
            let mask = c.input_with(F32, &sizes[1..2], mask);
            c.b.plus(scores, mask)
        };
        attend(c, &sizes, masked, false)
    });
    suite.check_with_threads(&EVERY_LEVEL[..2], &[1, 3, 16, 61, 128]);
}

#[test]
fn long_reductions_go_in_chunks() {
    let mut suite = Suite::default();
    suite.add("a softmax of one row", |c| {
        let x = c.input(F32, &shape![1, 131_101]);
        Ok(vec![softmax(&mut c.b, x)?])
    });
    suite.add("columns, of any length", |c| {
        let rows = c.symbol(&[7001, 40, 0]);
        let x = c.input(F32, &shape![rows, 19]);
        let magnitudes = c.b.unary(Unary::Abs, x)?;
        let sums = c.b.reduce(Combine::Sum, magnitudes, &[0])?;
        Ok(vec![c.b.times(sums, 0.5)?])
    });
    suite.add("the greatest along two axes", |c| {
        let x = c.input_with(I32, &shape![2, 2, 70_001], |rng, _| rng.i32(..).into());
        Ok(vec![c.b.reduce(Combine::Max, x, &[0, 2])?])
    });
    suite.expect_kernel("reduce_chunks");
    suite.check_with_threads(&EVERY_LEVEL[..2], &[1, 7]);
}

#[test]
fn the_items_of_a_batch_go_side_by_side() {
    let mut suite = Suite::default();
    suite.add("five large images", |c| {
        let x = c.input(F32, &shape![5, 1, 64, 64]);
        let wide = conv(c, x, &[1, 1, 1, 1, 64], 1, 1)?;
        let wide = c.b.unary(Unary::Abs, wide)?;
        Ok(vec![conv(c, wide, &[1, 3, 3, 64, 1], 32, 1)?])
    });
    let program = suite.compiled(&EVERY_LEVEL[0].parse().unwrap()).remove(0).program;
    let together = |threads| grids(&program, threads).iter().map(|(_, grid)| grid[2]).max();
    assert_eq!([2, 8, 16, 64].map(together), [1, 2, 3, 5].map(Some));
    suite.check_with_threads(&EVERY_LEVEL[1..2], &[8, 16, 64]);
}

#[test]
fn the_rounds_of_a_loop_each_see_their_own_number() {
    let mut suite = Suite::default();
    suite.add("a window that moves over a concatenation", |c| {
        let parts = [c.input(F32, &shape![3, 16]), c.input(F32, &shape![3, 21])];
        c.b.repeat(7.into(), false, &[], |b, round, _| {
            let joined = b.concat(&parts, 1)?;
            let window = b.slice_axis(joined, 1, round.lesser(9), 20)?;
            Ok::<_, Error>(vec![softmax(b, window)?, b.size_value(round)])
        })
    });
    suite.add("padding that moves", |c| {
        let x = c.input(F32, &shape![2, 5]);
        c.b.repeat(4.into(), false, &[], |b, round, _| {
            let before = round.lesser(3);
            Ok::<_, Error>(vec![b.pad_axis(x, 1, &before, -&before + 3, 7.0)?])
        })
    });
    suite.add("a shape whose sizes have a fixed sum", |c| {
        let x = c.input(F32, &shape![1, 1]);
        c.b.repeat(4.into(), false, &[], |b, round, _| {
            let spread = b.broadcast(x, &[round.lesser(3) + 1, -round.lesser(3) + 4])?;
            Ok::<_, Error>(vec![b.reduce(Combine::Sum, spread, &[0, 1])?])
        })
    });
    suite.check_with_threads(&EVERY_LEVEL[1..2], &[1, 8, 64]);
}

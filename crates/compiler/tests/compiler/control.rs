//! Branches and loops, with sizes that stay and sizes that change.

use precast_graph::{Builder, Combine, Error, Unary, Value};
use precast_tensor::DType::{Bool, F32, I64};
use precast_tensor::Size;

use crate::shape;
use crate::suite::{EVERY_LEVEL, Suite};

/// The elements of a vector that are above `limit`.
fn above(b: &mut Builder, x: Value, limit: f64) -> Result<Value, Error> {
    let flags = b.less(limit, x)?;
    let positions = b.true_positions(flags)?;
    b.take(x, 0, positions)
}

#[test]
fn branches_give_results_of_their_own_sizes() {
    let mut suite = Suite::default();
    suite.add("on a size", |c| {
        let length = c.symbol(&[1, 20, 0, 4, 50]);
        let x = c.input(F32, &shape![&length]);
        let results = c.b.branch(length.less_than(5), |b, short| match short {
            true => Ok::<_, Error>(vec![x, b.concat(&[x, x], 0)?, x, b.full(F32, &shape![2], 7.0)?]),
            false => Ok(vec![b.times(x, x)?, above(b, x, 0.0)?, b.plus(x, 1.0)?, b.slice_axis(x, 0, 0, 3)?]),
        })?;
        let only_its_size = c.b.vector(&c.b.shape(results[3]));
        Ok(vec![results[0], c.b.plus(results[1], 1.0)?, results[1], only_its_size])
    });
    suite.add("on data, nested", |c| {
        let length = c.symbol(&[1, 2, 3, 4, 5, 6, 7, 8]);
        let x = c.input(F32, &shape![length]);
        let kept = above(&mut c.b, x, 0.0)?;
        let count = c.b.axis_size(kept, 0)?;
        c.b.branch(count.modulo(2), |b, is_odd| match is_odd {
            true => {
                b.branch(count.less_than(2), |b, one| Ok(vec![if one { x } else { b.times(kept, 2.0)? }]))
            }
            false => Ok::<_, Error>(vec![b.reverse(kept, 0)?]),
        })
    });
    suite.check(&EVERY_LEVEL[..1]);
}

#[test]
fn loops_carry_and_stack() {
    let mut suite = Suite::default();
    suite.add("recurrent", |c| {
        let (steps, batch) = (c.symbol(&[1, 7, 0, 3]), c.symbol(&[1, 3, 2, 0]));
        let (x, first) = (c.input(F32, &shape![&steps, &batch, 19]), c.input(F32, &shape![batch, 19]));
        let weights = c.weights(F32, &[19, 19]);
        c.b.repeat(steps, false, &[first, first], |b, round, carried| {
            let (product, row) = (b.matmul(carried[0], weights)?, b.slice_axis(x, 0, round, 1)?);
            let row = b.squeeze(row, 0)?;
            let sum = b.plus(product, row)?;
            let state = b.unary(Unary::Tanh, sum)?;
            Ok::<_, Error>(vec![state, carried[0], state, carried[1], b.concat(&[sum, state], 1)?])
        })
    });
    suite.add("sizes that swap and grow", |c| {
        let (steps, length) = (c.symbol(&[0, 1, 2, 9]), c.symbol(&[2, 0, 3, 5]));
        let (x, y) = (c.input(F32, &shape![length]), c.input(F32, &shape![&steps]));
        c.b.repeat(steps, false, &[x, y], |b, _, carried| {
            Ok::<_, Error>(vec![b.concat(carried, 0)?, carried[0]])
        })
    });
    suite.add("a count from data", |c| {
        let length = c.symbol(&[1, 0, 12, 30, 5]);
        let x = c.input(F32, &shape![length]);
        let kept = above(&mut c.b, x, 0.0)?;
        c.b.repeat(c.b.axis_size(kept, 0)?, false, &[kept], |b, round, carried| {
            let inner =
                b.repeat(round.clone(), false, carried, |b, _, x| Ok::<_, Error>(vec![b.times(x[0], 0.9)?]))?;
            Ok::<_, Error>(vec![inner[0], b.plus(inner[0], kept)?, b.size_value(round)])
        })
    });
    suite.check(EVERY_LEVEL);
}

#[test]
fn loops_stop_when_told() {
    let mut suite = Suite::default();
    for trips in [3, 1 << 30] {
        suite.add(format!("at most {trips}"), |c| {
            let length = c.symbol(&[1, 0, 40, 7, 3, 9, 21]);
            let (starts, x) = (c.input(Bool, &[]), c.input(F32, &shape![length]));
            c.b.repeat(Size::from(trips), true, &[starts, x], |b, _, carried| {
                let halved = b.times(carried[1], 0.5)?;
                let rest = above(b, halved, 0.02)?;
                let count = b.size_value(b.axis_size(rest, 0)?);
                let (zero, total) = (b.scalar(I64, 0)?, b.reduce(Combine::Sum, halved, &[0])?);
                Ok::<_, Error>(vec![b.less(zero, count)?, rest, total])
            })
        });
    }
    suite.check(&EVERY_LEVEL[..1]);
}

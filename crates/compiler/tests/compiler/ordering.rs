//! Scans, sorts, compactions and scatters.

use precast_graph::Coordinate::{Axis, Operand};
use precast_graph::{Binary, Combine};
use precast_tensor::DType::{Bool, F16, F32, F64, I8, I32, I64, U8, U64};

use crate::shape;
use crate::suite::{EVERY_LEVEL, Suite};

const COMBINES: [Combine; 4] = [Combine::Sum, Combine::Product, Combine::Min, Combine::Max];

#[test]
fn scans_along_every_axis() {
    let mut suite = Suite::default();
    for (n, dtype) in [F32, I64, U8, F64, I32].into_iter().enumerate() {
        for axis in 0..3 {
            let combine = COMBINES[(n + axis) % 4];
            suite.add(format!("{combine:?} of {dtype} along {axis}"), |c| {
                let (rows, length) = (c.symbol(&[1, 5, 0, 2, 90]), c.symbol(&[1, 17, 3, 0, 31]));
                let x = c.input(dtype, &shape![rows, 3, length]);
                let (doubled, turned) = (c.b.plus(x, x)?, c.b.transpose(x, &[2, 0, 1])?);
                Ok(vec![c.b.scan(combine, doubled, axis)?, c.b.scan(combine, turned, axis)?])
            });
        }
    }
    suite.check(EVERY_LEVEL);
}

#[test]
fn sorts_are_stable_in_both_directions() {
    let mut suite = Suite::default();
    for (dtype, descending) in
        [(F32, false), (F32, true), (F64, true), (I8, false), (U64, true), (Bool, true)]
    {
        suite.add(format!("{dtype}, descending: {descending}"), |c| {
            let (rows, length) = (c.symbol(&[1, 3, 0, 40, 2, 1, 2]), c.symbol(&[1, 2, 5, 33, 0, 5000, 64]));
            // Ratios of a few whole numbers: ties, both zeros, both infinities and NaN.
            let ratio = |rng: &mut fastrand::Rng, _| f64::from(rng.i8(-3..=3)) / f64::from(rng.i8(-3..=3));
            let x = match dtype.is_float() {
                true => c.input_with(dtype, &shape![rows, length], ratio),
                false => c.input(dtype, &shape![rows, length]),
            };
            Ok(vec![c.b.sort(x, descending)?])
        });
    }
    for length in [1, 2, 7] {
        suite.add(format!("rows of {length}"), |c| {
            let x = c.input(F32, &shape![2, 3, length]);
            Ok(vec![c.b.sort(x, false)?])
        });
    }
    suite.check(&EVERY_LEVEL[..1]);
}

#[test]
fn the_first_of_a_sort_keep_the_order_of_ties_and_nan() {
    type Draw = fn(&mut fastrand::Rng, usize) -> f64;
    let ties: Draw = |rng, _| f64::from(rng.i8(-40..=40)) / f64::from(rng.i8(-9..=40));
    let mostly_masked: Draw = |rng, _| if rng.u8(..) == 0 { rng.f64() } else { f64::NEG_INFINITY };
    let mut suite = Suite::default();
    for (name, dtype, descending, draw) in [
        ("ties", F32, true, ties),
        ("ties", F64, false, ties),
        ("a mask", F32, true, mostly_masked),
        ("a period", U64, false, |_, at| (at % 16) as f64),
        ("bytes", I8, true, |rng, _| rng.i8(..).into()),
    ] {
        suite.add(format!("{name} of {dtype}"), |c| {
            let rows = c.symbol(&[1, 9, 2, 3, 2, 2, 1]);
            let wanted = c.symbol(&[1, 3, 0, 17, 600, 5, 40]);
            let others = c.symbol(&[0, 62, 100, 1000, 2000, 17_000, 21_000]);
            // The sizes of inputs must be lone symbols.
            let parts = [&wanted, &others].map(|length| c.input_with(dtype, &shape![&rows, length], draw));
            let x = c.b.concat(&parts, 1)?;
            Ok(vec![c.b.sort_first(x, descending, wanted)?])
        });
    }
    suite.expect_kernel("sort_pieces");
    for (length, wanted) in [(8, 2), (333, 1), (20_001, 7)] {
        suite.add(format!("{wanted} of {length}, down columns"), |c| {
            let x = c.input(F32, &shape![length, 2]);
            let x = c.b.transpose(x, &[1, 0])?;
            Ok(vec![c.b.sort_first(x, true, wanted)?])
        });
    }
    suite.check(&EVERY_LEVEL[1..2]);
}

#[test]
fn the_first_of_a_sort_with_the_widest_vectors_and_with_none() {
    let mut suite = Suite::default();
    for (dtype, length) in [(F32, 16_500), (U8, 300), (I64, 70)] {
        suite.add(format!("{dtype}"), |c| {
            let x = c.input(dtype, &shape![2, length]);
            Ok(vec![c.b.sort_first(x, true, 9)?])
        });
    }
    suite.check(&[EVERY_LEVEL[0], "c99"]);
}

#[test]
fn true_positions_size_what_follows() {
    let mut suite = Suite::default();
    suite.add("compress", |c| {
        let length = c.symbol(&[1, 0, 2, 37, 9000, 3]);
        let (flags, x) = (c.input(Bool, &shape![&length]), c.input(F32, &shape![length, 5]));
        let falses = c.b.not(flags)?;
        let (kept, dropped) = (c.b.true_positions(flags)?, c.b.true_positions(falses)?);
        let parts = [c.b.take(x, 0, kept)?, c.b.take(x, 0, dropped)?];
        Ok(vec![kept, c.b.concat(&parts, 0)?])
    });
    suite.check(EVERY_LEVEL);
}

#[test]
fn scatters_keep_the_order_of_their_updates() {
    let mut suite = Suite::default();
    let kinds = [(F32, None), (F16, None), (Bool, None)]
        .into_iter()
        .chain([F32, I32, U8, F64].into_iter().zip(COMBINES.map(Some)));
    for (dtype, combine) in kinds {
        suite.add(format!("{combine:?} of {dtype}"), |c| {
            let (count, length) = (c.symbol(&[1, 9, 0, 4, 3]), c.symbol(&[1, 17, 5, 0, 2100]));
            let (data, updates) =
                (c.input(dtype, &shape![2, 4, &length]), c.input(dtype, &shape![2, &count, &length]));
            // Indices from -3 to 3, so many repeat.
            let (rows, cells) = (c.input(I64, &shape![&count, 1]), c.input(I64, &shape![2, &count, length]));
            let turned = c.b.transpose(data, &[0, 2, 1])?;
            let batches = c.b.binary(Binary::And, cells, 1)?;
            Ok(vec![
                c.b.scatter(data, updates, &[Axis(0), Operand(0), Axis(2)], &[rows], combine)?,
                c.b.scatter(data, updates, &[Operand(1), Operand(0), Axis(2)], &[cells, batches], combine)?,
                c.b.scatter(turned, updates, &[Axis(0), Axis(2), Operand(0)], &[cells], combine)?,
            ])
        });
    }
    suite.check(EVERY_LEVEL);
}

use precast_artifact::Step;
use precast_compiler::Compiled;
use precast_graph::{Combine, Error, Unary, Value, Window};
use precast_tensor::DType::{F16, F32, F64, I32, I64, U8};
use precast_tensor::Size;

use crate::attention::softmax;
use crate::shape;
use crate::suite::{Case, EVERY_LEVEL, Suite};

#[test]
fn a_norm_and_a_softmax_are_one_kernel_each() {
    let mut suite = Suite::default();
    suite.add("norm", |c| {
        let (rows, length) = (c.symbol(&[1, 5, 300, 0, 2]), c.symbol(&[1, 17, 130, 4, 9000]));
        let x = c.input(F32, &shape![rows, length]);
        let mean = c.b.mean(x, &[1])?;
        let centred = c.b.minus(x, mean)?;
        let squares = c.b.times(centred, centred)?;
        let variance = c.b.mean(squares, &[1])?;
        let variance = c.b.plus(variance, 1e-5)?;
        let deviation = c.b.unary(Unary::Sqrt, variance)?;
        Ok(vec![c.b.divide(centred, deviation)?])
    });
    suite.add("softmax", |c| {
        let x = c.input(F32, &shape![3, 7, 1001]);
        Ok(vec![softmax(&mut c.b, x)?])
    });
    for compiled in suite.compiled(&EVERY_LEVEL[0].parse().unwrap()) {
        assert_eq!(compiled.kernels.len(), 1, "{:?}", compiled.program.entry_points);
    }
    suite.check(EVERY_LEVEL);
}

#[test]
fn reshapes_that_never_cancel_are_cut_into_kernels_of_modest_size() {
    let mut suite = Suite::default();
    for place in ["alone", "after a product", "left of a product", "right of a product"] {
        suite.add(place, |c| {
            let (mut x, weights) = (c.input(F32, &shape![6, 10, 14]), c.weights(F32, &[14, 14]));
            if place == "after a product" {
                x = c.b.matmul(x, weights)?;
            }
            for shape in [shape![15, 7, 8], shape![4, 21, 10], shape![6, 10, 14]].iter().cycle().take(15) {
                x = c.b.transpose(x, &[2, 0, 1])?;
                x = c.b.reshape(x, shape)?;
            }
            let left = c.weights(F32, &[5, 10]);
            Ok(vec![match place {
                "left of a product" => c.b.matmul(x, weights)?,
                "right of a product" => c.b.matmul(left, x)?,
                _ => x,
            }])
        });
    }
    check_modest(&suite);
}

fn check_modest(suite: &Suite) {
    for kernel in
        suite.compiled(&EVERY_LEVEL[0].parse().unwrap()).iter().flat_map(|compiled| &compiled.kernels)
    {
        let length = kernel.to_string().len();
        assert!(length < 200_000, "{} has {length} characters", kernel.name);
    }
    suite.check(&EVERY_LEVEL[..1]);
}

#[test]
fn reductions_of_reductions_are_cut_into_kernels_of_modest_size() {
    let mut suite = Suite::default();
    suite.add("an axis at a time", |c| {
        let shape: Vec<Size> = (0..6).map(|_| c.symbol(&[3, 2])).collect();
        let mut x = c.input(F32, &shape);
        for axis in (1..6).rev() {
            x = c.b.reduce(Combine::Sum, x, &[axis])?;
            x = c.b.max(x, -0.5)?;
        }
        Ok(vec![x])
    });
    check_modest(&suite);
}

/// One random view, reduction or map of `x`.
fn step(c: &mut Case, x: Value) -> Result<Value, Error> {
    let (rank, dtype) = (c.b.rank(x), c.b.dtype(x));
    let axis = c.rng.usize(..rank);
    let size = c.b.axis_size(x, axis)?;
    match c.rng.u8(..11) {
        0 => c.b.move_axis(x, axis, c.rng.usize(..rank)),
        1 if axis + 1 < rank => c.b.merge_axes(x, axis..axis + 2),
        2 => c.b.reverse(x, axis),
        3 => {
            let mut amounts = vec![(Size::from(0), Size::from(0)); rank];
            amounts[axis] = (c.rng.usize(..3).into(), c.rng.usize(..17).into());
            c.b.pad(x, &amounts, 2.0)
        }
        4 => {
            let doubled = c.b.plus(x, x)?;
            c.b.concat(&[doubled, x], axis)
        }
        5 => c.b.reduce([Combine::Sum, Combine::Max, Combine::Min][c.rng.usize(..3)], x, &[axis]),
        6 => {
            let peak = c.b.reduce(Combine::Max, x, &[axis])?;
            c.b.minus(x, peak)
        }
        7 if Size::from(4).known_at_most(&size) => {
            let picks = c.input(I64, &shape![5]);
            c.b.take(x, axis, picks)
        }
        8 if Size::from(3).known_at_most(&size) && rank < 5 => {
            c.b.windows(x, axis, 2, Window { stride: 2, dilation: 2 })
        }
        9 => {
            let counted = c.b.iota(size)?;
            let counted = c.b.cast(counted, dtype)?;
            let counted = c.b.along(counted, axis, rank)?;
            c.b.plus(x, counted)
        }
        _ => c.b.times(x, 3.0),
    }
}

#[test]
fn seeded_chains_of_views_reductions_and_maps() {
    let mut suite = Suite::default();
    for number in 0..60 {
        suite.add(format!("chain {number}"), |c| {
            let size = |_| match c.rng.u8(..5) {
                0 => c.symbol(&[3, 1, 18]),
                _ => [1, 2, 3, 7, 16, 17, 32][c.rng.usize(..7)].into(),
            };
            let shape: Vec<Size> = (0..1 + number % 3).map(size).collect();
            let mut values = vec![c.input([F32, F32, I32, F64, U8][number % 5], &shape)];
            for _ in 0..5 {
                values.push(step(c, values[values.len() - 1])?);
            }
            Ok(if number % 4 == 0 { vec![values[5], values[2], values[5]] } else { vec![values[5]] })
        });
    }
    suite.check(&EVERY_LEVEL[..2]);
}

#[test]
fn a_row_that_is_also_read_for_its_mean_is_reduced_in_vectors() {
    let mut suite = Suite::default();
    suite.add("variance", |c| {
        let x = c.input(F32, &shape![3, 64]);
        let mean = c.b.mean(x, &[1])?;
        let centred = c.b.minus(x, mean)?;
        let squares = c.b.times(centred, centred)?;
        let variance = c.b.mean(squares, &[1])?;
        Ok(vec![c.b.divide(centred, variance)?])
    });
    let compiled = suite.compiled(&EVERY_LEVEL[0].parse().unwrap()).remove(0);
    let [kernel] = &compiled.kernels[..] else { panic!("{:?}", compiled.program.entry_points) };
    let text = kernel.to_string();
    assert!(text.contains("f32x16 = a0[") && !text.contains("f32 = a0["), "{text}");
}

#[test]
fn a_long_row_is_reduced_once_for_its_softmax() {
    let mut suite = Suite::default();
    suite.add("of a transpose", |c| {
        let x = c.input(F32, &shape![300, 20]);
        let rows = c.b.transpose(x, &[1, 0])?;
        Ok(vec![softmax(&mut c.b, rows)?])
    });
    suite.add("of a sum", |c| {
        let x = c.input(F32, &shape![40, 300]);
        let row = c.b.reduce(Combine::Sum, x, &[0])?;
        Ok(vec![softmax(&mut c.b, row)?])
    });
    for Compiled { program, .. } in suite.compiled(&EVERY_LEVEL[0].parse().unwrap()) {
        let Some(Step::Dispatch(softmax)) = program.steps.last() else { panic!("{:?}", program.steps) };
        assert!(
            program.entry_points[softmax.entry_point].starts_with("reduce"),
            "{:?}",
            program.entry_points
        );
        assert!(softmax.grid[0].is(1), "a row is cut into {} pieces", softmax.grid[0]);
    }
    suite.check(&EVERY_LEVEL[..1]);
}

#[test]
fn transposes_are_turned_in_registers() {
    let mut suite = Suite::default();
    for (dtype, channels) in [(F32, 2), (F32, 3), (U8, 4), (F16, 7), (I32, 33)] {
        for order in [[0, 2, 3, 1], [0, 3, 1, 2]] {
            suite.add(format!("{channels} channels of {dtype} by {order:?}"), |c| {
                let width = if channels % 2 == 1 { c.symbol(&[1, 16, 35]) } else { 19.into() };
                let shape =
                    if order[1] == 2 { shape![2, channels, 3, width] } else { shape![2, 3, width, channels] };
                let x = c.input(dtype, &shape);
                Ok(vec![c.b.transpose(x, &order)?])
            });
        }
    }
    suite.expect_kernel("transpose");
    suite.check(EVERY_LEVEL);
}

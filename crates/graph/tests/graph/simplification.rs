//! What the builder leaves out of a graph, and what it must not.

use precast_graph::{Builder, Map, Op, Unary};
use precast_tensor::{DType, Tensor};

use crate::{Outcome, assert_text, extent, finish, floats, input, shape};

#[test]
fn views_compose_and_equal_nodes_are_shared() -> Outcome {
    let mut g = Builder::importing();
    let x = input(&mut g, "x", DType::F32, &shape(&[2, 3, 4]));
    let turned = g.transpose(x, &[1, 2, 0])?;
    let back = g.transpose(turned, &[2, 0, 1])?;
    let flat = g.reshape(back, &shape(&[24]))?;
    let rows = g.reshape(flat, &shape(&[6, 4]))?;
    let (a, b) = (g.unary(Unary::Exp, rows)?, g.unary(Unary::Exp, rows)?);
    let sum = g.plus(a, b)?;
    let lines = [
        "%0: f32[2, 3, 4] = input(0)",
        "%1: f32[6, 4] = reshape %0",
        "%2: f32[6, 4] = exp %1",
        "%3: f32[6, 4] = add %2, %2",
        "return %3",
    ];
    assert_text(&finish(g, &[sum]), &lines);
    Ok(())
}

#[test]
fn a_transpose_of_a_square_is_not_an_identity() -> Outcome {
    let mut g = Builder::importing();
    let x = input(&mut g, "x", DType::F32, &shape(&[3, 3]));
    assert_ne!(g.transpose(x, &[1, 0])?, x);
    Ok(())
}

#[test]
fn casts_cancel_only_where_nothing_is_lost() -> Outcome {
    let mut g = Builder::importing();
    for (outer, inner, cancels) in [
        (DType::F16, DType::F32, true),
        (DType::F32, DType::F16, false),
        (DType::F16, DType::BF16, false),
        (DType::I32, DType::I64, true),
        (DType::I32, DType::F32, false),
        (DType::I64, DType::I32, false),
    ] {
        let x = input(&mut g, "x", outer, &shape(&[2]));
        let there = g.cast(x, inner)?;
        assert_eq!(g.cast(there, outer)? == x, cancels, "{outer} through {inner}");
    }
    Ok(())
}

#[test]
fn a_repeated_scalar_stays_one_scalar() -> Outcome {
    let mut g = Builder::importing();
    let n = extent(&mut g, "n");
    let twos = g.full(DType::F32, &[n, (1i64 << 30).into()], 2)?;
    let sixes = g.times(twos, 3)?;
    let sixes = g.transpose(sixes, &[1, 0])?;
    assert_text(
        &finish(g, &[sixes]),
        &["%0: f32[1, 1] = constant(6.0)", "%1: f32[1073741824, s0] = broadcast %0", "return %1"],
    );
    Ok(())
}

#[test]
fn small_constants_fold_but_large_and_quantised_ones_do_not() -> Outcome {
    let mut g = Builder::importing();
    let (small, large) =
        (g.constant(floats(&[2], &[1.0, 4.0])), g.constant(Tensor::vector(vec![4f32; 10_000])));
    let (small, large) = (g.unary(Unary::Sqrt, small)?, g.unary(Unary::Sqrt, large)?);
    assert_eq!((g.known(small), g.known(large)), (Some(floats(&[2], &[1.0, 2.0])), None));

    let (codes, scale, zero) =
        (g.constant(Tensor::vector(vec![1i8, 2])), g.scalar(DType::F32, 0.5)?, g.scalar(DType::I8, 0)?);
    let real = g.map(Map::Dequantise, &[codes, scale, zero], DType::F32)?;
    assert_eq!(g.node(real).op, Op::Map(Map::Dequantise));
    Ok(())
}

#[test]
fn a_quotient_is_rounded_down_even_at_the_ends_of_the_range() -> Outcome {
    let mut g = Builder::importing();
    let a = g.constant(Tensor::vector(vec![i32::MIN, i32::MAX, -7, 7, -6]));
    let b = g.constant(Tensor::vector(vec![3, -3, 2, 2, 3]));
    let quotient = g.floor_divide(a, b)?;
    assert_eq!(g.known(quotient), Some(Tensor::vector(vec![-715_827_883, -715_827_883, -4, 3, -2])));
    Ok(())
}

//! The corners of the primitives' meanings that the IR's documentation promises.

use half::{bf16, f16};
use precast_graph::{Binary, Builder, Combine, Unary, tensor_of, to_f64};
use precast_tensor::{DType, Tensor};

use crate::{Outcome, finish, floats, input, run, shape};

#[test]
fn half_floats_agree_with_the_half_crate() {
    let codes = Tensor::vector((0..=u16::MAX).map(f16::from_bits).collect());
    for (ours, code) in to_f64(&codes).into_iter().zip(0..=u16::MAX) {
        let theirs = f16::from_bits(code).to_f64();
        assert!(ours.to_bits() == theirs.to_bits() || ours.is_nan() && theirs.is_nan(), "{code:#x}");
    }
    // These steps through all of f32 land on ties, and on both sides of them.
    let bits =
        (0..=u32::MAX).step_by(1 << 12).flat_map(|bits| [bits.wrapping_sub(1), bits, bits + 1]).step_by(7);
    let singles: Vec<_> = bits.map(f32::from_bits).filter(|x| !x.is_nan()).collect();
    let doubles: Vec<_> = singles.iter().map(|&x| x.into()).collect();
    let rounded = |dtype| tensor_of(dtype, [doubles.len()], &doubles);
    assert_eq!(rounded(DType::F16), Tensor::vector(singles.iter().map(|&x| f16::from_f32(x)).collect()));
    assert_eq!(rounded(DType::BF16), Tensor::vector(singles.iter().map(|&x| bf16::from_f32(x)).collect()));
}

#[test]
fn casts_overflow_as_documented() {
    let values = [1e30, -1e30, f64::NAN, 2.5];
    let (infinity, nan) = (f64::INFINITY, f64::NAN);
    for (dtype, expected) in [
        (DType::I8, [127.0, -128.0, 0.0, 2.0]),
        (DType::U4, [15.0, 0.0, 0.0, 2.0]),
        (DType::Bool, [1.0; 4]),
        (DType::F8E5M2, [infinity, -infinity, nan, 2.5]),
        (DType::F8E4M3Fn, [nan, nan, nan, 2.5]),
        (DType::F8E4M3Fnuz, [nan, nan, nan, 2.5]),
        (DType::F4E2M1, [6.0, -6.0, -0.0, 2.0]),
        (DType::F6E2M3, [7.5, -7.5, -0.0, 2.5]),
        (DType::F6E3M2, [28.0, -28.0, -0.0, 2.5]),
    ] {
        assert_eq!(
            format!("{:?}", to_f64(&tensor_of(dtype, [4], &values))),
            format!("{expected:?}"),
            "{dtype}"
        );
    }
}

#[test]
fn integers_wrap_and_never_trap() -> Outcome {
    use Binary::{Div, Mul, Pow, Rem, Shl, Shr};
    let cases = [
        (Div, 7, 0, 0),
        (Div, -7, 2, -3),
        (Div, i64::MIN, -1, i64::MIN),
        (Rem, -7, 2, -1),
        (Rem, 7, 0, 0),
        (Mul, i64::MAX, 2, -2),
        (Pow, 3, 41, 3i64.wrapping_pow(41)),
        (Pow, -1, -3, -1),
        (Pow, 2, -1, 0),
        (Shl, 1, 64, 0),
        (Shr, -8, -1, -1),
    ];
    let mut g = Builder::importing();
    for (function, a, b, expected) in cases {
        let result = g.binary(function, a, b)?;
        assert_eq!(g.known(result), Some(Tensor::scalar(expected)), "{function:?} of {a} and {b}");
    }
    Ok(())
}

#[test]
fn a_sort_is_stable_both_ways_and_puts_nan_above_all() -> Outcome {
    let mut g = Builder::importing();
    let x = g.constant(floats(&[5], &[1.0, f64::NAN, f64::INFINITY, 1.0, 0.0]));
    let (up, down) = (g.sort(x, false)?, g.sort(x, true)?);
    assert_eq!(g.known(up), Some(Tensor::vector(vec![4i64, 0, 3, 2, 1])));
    assert_eq!(g.known(down), Some(Tensor::vector(vec![1i64, 2, 0, 3, 4])));
    Ok(())
}

#[test]
fn no_elements_reduce_to_the_identity() -> Outcome {
    let mut g = Builder::importing();
    let x = g.constant(floats(&[0], &[]));
    for (combine, identity) in
        [(Combine::Sum, 0.0), (Combine::Product, 1.0), (Combine::Max, f64::NEG_INFINITY)]
    {
        let total = g.reduce(combine, x, &[0])?;
        assert_eq!(g.known(total), Some(floats(&[1], &[identity])));
    }
    Ok(())
}

#[test]
fn an_index_counts_from_either_end_and_no_further() -> Outcome {
    let mut g = Builder::importing();
    let (table, index) =
        (g.constant(floats(&[3], &[5.0, 6.0, 7.0])), input(&mut g, "index", DType::I32, &shape(&[])));
    let element = g.take(table, 0, index)?;
    let model = finish(g, &[element]);
    let at = |index: i32| run(&model, &[Tensor::scalar(index)]).ok().map(|outputs| outputs[0].1[0]);
    assert_eq!([-4, -3, 2, 3].map(at), [None, Some(5.0), Some(7.0), None]);
    Ok(())
}

#[test]
fn the_inverse_cosh_of_less_than_one_is_nan() -> Outcome {
    let mut g = Builder::importing();
    let x = g.constant(floats(&[5], &[0.5, -1.0, -3.0, -44096.0, -1e7]));
    let y = g.unary(Unary::Acosh, x)?;
    assert!(run(&finish(g, &[y]), &[])?[0].1.iter().all(|y| y.is_nan()));
    Ok(())
}

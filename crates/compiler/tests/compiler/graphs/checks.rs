//! The checks themselves must pass what is right, and fail what is wrong.

use precast_graph::{Combine, Error, Map, Unary, Value, tensor_of, to_f64};
use precast_harness::{Bounded, Latitude, bounds};
use precast_tensor::DType::{F32, I32, U8};
use precast_tensor::{DType, Tensor};

use super::trial::{Kind, Trial};
use crate::shape;
use crate::suite::Case;

/// The bounds of a function of one vector.
fn bounds_of(
    dtype: DType,
    x: &[f64],
    build: impl FnOnce(&mut Case, Value) -> Result<Value, Error>,
) -> Bounded {
    let (model, _) = Case::build(0, |c| {
        let input = c.input(dtype, &shape![x.len()]);
        Ok(vec![build(c, input)?])
    });
    bounds(&model, &[tensor_of(dtype, [x.len()], x)], Latitude::default()).unwrap().remove(0)
}

fn allows(bounds: &Bounded, elements: &[f64]) -> bool {
    bounds.fault(&tensor_of(bounds.tensor.dtype(), bounds.tensor.shape(), elements)).is_none()
}

#[test]
fn an_outlier_hides_no_error_beside_it() {
    let sums = bounds_of(F32, &[-1e30, 0.25, 0.5, 0.75, f64::INFINITY, 1.0], |c, x| {
        let pairs = c.b.reshape(x, &shape![3, 2])?;
        c.b.reduce(Combine::Sum, pairs, &[1])
    });
    assert!(allows(&sums, &[-1e30, 1.25, f64::INFINITY]));
    assert!(!allows(&sums, &[-1e30, 1.25001, f64::INFINITY]));
    assert!(!allows(&sums, &[-1e30, f64::NAN, f64::INFINITY]));
    assert!(!allows(&sums, &[-1e30, 1.25, f64::NAN]));
}

#[test]
fn a_sum_may_take_any_order_but_not_stall() {
    let sum = |x: &[f64]| bounds_of(F32, x, |c, x| c.b.reduce(Combine::Sum, x, &[0]));
    let cancelling = sum(&[1e8, 1.0, -1e8]);
    assert!(allows(&cancelling, &[0.0]) && allows(&cancelling, &[1.0]) && !allows(&cancelling, &[100.0]));

    let terms = vec![0.7f32; 1 << 16];
    let long = sum(&vec![terms[0].into(); terms.len()]);
    let in_blocks: f32 = terms.chunks(256).map(|block| block.iter().sum::<f32>()).sum();
    assert!(allows(&long, &[in_blocks.into()]) && !allows(&long, &[terms.iter().sum::<f32>().into()]));
}

#[test]
fn only_a_close_call_may_go_either_way() {
    let floors = bounds_of(F32, &[1e-9, 1.0], |c, x| {
        let powers = c.b.unary(Unary::Exp, x)?;
        c.b.unary(Unary::Floor, powers)
    });
    assert!(allows(&floors, &[0.0, 2.0]) && allows(&floors, &[1.0, 2.0]) && !allows(&floors, &[1.0, 3.0]));
}

#[test]
fn a_large_offset_may_not_swallow_a_code() {
    let codes = bounds_of(I32, &[1e9 + 10.0], |c, x| {
        let centred = c.b.minus(x, 1e9)?;
        let operands = [c.b.cast(centred, F32)?, c.b.scalar(F32, 0.5)?, c.b.scalar(U8, 0)?];
        c.b.map(Map::Quantise, &operands, U8)
    });
    assert!(allows(&codes, &[21.0]) && !allows(&codes, &[22.0]) && !allows(&codes, &[0.0]));
}

/// One bit is within the bounds of a sum, so only a comparison of two runs can see it.
#[test]
fn a_last_bit_that_depends_on_other_items_or_far_pixels_is_a_fault() {
    for kind in [Kind::Batch, Kind::ReceptiveField] {
        let changes = (0..).filter(|&seed| Kind::of(seed) == kind).take(4).filter_map(|seed| {
            let mut trial = Trial::new(seed);
            trial.draw();
            let mut outputs: Vec<Vec<Tensor>> =
                trial.runs.iter().map(|run| vec![run.expected[0].tensor.clone()]).collect();
            assert_eq!(trial.fault(&outputs, false), None);
            let y = &mut outputs[1][0];
            let raised: Vec<f64> = to_f64(y).into_iter().map(|y| (y as f32).next_up().into()).collect();
            *y = tensor_of(F32, y.shape(), &raised);
            trial.fault(&outputs, false).filter(|fault| fault.contains("has changed"))
        });
        assert!(changes.count() >= 3, "{kind:?}");
    }
}

//! Faults that are put in on purpose are found and located, and rounding is not taken for one.

use precast_graph::{
    Builder, Combine, Map, Model, Op, Type, Unary, Value, Window, interpret_observed, tensor_of, to_f64,
};
use precast_tensor::{DType, Tensor};

use super::reference::Reference;
use super::{Comparison, imported, kernels};
use crate::Progress;

const TOLERANCE: f64 = 1e-4;

type Built = Result<Value, precast_graph::Error>;

fn floats(shape: &[usize], values: &[f64]) -> Tensor {
    tensor_of(DType::F32, shape, values)
}

fn random(shape: &[usize], seed: u64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..shape.iter().product()).map(|_| 2.0 * random.f64() - 1.0).collect()
}

fn model(x: &Tensor, build: impl FnOnce(&mut Builder, Value) -> Built) -> Model {
    let mut g = Builder::importing();
    let x = g.input("x", Type::from(x)).unwrap();
    let y = build(&mut g, x).unwrap();
    g.into_model(vec![("y".into(), y)])
}

/// The values that `model` computes in the nodes whose names begin with `stored`, and its output.
fn results(model: &Model, x: &Tensor) -> Vec<(Value, Tensor)> {
    let mut results = Vec::new();
    let mut keep = |at: &precast_graph::Evaluation, tensor: Tensor| {
        let node = &model.graph[at.value];
        if (node.origin.starts_with("stored") && matches!(node.op, Op::Map(_)))
            || model.graph.outputs.contains(&at.value)
        {
            results.push((at.value, tensor.clone()));
        }
        tensor
    };
    interpret_observed(model, std::slice::from_ref(x), &mut keep).unwrap();
    results
}

/// The verdict on a kernel that computes all of `model`, and whose result `spoil` has changed.
fn kernel_verdict(model: &Model, x: &Tensor, spoil: impl FnOnce(&mut [f64])) -> Comparison {
    let (value, right) = results(model, x).pop().unwrap();
    let mut values = to_f64(&right);
    spoil(&mut values);
    let result = tensor_of(right.dtype(), right.shape(), &values);
    let reference = Reference { model, inputs: std::slice::from_ref(x), progress: &Progress::default() };
    kernels::judge(reference, &[(value, &result)], &[], TOLERANCE).0.remove(0).unwrap()
}

/// The verdict on a model that a pass has made into `rewritten`, and the node that is blamed.
fn imported_verdict(model: &Model, rewritten: &Model, x: &Tensor) -> (Comparison, Option<String>) {
    let results = results(rewritten, x);
    let results: Vec<_> = results.iter().map(|(value, tensor)| (*value, tensor)).collect();
    let reference = Reference { model, inputs: std::slice::from_ref(x), progress: &Progress::default() };
    let (output, found) = results[results.len() - 1];
    let (mut verdicts, unmatched) = imported::judge(reference, &results, &[found], TOLERANCE);
    let first = imported::first_unmatched(&rewritten.graph, output, &results, &unmatched);
    (verdicts.remove(0), first.map(|value| rewritten.graph[value].origin.to_string()))
}

#[test]
fn an_outlier_excuses_only_the_elements_that_it_reaches() {
    let mut pixels = random(&[64], 0);
    pixels[20] = 1e9;
    let x = floats(&[1, 64, 1], &pixels);
    let model = model(&x, |g, x| {
        let weights = g.constant(floats(&[1, 3, 1, 1], &[0.5, 1e-9, -0.5]));
        g.conv(x, weights, &[Window { stride: 1, dilation: 1 }], DType::F32)
    });
    assert!(kernel_verdict(&model, &x, |y| y[20] += 100.0).agrees);
    for (position, spoiled) in [(21, 0.01), (19, 0.01), (40, f64::NAN), (41, f64::INFINITY)] {
        let verdict = kernel_verdict(&model, &x, |y| y[position] += spoiled);
        let wrong = verdict.wrong.unwrap();
        assert_eq!((verdict.agrees, wrong.count, wrong.index), (false, 1, vec![0, position, 0]));
    }
}

#[test]
fn a_sum_that_cancels_may_keep_the_rounding_of_its_terms() {
    let x = floats(&[2, 2], &[1000.0, -1000.0, 0.5, 0.25]);
    let model = model(&x, |g, x| g.reduce(Combine::Sum, x, &[1]));
    assert!(kernel_verdict(&model, &x, |y| y[0] += 1e-3).agrees);
    assert!(!kernel_verdict(&model, &x, |y| y[1] += 1e-3).agrees);
    assert!(!kernel_verdict(&model, &x, |y| y[0] += 0.1).agrees);
}

#[test]
fn only_a_near_tie_may_round_either_way() {
    let x = floats(&[2], &[1.250001, 0.6]);
    let model = model(&x, |g, x| g.plus(x, x).and_then(|sum| g.unary(Unary::Round, sum)));
    let is_accepted = |result: [f64; 2]| kernel_verdict(&model, &x, |y| y.copy_from_slice(&result)).agrees;
    assert_eq!(
        [[3.0, 1.0], [2.0, 1.0], [5.0, 1.0], [3.0, 2.0], [f64::NAN, 1.0]].map(is_accepted),
        [true, true, false, false, false]
    );
}

#[test]
fn only_a_near_tie_may_change_which_element_is_greatest() {
    let x = floats(&[2, 3], &[1.0, 1.000001, 0.0, 1.0, 2.0, 0.0]);
    let model = model(&x, |g, x| {
        let x = g.times(x, 3)?;
        let greatest = g.reduce(Combine::Max, x, &[1])?;
        g.equal(x, greatest)
    });
    assert!(kernel_verdict(&model, &x, |y| y.swap(0, 1)).agrees);
    assert!(!kernel_verdict(&model, &x, |y| y[4] = 0.0).agrees);
}

/// Twelve quantised layers. `change` stands for a pass: it is given each layer's number and its sums.
fn layers(x: &Tensor, change: impl Fn(&mut Builder, usize, Value) -> Built) -> Model {
    model(x, |g, mut x| {
        for layer in 0..12 {
            g.set_origin(format!("layer {layer}").into());
            let (scale, zero) = (g.scalar(DType::F32, 0.02)?, g.scalar(DType::I8, 0)?);
            let weights: Vec<_> = random(&[32, 32], layer as u64).iter().map(|weight| 0.3 * weight).collect();
            let weights = g.constant(floats(&[32, 32], &weights));
            let sums = g.matmul(x, weights)?;
            let sums = change(g, layer, sums)?;
            g.set_origin(format!("stored {layer}").into());
            let codes = g.map(Map::Quantise, &[sums, scale, zero], DType::I8)?;
            g.set_origin("".into());
            x = g.map(Map::Dequantise, &[codes, scale, zero], DType::F32)?;
        }
        Ok(x)
    })
}

#[test]
fn a_wrong_pass_is_found_among_layers_whose_codes_rightly_move() {
    let x = floats(&[64, 32], &random(&[64, 32], 99));
    let model = layers(&x, |_, _, sums| Ok(sums));
    let rounded = layers(&x, |g, _, sums| g.times(sums, 1.00002));
    let (verdict, _) = imported_verdict(&model, &rounded, &x);
    assert!(verdict.agrees, "{verdict:?}");
    assert!(results(&model, &x).pop().unwrap().1 != results(&rounded, &x).pop().unwrap().1);

    for (at, factor) in [(5, 1.1), (6, 1.5), (11, 1.05)] {
        let wrong = layers(&x, |g, layer, sums| if layer == at { g.times(sums, factor) } else { Ok(sums) });
        let (verdict, blamed) = imported_verdict(&model, &wrong, &x);
        assert_eq!((verdict.agrees, blamed), (false, Some(format!("stored {at}"))));
    }
}

#[test]
fn a_slight_fault_is_found_behind_many_norms() {
    let x = floats(&[8, 32], &random(&[8, 32], 99));
    let build = |factor: f64| {
        model(&x, |g, mut x| {
            for layer in 0..16 {
                let weights = g.constant(floats(&[32, 32], &random(&[32, 32], layer)));
                let mixed = g.matmul(x, weights)?;
                let mixed = g.times(mixed, if layer == 2 { 0.2 * factor } else { 0.2 })?;
                let sum = g.plus(x, mixed)?;
                let mean = g.mean(sum, &[1])?;
                let centred = g.minus(sum, mean)?;
                let squares = g.times(centred, centred)?;
                let variance = g.mean(squares, &[1])?;
                let deviation = g.unary(Unary::Sqrt, variance)?;
                g.set_origin(format!("stored {layer}").into());
                x = g.divide(centred, deviation)?;
                g.set_origin("".into());
            }
            Ok(x)
        })
    };
    assert!(imported_verdict(&build(1.0), &build(1.00001), &x).0.agrees);
    let (verdict, blamed) = imported_verdict(&build(1.0), &build(1.05), &x);
    assert_eq!((verdict.agrees, blamed.as_deref()), (false, Some("stored 2")));
}

#[test]
fn only_neighbours_that_nearly_tie_may_be_sorted_either_way() {
    let x = floats(&[4], &[1.0, 1.000001, 2.0, 3.0]);
    let model = model(&x, |g, x| g.times(x, 3).and_then(|x| g.sort(x, false)));
    assert!(kernel_verdict(&model, &x, |y| y.swap(0, 1)).agrees);
    assert!(!kernel_verdict(&model, &x, |y| y.swap(2, 3)).agrees);
}

#[test]
fn a_result_is_recognised_with_its_axes_in_another_order() {
    let x = floats(&[4, 4, 4], &random(&[4, 4, 4], 0));
    let build = |order: [usize; 3], back: [usize; 3], last: f64| {
        model(&x, |g, x| {
            let turned = g.transpose(x, &order)?;
            g.set_origin("stored first".into());
            let first = g.unary(Unary::Exp, turned)?;
            g.set_origin("second".into());
            let second = g.plus(first, last)?;
            g.transpose(second, &back)
        })
    };
    let (verdict, blamed) =
        imported_verdict(&build([0, 1, 2], [0, 1, 2], 1.0), &build([1, 2, 0], [2, 0, 1], 2.0), &x);
    assert_eq!((verdict.agrees, blamed.as_deref()), (false, Some("second")));
}

#[test]
fn a_value_that_is_close_to_the_one_before_raises_no_alarm() {
    let x = floats(&[64], &random(&[64], 0));
    let model = model(&x, |g, x| {
        g.set_origin("stored".into());
        let first = g.unary(Unary::Exp, x)?;
        g.set_origin("fused".into());
        let close = g.times(first, 1.00005)?;
        g.minus(close, first)
    });
    assert!(imported_verdict(&model, &model, &x).0.agrees);
}

#[test]
fn the_pass_that_loses_a_small_value_beside_a_large_offset_is_named() {
    let x = Tensor::vector((0..8).map(|n| 1_000_000_000 + n).collect::<Vec<i32>>());
    let right = model(&x, |g, x| {
        let small = g.minus(x, 1_000_000_000)?;
        let small = g.cast(small, DType::F32)?;
        g.times(small, 0.5)
    });
    let wrong = model(&x, |g, x| {
        let large = g.cast(x, DType::F32)?;
        g.mul_add(large, 0.5, -5e8)
    });
    let stages = [("import", &right), ("harmless", &right), ("distribute", &wrong), ("later", &wrong)];
    let (stages, inputs) = (stages.map(|(name, model)| (name.to_owned(), model.clone())), [x]);
    let reference = Reference { model: &right, inputs: &inputs, progress: &Progress::default() };
    assert_eq!(imported::first_wrong_stage(reference, &stages, &inputs, TOLERANCE), Some("distribute"));
    assert_eq!(imported::first_wrong_stage(reference, &stages[..2], &inputs, TOLERANCE), None);
}

#[test]
fn what_a_loop_that_ends_early_never_wrote_is_not_compared() {
    let x = floats(&[2], &[1.0, 2.0]);
    let model = model(&x, |g, x| {
        let [yes, no] = [1.0, 0.0].map(|flag| g.constant(tensor_of(DType::Bool, [], &[flag])));
        Ok(g.repeat(3.into(), true, &[yes, x], |_, _, carried| {
            Built::Ok(carried[1]).map(|x| vec![no, x, x])
        })?[2])
    });
    let stack = model.graph.values().find(|&value| model.graph[value].op == Op::Result(2)).unwrap();
    let (inputs, progress) = (std::slice::from_ref(&x), &Progress::default());
    let left_over = floats(&[3, 2], &[1.0, 2.0, 7e20, f64::NAN, 0.0, 5.0]);
    let is_right = |first_round: [f64; 2]| {
        let output = ("y".to_owned(), floats(&[1, 2], &first_round));
        let (verdicts, _) = kernels::judge(
            Reference { model: &model, inputs, progress },
            &[(stack, &left_over)],
            &[output],
            TOLERANCE,
        );
        verdicts.iter().flatten().all(|verdict| verdict.agrees)
    };
    assert!(is_right([1.0, 2.0]) && !is_right([1.0, 3.0]));
}

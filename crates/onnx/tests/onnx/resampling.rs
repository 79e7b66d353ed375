//! Operators that make an axis longer, where the short way of writing them would not be exact.

use precast_graph::{Op, interpret, tensor_of};
use precast_tensor::{DType, Tensor};

use crate::sketch::*;

#[test]
fn a_transposed_convolution_takes_an_infinity_only_where_its_taps_reach() {
    let axes = [(3, 2, 1), (4, 2, 1), (1, 3, 1), (5, 3, 1), (3, 1, 2), (3, 2, 2), (4, 4, 6), (2, 2, 3)];
    for (rows, columns) in axes.into_iter().zip(axes.into_iter().cycle().skip(3)).chain([(axes[0], axes[0])])
    {
        let [taps, strides, dilations] = [[rows.0, columns.0], [rows.1, columns.1], [rows.2, columns.2]];
        let weights: Vec<f64> = (1..=2 * taps[0] * taps[1]).map(|n| n as f64).collect();
        let attributes = [("strides", strides), ("dilations", dilations)];
        let attributes = attributes.map(|(name, values)| list(name, &values.map(|value| value as i64)));
        let kernel = tensor_of(DType::F32, [1, 2, taps[0], taps[1]], &weights);
        let nodes = [node("y = ConvTranspose x w", attributes)];
        let fixed = model(with(graph("x:f32[1,1,h,3] -> y", nodes.clone()), "w", kernel.clone()));
        let symbolic = model(graph("x:f32[1,1,h,3] w:f32[1,2,k,l] -> y", nodes));

        let x = [1.0, 2.0, 3.0, 4.0, f64::INFINITY, 6.0, 7.0, 8.0, 9.0];
        let [height, width] = [0, 1].map(|n| 2 * strides[n] + (taps[n] - 1) * dilations[n] + 1);
        let mut expected = vec![0.0; 2 * height * width];
        for (at, element) in x.iter().enumerate() {
            for (tap, weight) in weights.iter().enumerate() {
                let row = at / 3 * strides[0] + tap / taps[1] % taps[0] * dilations[0];
                let column = at % 3 * strides[1] + tap % taps[1] * dilations[1];
                expected[(tap / (taps[0] * taps[1]) * height + row) * width + column] += element * weight;
            }
        }
        let inputs = [tensor_of(DType::F32, [1, 1, 3, 3], &x), kernel];
        assert_eq!(run(&imported(&fixed), &inputs[..1])[0], expected, "{rows:?} by {columns:?}");
        assert_eq!(run(&imported(&symbolic), &inputs)[0], expected, "symbolic {rows:?} by {columns:?}");
    }
}

#[test]
fn a_whole_ratio_of_symbolic_sizes_repeats_each_element() {
    let text = |name, value| attribute(name, |attribute| attribute.s = bytes(value));
    let attributes = [text("coordinate_transformation_mode", "asymmetric"), text("nearest_mode", "floor")];
    let nodes = [node("sizes = Shape like", []), node("y = Resize x _ _ sizes", attributes)];
    let model = imported(&model(graph("x:f32[n] like:f32[m] -> y", nodes)));
    let x: Vec<f32> = (0..5001).map(|n| n as f32).collect();
    let found = run(&model, &[floats(&x), floats(&[0.0; 15_003])]).remove(0);
    assert!(found.iter().enumerate().all(|(n, &element)| element == (n / 3) as f64));
}

#[test]
fn everyday_scales_leave_sizes_symbolic() {
    for (scale, expected) in [(2.0, 10), (0.5, 2), (3.0, 15), (1.0, 5)] {
        let graph = graph("x:f32[b,n] -> y", [node("y = Resize x _ scales", [])]);
        let model = imported(&model(with(graph, "scales", floats(&[1.0, scale]))));
        assert!(!model.graph.nodes.iter().any(|node| matches!(node.op, Op::Bind(_))), "{scale}");
        assert_eq!(run(&model, &[tensor_of(DType::F32, [1, 5], &[0.0; 5])])[0].len(), expected);
    }
}

#[test]
fn a_long_axis_is_scaled_as_f32_rounds() {
    let graph = graph("x:f32[b,n] -> y", [node("y = Resize x _ scales", [])]);
    let model = imported(&model(with(graph, "scales", floats(&[1.0, 0.875]))));
    // Seven eighths of this end in .875, which `f32` rounds up to the next whole number.
    let empty = tensor_of(DType::F32, [0, 2_500_001], &[]);
    assert_eq!(interpret(&model, &[empty]).unwrap()[0].shape(), [0, 2_187_501]);
}

#[test]
fn a_falling_range_starts_at_a_positive_zero() {
    let graph = graph("end:f32[] -> y", [node("y = Range start end step", [])]);
    let graph = with(with(graph, "start", Tensor::scalar(0f32)), "step", Tensor::scalar(-1f32));
    let found = run(&imported(&model(graph)), &[Tensor::scalar(-2f32)]).remove(0);
    assert!(found == [0.0, -1.0] && found[0].is_sign_positive(), "{found:?}");
}

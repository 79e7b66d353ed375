//! Symbolic sizes that differ under one name, broadcast, or decide a rank.

use precast_graph::{Model, Op, interpret, tensor_of, to_f64};
use precast_onnx::proto::{GraphProto, NodeProto};
use precast_tensor::{DType, Tensor};

use crate::sketch::*;

fn nodes<const N: usize>(texts: [&str; N]) -> [NodeProto; N] {
    texts.map(|text| node(text, []))
}

fn of(graph: GraphProto) -> Model {
    imported(&model(graph))
}

/// 1, 2, 3 and so on.
fn ramp(shape: &[usize]) -> Tensor {
    let values: Vec<_> = (1..=shape.iter().product::<usize>()).map(|n| n as f64).collect();
    tensor_of(DType::F32, shape.to_vec(), &values)
}

#[track_caller]
fn assert_gives(model: &Model, inputs: &[Tensor], shape: &[usize], values: &[f64]) {
    let output = interpret(model, inputs).unwrap().remove(0);
    assert_eq!((output.shape(), &to_f64(&output)[..]), (shape, values));
}

#[test]
fn sizes_of_one_name_may_differ() {
    let joined = of(graph("a:f32[n] b:f32[n] -> y", [node("y = Concat a b", [int("axis", 0)])]));
    assert_gives(&joined, &[ramp(&[1]), ramp(&[2])], &[3], &[1.0, 1.0, 2.0]);
    let turned = of(graph("x:f32[n,n] -> y", nodes(["y = Transpose x"])));
    assert_gives(&turned, &[ramp(&[1, 2])], &[2, 1], &[1.0, 2.0]);
}

#[test]
fn a_model_that_presumes_nothing_has_no_fallback() {
    let tied = of(graph("a:f32[n,2] b:f32[n,3] -> y", [node("y = Concat a b", [int("axis", 1)])]));
    let plain = of(graph("x:f32[n,m] -> y", nodes(["r = Relu x", "y = Add x r"])));
    assert_eq!([tied.fallbacks.len(), plain.fallbacks.len()], [0, 0]);
    assert!(interpret(&tied, &[ramp(&[1, 2]), ramp(&[2, 3])]).is_err());
}

#[test]
fn either_operand_broadcasts_along_any_axis() {
    let model = of(graph("a:f32[n,m] b:f32[n,k] -> y", nodes(["y = Sub a b"])));
    assert_eq!(model.graph.to_string().matches("slice").count(), 0, "the usual version reads with no step");
    for shapes in (0..81).map(|n| [n % 3, n / 3 % 3, n / 9 % 3, n / 27]) {
        let (a, b) = shapes.split_at(2);
        let common = |axis: usize| match (a[axis], b[axis]) {
            (1, size) | (size, 1) => Some(size),
            (left, right) => (left == right).then_some(left),
        };
        let (inputs, Some((rows, columns))) = ([ramp(a), ramp(b)], common(0).zip(common(1))) else {
            assert!(interpret(&model, &[ramp(a), ramp(b)]).is_err(), "{shapes:?}");
            continue;
        };
        let at =
            |shape: &[usize], n: usize| (n / columns % shape[0] * shape[1] + n % columns % shape[1]) as f64;
        let expected: Vec<_> = (0..rows * columns).map(|n| at(a, n) - at(b, n)).collect();
        assert_gives(&model, &inputs, &[rows, columns], &expected);
    }
}

#[test]
fn products_and_expansions_broadcast() {
    let product = of(graph("a:f32[n,1,2] b:f32[m,2,1] -> y", nodes(["y = MatMul a b"])));
    assert_gives(&product, &[ramp(&[1, 1, 2]), ramp(&[2, 2, 1])], &[2, 1, 1], &[5.0, 11.0]);
    let expanded = of(graph("x:f32[n] shape:i64[1] -> y", nodes(["y = Expand x shape"])));
    assert_gives(&expanded, &[ramp(&[1]), ints(&[3])], &[3], &[1.0; 3]);
    assert_gives(&expanded, &[ramp(&[2]), ints(&[1])], &[2], &[1.0, 2.0]);
    assert!(interpret(&expanded, &[ramp(&[2]), ints(&[3])]).is_err());
}

#[test]
fn layers_that_meet_one_mask_keep_one_size() {
    let layers = nodes(["a = Add x mask", "b = Mul a mask", "c = Sub mask b", "y = Add c x"]);
    let model = of(graph("x:f32[n] mask:f32[n] -> y", layers));
    assert_eq!(model.fallbacks[0].symbols.len(), 3);
    assert_gives(&model, &[floats(&[3.0]), floats(&[1.0, 2.0])], &[2], &[0.0, -5.0]);
}

#[test]
fn one_survivor_broadcasts() {
    let survivors = nodes(["places = NonZero x", "kept = Gather x places", "y = Mul kept w"]);
    let model = of(graph("x:f32[3] w:f32[m] -> y", survivors));
    assert_gives(&model, &[floats(&[0.0, 5.0, 0.0]), ramp(&[2])], &[1, 2], &[5.0, 10.0]);
    assert_gives(&model, &[floats(&[3.0, 5.0, 0.0]), ramp(&[1])], &[1, 2], &[3.0, 5.0]);
}

#[test]
fn a_squeeze_with_no_axes_drops_whichever_sizes_are_one() {
    let model = of(graph("x:f32[a,b,c] -> y", nodes(["y = Squeeze x"])));
    for shape in (0..8).map(|n| [1 + n % 2, 1 + n / 2 % 2 * 2, 1 - n / 4]) {
        let left: Vec<_> = shape.into_iter().filter(|&size| size != 1).collect();
        assert_gives(&model, &[ramp(&shape)], &left, &to_f64(&ramp(&shape)));
    }
    let found =
        of(graph("x:f32[3] -> y", nodes(["places = NonZero x", "at = Squeeze places", "y = Gather x at"])));
    assert_gives(&found, &[floats(&[0.0, 5.0, 7.0])], &[2], &[5.0, 7.0]);
    assert_gives(&found, &[floats(&[0.0, 5.0, 0.0])], &[], &[5.0]);
}

#[test]
fn a_model_that_makes_sense_only_if_a_size_is_one_has_that_version_first() {
    let steps = [node("row = Squeeze x", []), node("y = Concat row w", [int("axis", 0)])];
    let model = of(with(graph("x:f32[n,2] -> y", steps), "w", floats(&[9.0])));
    assert!(model.fallbacks.is_empty());
    assert_gives(&model, &[ramp(&[1, 2])], &[3], &[1.0, 2.0, 9.0]);
}

#[test]
fn the_outcomes_are_limited_and_share_their_weights() {
    let weights = Tensor::vector(vec![0.5f32; 5000]);
    let model = of(with(graph("x:f32[a,b,c,d,e,f] -> y w", nodes(["y = Squeeze x"])), "w", weights));
    let address = |version: &Model| match &version.graph[version.graph.outputs[1]].op {
        Op::Constant(tensor) => tensor.bytes().as_ptr(),
        other => panic!("{other} is no constant"),
    };
    assert_eq!(model.versions().map(address).collect::<Vec<_>>(), [address(&model); 16]);
    assert_says(interpret(&model, &[ramp(&[1; 6])]), "no program was compiled for this run's case");
}

#[test]
fn a_list_of_any_length_cuts_a_sequence() {
    let steps =
        [node("parts = SplitToSequence x sizes", [int("axis", 1)]), node("y = SequenceAt parts i", [])];
    let model = of(graph("x:f32[2,n] sizes:i64[k] i:i64[] -> y", steps));
    let inputs = |sizes: &[i64], position: i64| [ramp(&[2, 3]), ints(sizes), Tensor::scalar(position)];
    assert_gives(&model, &inputs(&[2, 0, 1], 0), &[2, 2], &[1.0, 2.0, 4.0, 5.0]);
    assert_gives(&model, &inputs(&[2, 0, 1], 1), &[2, 0], &[]);
    assert_gives(&model, &inputs(&[2, 0, 1], 2), &[2, 1], &[3.0, 6.0]);
    assert_says(interpret(&model, &inputs(&[2, 2], 0)), "add up to 4");
    assert!(interpret(&model, &inputs(&[4, -1], 0)).is_err());
}

#[test]
fn a_bag_is_cut_at_offsets_that_a_kernel_picks() {
    // This is how PyTorch's dynamo exporter writes one bag of an `EmbeddingBag`.
    let steps = nodes([
        "i = Abs given",
        "j = Add i one",
        "k = Add i two",
        "start = Slice offsets i j",
        "end = Slice offsets j k",
        "bag = Slice x start end",
        "y = ReduceMean bag",
    ]);
    let bag = graph("x:f32[n] offsets:i64[m] picks:i64[99] -> y", steps);
    let mut bag = with(with(bag, "one", ints(&[1])), "two", ints(&[2]));
    bag.node.push(node("given = ReduceMax picks", []));
    let model = of(bag);
    for (number, mean) in [(0, 1.5), (1, 0.0), (2, 4.0)] {
        assert_gives(&model, &[ramp(&[5]), ints(&[0, 2, 2, 5]), ints(&[number; 99])], &[1], &[mean]);
    }
}

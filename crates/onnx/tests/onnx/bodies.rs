//! Functions, branches, loops, and the sequences that pass through them.

use precast_graph::{interpret, tensor_of};
use precast_onnx::proto::{AttributeProto, ModelProto, NodeProto};
use precast_tensor::{DType, Tensor};

use crate::sketch::*;

fn flag(value: bool) -> Tensor {
    tensor_of(DType::Bool, [], &[value.into()])
}

fn arms(then: impl Into<Vec<NodeProto>>, otherwise: impl Into<Vec<NodeProto>>) -> [AttributeProto; 2] {
    [body("then_branch", graph("-> r", then)), body("else_branch", graph("-> r", otherwise))]
}

#[test]
fn functions_pass_attributes_on_and_have_defaults() {
    let refer = |name, to| attribute(name, |attribute| attribute.ref_attr_name = bytes(to));
    let float = |name, value| attribute(name, |attribute| attribute.f = value);
    let mut inner = function("Leak", [node("y = LeakyRelu x", [refer("alpha", "slope")])]);
    inner.attribute_proto.push(float("slope", 0.5));
    let outer = function("Outer", [node("y = local:Leak x", [refer("slope", "given")])]);
    let calls = [node("a = local:Outer x", [float("given", 0.25)]), node("b = local:Outer x", [])];
    let model =
        imported(&ModelProto { functions: vec![outer, inner], ..model(graph("x:f32[1] -> a b", calls)) });
    assert_eq!(run(&model, &[floats(&[-8.0])]), [[-2.0], [-4.0]]);
    assert_eq!(&*model.graph[model.graph.outputs[0]].origin, "a/y/y");
}

#[test]
fn a_choice_of_rank_by_shape_has_a_version_for_each() {
    // This is how PyTorch writes `squeeze(0)` of an axis whose size it does not know.
    let choice = node("y = If single", arms([node("r = Squeeze x zero", [])], [node("r = Identity x", [])]));
    let nodes = [node("n = Shape x", [int("end", 1)]), node("single = Equal n one", []), choice];
    let file =
        |signature| model(with(with(graph(signature, nodes.clone()), "zero", ints(&[0])), "one", ints(&[1])));
    let symbolic = imported(&file("x:f32[n,2] -> y"));
    for (rows, shape) in [(1, &[2][..]), (3, &[3, 2])] {
        let x = tensor_of(DType::F32, [rows, 2], &vec![0.0; 2 * rows]);
        assert_eq!(interpret(&symbolic, &[x]).unwrap()[0].shape(), shape);
    }
    assert_eq!(
        imported(&file("x:f32[1,2] -> y")).graph.to_string(),
        "%0: f32[1, 2] = input(0)\n%1: f32[2] = reshape %0  # r\nreturn %1\n"
    );
}

#[test]
fn a_branch_that_makes_no_sense_fails_only_when_taken() {
    let choice = node("y = If c", arms([node("r = Reshape x five", [])], [node("r = Neg x", [])]));
    let model = imported(&model(with(graph("c:bool[] x:f32[2] -> y", [choice]), "five", ints(&[5]))));
    assert_eq!(run(&model, &[flag(false), floats(&[1.0, 2.0])]), [[-1.0, -2.0]]);
    assert_says(
        interpret(&model, &[flag(true), floats(&[1.0, 2.0])]),
        "2 elements cannot be given a shape that holds 5",
    );
}

#[test]
fn branches_may_give_sequences_of_different_lengths() {
    let choice = node(
        "s = If c",
        arms([node("r = SequenceConstruct x w", [])], [node("r = SequenceConstruct w", [])]),
    );
    let nodes =
        [choice, node("y = ConcatFromSequence s", [int("axis", 0)]), node("n = SequenceLength s", [])];
    let model = imported(&model(with(graph("c:bool[] x:f32[n] -> y n", nodes), "w", floats(&[9.0]))));
    assert_eq!(run(&model, &[flag(true), floats(&[1.0, 2.0])]), [vec![1.0, 2.0, 9.0], vec![2.0]]);
    assert_eq!(run(&model, &[flag(false), floats(&[1.0, 2.0])]), [vec![9.0], vec![1.0]]);
}

#[test]
fn a_sequence_of_unknown_length_is_mapped_and_indexed() {
    let square = body("body", graph("e -> r", [node("r = Mul e e", [])]));
    let nodes = [
        node("s = SplitToSequence x two", []),
        node("t = SequenceMap s", [square]),
        node("y = SequenceAt t i", []),
    ];
    let model = imported(&model(with(graph("x:f32[n] i:i64[] -> y", nodes), "two", Tensor::scalar(2i64))));
    let inputs = |position: i64| [floats(&[1.0, 2.0, 3.0, 4.0, 5.0]), Tensor::scalar(position)];
    assert_eq!(run(&model, &inputs(1)), [[9.0, 16.0]]);
    assert_eq!(run(&model, &inputs(-1)), [[25.0]]);
    assert_says(interpret(&model, &inputs(3)), "the position 3 is out of the sequence's range");
}

#[test]
fn a_loop_ends_at_its_count_or_its_bodys_condition() {
    let round = with(
        graph("i c a -> low b a", [node("b = Add a a", []), node("low = Less b limit", [])]),
        "limit",
        floats(&[10.0]),
    );
    let model = imported(&model(graph(
        "n:i64[] x:f32[1] -> y all",
        [node("y all = Loop n _ x", [body("body", round)])],
    )));
    let outputs = |trips: i64| run(&model, &[Tensor::scalar(trips), floats(&[1.0])]);
    assert_eq!(outputs(3), [vec![8.0], vec![1.0, 2.0, 4.0]]);
    assert_eq!(outputs(9), [vec![16.0], vec![1.0, 2.0, 4.0, 8.0]]);
    assert_eq!(outputs(-1), [vec![1.0], vec![]]);
}

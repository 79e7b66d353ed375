//! Malformed and oversized models get an error, and large ones cost what their size suggests.

use precast_onnx::proto::{GraphProto, ModelProto, NodeProto};
use precast_onnx::{Error, import};
use prost::Message;

use crate::sketch::*;

/// Nodes that apply `template` to `t0`, `t1` and so on, where `@` stands for the tensor before.
fn chain(length: usize, template: &str) -> Vec<NodeProto> {
    let link = |n: usize| {
        node(&format!("t{} = {}", n + 1, template.replace('@', &format!("t{n}"))), [int("axis", 0)])
    };
    (0..length).map(link).collect()
}

#[test]
fn broken_wiring_is_named() {
    let refused = |nodes: &[&str], words| {
        let nodes: Vec<_> = nodes.iter().map(|text| node(text, [])).collect();
        assert_refused(&model(graph("x:f32[2] i:i64[2] -> y", nodes)), words);
    };
    refused(&["y = Add x z", "z = Neg y"], "depends on its own result");
    refused(&["y = Neg y"], "node \"y\" depends on its own result");
    refused(&["y = Add x ghost"], "node \"y\" (Add): nothing gives the tensor \"ghost\"");
    refused(&["z = Neg x"], "nothing gives the tensor \"y\"");
    refused(&["y = Neg x", "y = Abs x"], "two tensors are called \"y\"");
    refused(&["y = Add x"], "its input 1 is missing");
    refused(&["y z = Neg x"], "too many outputs");
    refused(&["y = Add x i"], "different element types, f32 and i64");
    refused(&["y = Cast x"], "its attribute \"to\" is missing");
}

#[test]
fn a_cut_off_file_is_unreadable_wherever_it_is_cut() {
    let file =
        ModelProto { opset_import: Vec::new(), ..model(with(graph("-> w", []), "w", floats(&[1.0; 9]))) };
    let whole = file.encode_to_vec();
    for length in 0..whole.len() {
        let result = import(whole[..length].to_vec().into(), &Default::default(), |_| unreachable!());
        assert!(matches!(result, Err(Error::Unreadable(_))), "{length} bytes");
    }
}

#[test]
fn opsets_whose_meaning_is_not_known_are_refused() {
    let file = |opset_import| ModelProto {
        opset_import,
        ..model(graph("x:f32[2] -> y", [node("y = Add x x", [])]))
    };
    assert_refused(&file(opset(6)), "it is known from opset 7 on");
    assert_refused(&file(opset(1000)), "the newest known opset is");
    assert_refused(&file(Vec::new()), "does not say which opset");
}

#[test]
fn sizes_must_agree_with_their_data_and_stay_within_the_limits() {
    for (dims, words) in [
        (vec![3], "need 12 bytes of data, but there are 8"),
        (vec![-2], "not a possible shape"),
        (vec![1 << 62, 8], "not a possible shape"),
    ] {
        let mut graph = with(graph("-> w", []), "w", floats(&[1.0, 2.0]));
        graph.initializer[0].dims = dims;
        assert_refused(&model(graph), words);
    }
    let given =
        |text, values: &[i64]| model(with(graph("x:f32[2] -> y", [node(text, [])]), "p", ints(values)));
    assert_refused(&given("y = ConstantOfShape p", &[1 << 32, 1 << 32]), "over the limit of 2^40 elements");
    assert_refused(&given("y = ConstantOfShape p", &[1; 33]), "33 axes");
    assert_refused(&given("y = Pad x p", &[i64::MAX, i64::MAX]), "over the limit");
    assert_refused(&given("y = Tile x p", &[-1]), "negative");
    for input in ["t0:f32[2] -> t70", "t0:f32[n] -> t70"] {
        assert_refused(&model(graph(input, chain(70, "Concat @ @"))), "over the limit of 2^40 elements");
    }
}

#[test]
fn a_shape_cannot_multiply_out_without_end() {
    let sizes: Vec<_> = (0..32).map(|axis| format!("n{axis}")).collect();
    let graph =
        graph(&format!("x:f32[{}] -> n", sizes.join(",")), [node("y = Pad x p", []), node("n = Size y", [])]);
    assert_refused(
        &model(with(graph, "p", ints(&[1; 64]))),
        "too complicated, so the inputs' sizes must be known",
    );
}

#[test]
fn huge_constants_are_not_made() {
    let nodes = [
        node("zeros = ConstantOfShape p", []),
        node("ones = Exp zeros", []),
        node("y = CumSum ones axis", []),
    ];
    let graph = with(with(graph("-> y", nodes), "p", ints(&[1 << 20, 1 << 20])), "axis", ints(&[0]));
    assert_eq!(imported(&model(graph)).graph.nodes.len(), 3);
}

#[test]
fn a_size_that_would_double_at_every_node_does_not() {
    let graph =
        with(with(graph("t0:f32[n] -> t200", chain(200, "Slice @ a b")), "a", ints(&[1])), "b", ints(&[-1]));
    assert_eq!(run(&imported(&model(graph)), &[floats(&[1.0; 403])]), [[1.0; 3]]);
}

#[test]
fn functions_cannot_recurse_or_multiply_without_end() {
    let call = graph("x:f32[1] -> y", [node("y = local:F0 x", [])]);
    let file = |functions| ModelProto { functions, ..model(call.clone()) };
    assert_refused(&file(vec![function("F0", [node("y = local:F0 x", [])])]), "nested more than 48 deep");

    let doubling = |n: usize| {
        let calls = ["z = local:F@ x", "y = local:F@ z"]
            .map(|call| node(&call.replace('@', &(n + 1).to_string()), []));
        function(&format!("F{n}"), calls)
    };
    let functions = (0..40).map(doubling).chain([function("F40", [node("y = Identity x", [])])]);
    assert_refused(&file(functions.collect()), "over the limit of 1000000 operations");
}

#[test]
fn bodies_nest_deeply_but_not_without_end() {
    let nested = |depth| {
        let wrap = |inner: GraphProto, _| {
            graph(
                "-> y",
                [node("y = If c", [body("then_branch", inner), body("else_branch", graph("-> x", []))])],
            )
        };
        let outer = (0..depth).fold(graph("-> y", [node("y = Neg x", [])]), wrap);
        model(graph("c:bool[] x:f32[1] -> y", outer.node))
    };
    assert_eq!(imported(&nested(30)).output_names, ["y"]);
    assert_refused(&nested(40), "nested more than 30 deep");
}

#[test]
fn a_long_chain_in_the_wrong_order_needs_no_deep_stack() {
    let mut nodes = chain(20_000, "Neg @");
    nodes.reverse();
    assert_eq!(run(&imported(&model(graph("t0:f32[1] -> t20000", nodes))), &[floats(&[3.0])]), [[3.0]]);
}

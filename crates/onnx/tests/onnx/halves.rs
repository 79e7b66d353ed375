//! An `f16` tensor has one value, whatever reads it.

use precast_graph::tensor_of;
use precast_onnx::ImportOptions;
use precast_onnx::proto::NodeProto;
use precast_tensor::{DType, Tensor};

use crate::sketch::*;

/// The outputs of a graph in which `y` is 2049 before it is rounded to 2048, which `a` is.
fn outputs(names: &str, nodes: &[NodeProto], options: &ImportOptions) -> Vec<Vec<f64>> {
    let nodes = [&[node("y = Add a b", [])], nodes].concat();
    let mut file = model(graph(&format!("a:f16[1] b:f16[1] flag:bool[] -> {names}"), nodes));
    file.functions.push(function("Same", [node("y = Neg x", [])]));
    let inputs = [(DType::F16, &[1][..], 2048.0), (DType::F16, &[1], 1.0), (DType::Bool, &[], 1.0)];
    let inputs = inputs.map(|(dtype, shape, value)| tensor_of(dtype, shape, &[value]));
    run(&import_with(&file, options).unwrap(), &inputs)
}

#[test]
fn arithmetic_sees_what_any_other_reader_does() {
    let arm = |name| body(name, graph("-> inner", [node("inner = Neg y", [])]));
    let readers = [
        node("other = Flatten y", []),
        node("other = Identity y", []),
        node("other = Neg y", []),
        node("other = Cast y", [int("to", 1)]),
        node("other = local:Same y", []),
        node("other = If flag", [arm("then_branch"), arm("else_branch")]),
    ];
    let rest = node("rest = Sub y a", []);
    for reader in readers {
        let found = outputs("rest other", &[rest.clone(), reader.clone()], &Default::default());
        assert_eq!((found[0][0], found[1][0].abs()), (0.0, 2048.0), "{reader:?}");
    }
    let rest = [rest];
    assert_eq!(outputs("rest y", &rest, &Default::default()), [[0.0], [2048.0]]);
    let options = ImportOptions { extra_outputs: vec!["y".into()], ..Default::default() };
    assert_eq!(outputs("rest", &rest, &options), [[0.0], [2048.0]]);
}

#[test]
fn a_comparison_sees_the_rounded_value() {
    let nodes =
        [node("flat = Flatten y", []), node("top = ReduceMax flat", []), node("is_top = Equal y top", [])];
    assert_eq!(outputs("is_top", &nodes, &Default::default()), [[1.0]]);
    assert_eq!(outputs("is_same", &[node("is_same = Equal y a", [])], &Default::default()), [[1.0]]);
    assert_eq!(outputs("is_more", &[node("is_more = Greater y a", [])], &Default::default()), [[0.0]]);
}

#[test]
fn arithmetic_on_a_size_is_rounded_at_every_step() {
    let nodes = [
        node("n = Shape x", []),
        node("half = Cast n", [int("to", 10)]),
        node("more = Add half one", []),
        node("y = Sub more half", []),
    ];
    let file = model(with(graph("x:f32[n] -> y", nodes), "one", tensor_of(DType::F16, [], &[1.0])));
    for dims in [vec![], vec![("n".into(), 2048)]] {
        let model = import_with(&file, &ImportOptions { dims, ..Default::default() }).unwrap();
        assert_eq!(run(&model, &[Tensor::vector(vec![0f32; 2048])]), [[0.0]]);
    }
}

//! `Reshape` to sizes that are computed, against the specification's own words.

use precast_graph::{Model, Op, interpret, tensor_of, to_f64};
use precast_onnx::proto::GraphProto;
use precast_tensor::{DType, Tensor};

use crate::sketch::*;

/// The sizes that a shape is drawn from, for inputs `x[a, b, 4]`, `other[z]` and `given`.
const SIZES: [&str; 11] = ["a", "b", "z", "ab", "less", "given", "open", "zero", "one", "two", "four"];

fn value(name: &str, [a, b, z]: [i64; 3]) -> i64 {
    [a, b, z, a * b, a - 1, z - 1, -1, 0, 1, 2, 4][SIZES.iter().position(|&size| size == name).unwrap()]
}

/// A graph in which `y` is `x` reshaped to these sizes.
fn reshaped(sizes: &[&str], allows_zero: bool, outputs: &str) -> GraphProto {
    let nodes = [
        node("a = Shape x", [int("end", 1)]),
        node("b = Shape x", [int("start", 1), int("end", 2)]),
        node("z = Shape other", []),
        node("ab = Mul a b", []),
        node("less = Sub a one", []),
        node(&format!("shape = Concat {}", sizes.join(" ")), [int("axis", 0)]),
        node("y = Reshape x shape", [int("allowzero", allows_zero.into())]),
    ];
    let graph = graph(&format!("x:f32[a,b,4] other:f32[z] given:i64[1] -> {outputs}"), nodes);
    SIZES[6..].iter().fold(graph, |graph, name| with(graph, name, ints(&[value(name, [0; 3])])))
}

fn specified(old: &[i64], given: &[i64], allows_zero: bool) -> Option<Vec<usize>> {
    let size = |(axis, &size): (usize, &i64)| {
        if size == 0 && !allows_zero { old.get(axis).copied() } else { Some(size) }
    };
    let sizes: Vec<i64> = given.iter().enumerate().map(size).collect::<Option<_>>()?;
    let (total, known) =
        (old.iter().product::<i64>(), sizes.iter().filter(|&&size| size != -1).product::<i64>());
    let missing = match sizes.iter().filter(|&&size| size == -1).count() {
        0 => (known == total).then_some(0)?,
        1 => (total.checked_rem(known)? == 0).then_some(total / known)?,
        _ => return None,
    };
    Some(sizes.into_iter().map(|size| (if size == -1 { missing } else { size }) as usize).collect())
}

fn inputs([a, b, z]: [i64; 3]) -> [Tensor; 3] {
    let counting: Vec<f64> = (0..a * b * 4).map(|n| n as f64).collect();
    [
        tensor_of(DType::F32, [a as usize, b as usize, 4], &counting),
        floats(&vec![0.0; z as usize]),
        ints(&[z - 1]),
    ]
}

/// Adds what makes a model keep its sizes plain: a product, and another reshape.
fn with_layers(mut graph: GraphProto) -> GraphProto {
    graph.node.extend([node("dot = MatMul other other", []), node("flat = Reshape dot one", [])]);
    graph
}

#[test]
fn a_computed_zero_or_minus_one_means_what_a_constant_does() {
    let (mut rng, mut valid) = (fastrand::Rng::with_seed(5), 0);
    for round in 0..600 {
        let mut sizes: Vec<&str> = (0..rng.usize(1..4)).map(|_| SIZES[rng.usize(..SIZES.len())]).collect();
        sizes.insert(rng.usize(..=sizes.len()), ["open", "four"][round % 2]);
        let (allows_zero, has_layers) = (round % 5 == 0, round % 3 == 0);
        let graph = reshaped(&sizes, allows_zero, "y");
        let model =
            import_with(&model(if has_layers { with_layers(graph) } else { graph }), &Default::default());
        for symbols in (0..27).map(|n| [n / 9, n / 3 % 3, n % 3]) {
            let given: Vec<i64> = sizes.iter().map(|name| value(name, symbols)).collect();
            let (inputs, expected) =
                (inputs(symbols), specified(&[symbols[0], symbols[1], 4], &given, allows_zero));
            let found = model.as_ref().ok().and_then(|model| interpret(model, &inputs).ok());
            if has_layers
                && found.is_none()
                && inputs[0].is_empty() | (sizes.contains(&"less") && symbols[0] <= 1)
            {
                continue;
            }
            // The specification gives this no meaning, and the next test the one that ONNX Runtime does.
            if allows_zero && inputs[0].is_empty() && given.contains(&0) && given.contains(&-1) {
                continue;
            }
            let place = format!("{sizes:?} with {symbols:?} in round {round}");
            assert_eq!(found.as_ref().map(|y| y[0].shape().to_vec()), expected, "{place}");
            assert!(found.is_none_or(|y| to_f64(&y[0]) == to_f64(&inputs[0])), "{place}");
            valid += usize::from(expected.is_some());
        }
    }
    assert!(valid > 2000, "only {valid} runs had a result");
}

#[test]
fn an_empty_batch_is_flattened_under_allowzero() {
    let model = imported(&model(reshaped(&["a", "two", "open"], true, "y")));
    assert_eq!(interpret(&model, &inputs([0, 3, 1])).unwrap()[0].shape(), [0, 2, 6]);
}

fn output_type(model: &Model) -> String {
    model.graph[model.graph.outputs[0]].ty.to_string()
}

#[test]
fn sizes_stay_plain_where_a_zero_changes_nothing_or_layers_need_them() {
    for (sizes, expected) in
        [(&["a", "b", "two", "open"][..], "f32[s0, s1, 2, 2]"), (&["ab", "four"], "f32[s0*s1, 4]")]
    {
        assert_eq!(output_type(&imported(&model(reshaped(sizes, false, "y")))), expected);
    }
    let moved = imported(&model(with_layers(reshaped(&["b", "open"], false, "y"))));
    assert_eq!(output_type(&moved), "f32[s1, 4*s0]");
    assert!(!moved.graph.nodes.iter().any(|node| matches!(node.op, Op::Bind(_))));
    assert_says(interpret(&moved, &inputs([2, 0, 1])), "only if its inputs' sizes are fixed, with --shape");
}

#[test]
fn a_zero_that_has_no_meaning_is_named() {
    for (sizes, words) in [
        (&["one", "one", "open", "b"][..], "a 0 at axis 3, where the input has no size to copy"),
        (&["a", "b", "open"], "-1 beside a size of 0"),
        (&["ab", "four"], "a 0 at axis 0, and that copies the input's size there, and the input is empty"),
    ] {
        assert_says(interpret(&imported(&model(reshaped(sizes, false, "y"))), &inputs([2, 0, 1])), words);
    }
}

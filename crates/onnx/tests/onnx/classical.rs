//! Classical models that are unsuitable or damaged. The random models check their answers.

use precast_graph::interpret;
use precast_onnx::proto::{AttributeProto, ModelProto, TensorProto};
use precast_tensor::Tensor;

use crate::sketch::*;

fn reals(name: &str, values: &[f32]) -> AttributeProto {
    attribute(name, |attribute| attribute.floats = values.to_vec())
}

fn words(name: &str, list: &str) -> AttributeProto {
    attribute(name, |attribute| attribute.strings = names(list))
}

fn classifier(operator: &str, attributes: Vec<AttributeProto>) -> ModelProto {
    let nodes = [
        node(&format!("label scores = ai.onnx.ml:{operator} x"), attributes),
        node("y = ai.onnx.ml:ZipMap scores", []),
    ];
    model(graph("x:f32[n,2] -> label y", nodes))
}

/// One tree, which gives the class 9 a probability of 3/4 where the second feature is above 0.
fn stump() -> Vec<AttributeProto> {
    vec![
        list("classlabels_int64s", &[4, 9]),
        words("nodes_modes", "BRANCH_LEQ LEAF LEAF"),
        list("nodes_treeids", &[0; 3]),
        list("nodes_nodeids", &[0, 1, 2]),
        list("nodes_featureids", &[1, 0, 0]),
        reals("nodes_values", &[0.0; 3]),
        list("nodes_truenodeids", &[1, 0, 0]),
        list("nodes_falsenodeids", &[2, 0, 0]),
        list("class_treeids", &[0; 2]),
        list("class_nodeids", &[1, 2]),
        list("class_ids", &[0; 2]),
        reals("class_weights", &[0.25, 0.75]),
    ]
}

fn two_rows() -> Tensor {
    Tensor::from_vec(vec![2, 2], vec![5f32, -1.0, -5.0, 1.0]).unwrap()
}

#[test]
fn a_zip_map_gives_a_column_for_each_class() {
    let outputs = run(&imported(&classifier("TreeEnsembleClassifier", stump())), &[two_rows()]);
    assert_eq!(outputs, [vec![4.0, 9.0], vec![0.75, 0.25, 0.25, 0.75]]);
}

#[test]
fn every_mode_decides_as_its_comparison_does_at_the_ends_of_the_numbers() {
    type Test = fn(&f32, &f32) -> bool;
    let numbers = [f32::NEG_INFINITY, f32::MIN, -1e-45, -0.0, 0.0, 1e-45, 0.1, f32::MAX, f32::INFINITY];
    let features: Vec<f32> = numbers.into_iter().chain([f32::NAN]).collect();
    let x =
        Tensor::from_vec(vec![features.len(), 2], features.iter().flat_map(|&x| [0.0, x]).collect()).unwrap();
    let modes: [(&str, Test); 6] = [
        ("LEQ", f32::le),
        ("LT", f32::lt),
        ("GTE", f32::ge),
        ("GT", f32::gt),
        ("EQ", f32::eq),
        ("NEQ", f32::ne),
    ];
    for (mode, passes) in modes {
        for (split, nan_passes) in numbers.into_iter().flat_map(|split| [(split, false), (split, true)]) {
            let changes = vec![
                words("nodes_modes", &format!("BRANCH_{mode} LEAF LEAF")),
                reals("nodes_values", &[split; 3]),
                list("nodes_missing_value_tracks_true", &[nan_passes.into(); 3]),
            ];
            let model = imported(&classifier("TreeEnsembleClassifier", [stump(), changes].concat()));
            let label = |x: &f32| if passes(x, &split) || nan_passes && x.is_nan() { 4.0 } else { 9.0 };
            let labels = run(&model, std::slice::from_ref(&x)).remove(0);
            assert_eq!(labels, Vec::from_iter(features.iter().map(label)), "{mode} {split} {nan_passes}");
        }
    }
}

#[test]
fn what_is_wrong_with_a_tree_is_named() {
    for (change, words) in [
        (list("classlabels_int64s", &[]), "its classes have no labels"),
        (list("nodes_truenodeids", &[0; 3]), "cycle"),
        (list("nodes_truenodeids", &[7; 3]), "tree 0 has no node 7"),
        (list("nodes_nodeids", &[0, 1, 1]), "one id"),
        (list("nodes_featureids", &[2; 3]), "need 3 features, and a row has 2"),
        (list("class_ids", &[0, 2]), "votes for target 2"),
        (reals("nodes_values", &[0.0]), "has 1 values, and needs 3"),
    ] {
        assert_refused(&classifier("TreeEnsembleClassifier", [stump(), vec![change]].concat()), words);
    }
}

#[test]
fn a_cycle_is_refused_in_the_newer_form_too() {
    let zeros = ["featureids", "truenodeids", "trueleafs", "falsenodeids", "falseleafs"];
    let mut attributes = zeros.map(|name| list(&format!("nodes_{name}"), &[0])).to_vec();
    attributes.extend([list("tree_roots", &[0]), list("leaf_targetids", &[0]), int("n_targets", 1)]);
    for name in ["nodes_modes", "nodes_splits", "leaf_weights"] {
        attributes.push(attribute(name, |attribute| {
            attribute.t = Some(TensorProto::new("", &floats(&[0.0])).into())
        }));
    }
    assert_refused(
        &model(graph("x:f32[1,1] -> y", [node("y = ai.onnx.ml:TreeEnsemble x", attributes)])),
        "cycle",
    );
}

#[test]
fn an_unknown_category_fails_the_run_unless_it_may_give_zeros() {
    let encoder = node("y = ai.onnx.ml:OneHotEncoder x", [list("cats_int64s", &[3, 5]), int("zeros", 0)]);
    let model = imported(&model(graph("x:i64[n] -> y", [encoder])));
    assert_eq!(run(&model, &[ints(&[5, 3])]), [[0.0, 1.0, 1.0, 0.0]]);
    assert_says(interpret(&model, &[ints(&[5, 4])]), "not one of its categories");
}

#[test]
fn damaged_attributes_give_an_error_or_a_model_that_runs() {
    let linear = vec![
        list("classlabels_ints", &[0, 1]),
        reals("coefficients", &[0.5; 4]),
        reals("intercepts", &[0.5; 2]),
    ];
    let mut machine = vec![list("classlabels_ints", &[0, 1, 2]), list("vectors_per_class", &[1; 3])];
    machine.extend(["support_vectors", "coefficients"].map(|name| reals(name, &[0.5; 6])));
    machine.extend(["rho", "prob_a", "prob_b", "kernel_params"].map(|name| reals(name, &[0.5; 3])));
    let mut random = fastrand::Rng::with_seed(0);
    for (operator, sound) in
        [("TreeEnsembleClassifier", stump()), ("LinearClassifier", linear), ("SVMClassifier", machine)]
    {
        let mut runs = 0;
        for _ in 0..300 {
            let mut attributes = sound.clone();
            for _ in 0..random.usize(1..3) {
                let (damaged, length) = (&mut attributes[random.usize(..sound.len())], random.usize(..7));
                let odd = random.choice([-1, 0, 1, 2, 3, 1 << 31, i64::MAX, i64::MIN]).unwrap();
                if !damaged.ints.is_empty() && random.bool() {
                    damaged.ints[0] = odd;
                } else {
                    damaged.ints.resize(length, odd);
                    damaged.floats.resize(length, odd as f32);
                    damaged.strings.truncate(length);
                }
            }
            if let Ok(model) = import_with(&classifier(operator, attributes), &Default::default()) {
                interpret(&model, &[two_rows()]).unwrap();
                runs += 1;
            }
        }
        assert!((1..300).contains(&runs), "{runs} damaged copies of {operator} ran");
    }
}

//! The commands on TFLite models.

use precast_tensor::Tensor;
use serde_json::json;

use crate::sandbox::{Sandbox, assert_mentions};

#[test]
fn a_model_and_its_artifact_show_their_quantisation() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile small.tflite -o small.precast");
    for file in ["small.tflite", "small.precast"] {
        let quantisation = json!({ "scale": 0.03125, "zero_point": -3 });
        let input = json!({ "name": "input_0", "type": "i8", "shape": ["input_0.0", 4, 4, 2], "quantisation": quantisation });
        assert_eq!(sandbox.json(&format!("precast inspect {file} --json"))["inputs"], json!([input]));
        assert_mentions(&sandbox.ok(&format!("precast inspect {file}")), &["scale 0.03125, zero point -3"]);
    }
}

#[test]
fn another_batch_size_gives_the_same_rows() {
    let sandbox = Sandbox::new();
    let image: Vec<i8> = (0..32).map(|n| n * 4 - 60).collect();
    for (batch, flag) in [(1, ""), (2, ""), (3, "--shape input_0=3x4x4x2")] {
        let images = Tensor::from_vec(vec![batch, 4, 4, 2], image.repeat(batch)).unwrap();
        sandbox.save("in.npz", &[("input_0", &images)]);
        sandbox.ok(&format!("precast run small.tflite --inputs in.npz -o {batch}.npz {flag}"));
    }
    let rows = |set: &str| sandbox.output::<i8>(set, "SOFTMAX_int8_8");
    assert_eq!(rows("2.npz"), rows("1.npz").repeat(2));
    assert_eq!(rows("3.npz"), rows("1.npz").repeat(3));
}

#[test]
fn verify_knows_of_state_and_of_intermediate_tensors() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast verify counter.tflite");
    sandbox.ok("precast verify small.tflite");
    sandbox.save("wrong.npz", &[("features", &Tensor::from_vec(vec![1, 4, 4, 3], vec![127i8; 48]).unwrap())]);
    sandbox.save("in.npy", &[("", &Tensor::from_vec(vec![1, 4, 4, 2], vec![0i8; 32]).unwrap())]);
    let (stdout, stderr) = sandbox.ends_with(1, "precast verify small.tflite -i in.npy --expected wrong.npz");
    assert_mentions(&(stdout + &stderr), &["features", "off by at most"]);
}

#[test]
fn bad_models_are_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("cut.tflite", &sandbox.read("small.tflite")[..200]);
    sandbox.refuses("precast compile cut.tflite -o out", &["cut.tflite", "TFLite", "cut off"]);
    sandbox.refuses("precast compile unsupported.tflite -o out", &["Warp", "custom", "SKIP_GRAM"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_variable_can_decide_a_branch() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile remembered.tflite -o remembered.precast");
    let mut session = precast::Model::load(sandbox.path("remembered.precast")).unwrap().session().unwrap();
    let mut run = || session.run(&[precast::Input::from_slice("t0", &[1], &[2f32])]).unwrap().remove(0);
    assert_eq!([run(), run(), run()].map(|y| y.values::<f32>().unwrap()[0]), [2.0, -2.0, 2.0]);
}

#[test]
fn states_that_begin_equal_stay_apart_whatever_the_batch() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile twins.tflite -o twins.precast");
    let mut session = precast::Model::load(sandbox.path("twins.precast")).unwrap().session().unwrap();
    for (rows, expected) in [(1, 1f32), (2, 3.0), (3, 6.0), (1, 10.0)] {
        let (shape, zeros) = ([rows, 1], vec![0f32; rows]);
        let x = precast::Input::from_slice("x", &[1, 1], &[1f32]);
        let outputs = session.run(&[x, precast::Input::from_slice("batch", &shape, &zeros)]).unwrap();
        assert_eq!(*outputs[0].values::<f32>().unwrap(), vec![expected; rows]);
    }
}

#[test]
fn a_signature_is_chosen_by_name() {
    let sandbox = Sandbox::new();
    sandbox.save("in.npy", &[("", &Tensor::vector(vec![2f32, -3.0]))]);
    for (key, expected) in [("negate", [-2.0, 3.0]), ("square", [4.0, 9.0])] {
        sandbox.ok(&format!("precast run signatures.tflite --signature {key} -i x=in.npy -o {key}.npz"));
        assert_eq!(sandbox.output::<f32>(&format!("{key}.npz"), &format!("{key}d")), expected);
    }
    sandbox.refuses("precast compile signatures.tflite --signature cube -o out", &["cube", "square"]);
    sandbox.refuses("precast compile model.onnx --signature cube -o out", &["TFLite", "signatures"]);
}

#[test]
fn an_artifact_takes_a_signatures_names_beside_the_tensors_own() {
    let sandbox = Sandbox::new();
    let (_, notes) = sandbox.ends_with(0, "precast compile signatures.tflite -o first.precast");
    assert_mentions(&notes, &["--signature", "\"square\""]);
    let shown = sandbox.json("precast inspect first.precast --json");
    assert_eq!(
        (&shown["inputs"][0]["alias"], &shown["outputs"][0]["alias"]),
        (&json!("x"), &json!("negated"))
    );
    let [input, output] = ["inputs", "outputs"].map(|role| shown[role][0]["name"].as_str().unwrap());
    for (file, name) in [("first.precast", "x"), ("first.precast", input), ("signatures.tflite", "x")] {
        sandbox.save("in.npz", &[(name, &Tensor::vector(vec![2f32, -3.0]))]);
        sandbox.ok(&format!("precast run {file} --inputs in.npz -o out.npz"));
        assert_eq!(sandbox.output::<f32>("out.npz", output), [-2.0, 3.0]);
    }
    sandbox.save("expected.npz", &[("negated", &Tensor::vector(vec![-2f32, 3.0]))]);
    sandbox.ok("precast verify signatures.tflite --inputs in.npz --expected expected.npz");
}

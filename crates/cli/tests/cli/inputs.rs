//! How tensors find their inputs, and what is said when they do not suit.

use precast_tensor::Tensor;

use crate::sandbox::{Sandbox, assert_mentions};

fn zeros(shape: &[usize]) -> Tensor {
    Tensor::from_vec(shape.into(), vec![0f32; shape.iter().product()]).unwrap()
}

#[test]
fn inputs_are_found_by_name_then_by_position() {
    let sandbox = Sandbox::new();
    let [one, two] = [1f32, 2.0].map(|value| Tensor::from_vec(vec![1, 1], vec![value]).unwrap());
    sandbox.save("named/", &[("new", &two), ("past", &one)]);
    sandbox.save("numbered/", &[("", &one), ("other", &two)]);
    sandbox.save("set.safetensors", &[("new", &one), ("past", &one)]);
    sandbox.save("lr=2.pb", &[("ignored", &two)]);
    for inputs in ["named", "numbered", "set.safetensors -i new=lr=2.pb"] {
        sandbox.ok(&format!("precast run cache.onnx --inputs {inputs} -o out.npz"));
        assert_eq!(sandbox.output::<f32>("out.npz", "present"), [1.0, 2.0], "{inputs}");
    }
    sandbox.save("positional.npz", &[("arr_0", &one), ("arr_1", &two)]);
    sandbox.refuses("precast run cache.onnx --inputs positional.npz", &["arr_0", "name the arrays"]);
    sandbox.refuses("precast run cache.onnx -i lr=2.pb", &["has no name", "-i INPUT=FILE"]);
    sandbox.refuses("precast run cache.onnx -i new=lr=2.pb -i new=lr=2.pb", &["given twice"]);

    sandbox.save("lone.npz", &[("arr_0", &Tensor::vector(vec![2i32]))]);
    assert_mentions(&sandbox.ok("precast run lookup.onnx --inputs lone.npz"), &["30.0000"]);
}

#[test]
fn every_problem_is_listed_with_what_the_model_takes() {
    let sandbox = Sandbox::new();
    sandbox.save("set.npz", &[("a", &zeros(&[2, 2])), ("c", &zeros(&[2]))]);
    let phrases = [
        "no input called \"c\"",
        "\"a\" is f32[2, 2], but must be f32[n]",
        "\"b\" is missing",
        "\"b\": f32[m]",
    ];
    sandbox.refuses("precast run add.onnx --inputs set.npz", &phrases);
    sandbox.refuses("precast run add.onnx -i a=absent.npy", &["absent.npy", "No such file"]);
}

#[test]
fn an_ambiguous_shape_is_refused_with_a_hint() {
    let sandbox = Sandbox::new();
    let slips: [(&[usize], _); 4] = [
        (&[3, 4, 5], "batch axis"),
        (&[1, 4, 5, 3], "NHWC"),
        (&[4, 5, 3], "HWC image"),
        (&[1, 1, 3, 4, 5], "x[0]"),
    ];
    for (shape, hint) in slips {
        sandbox.save("x.npy", &[("", &zeros(shape))]);
        sandbox.refuses("precast run image.onnx -i x.npy", &["f32[1, 3, 4, 5]", hint]);
    }
}

#[test]
fn another_width_is_converted_if_the_values_fit() {
    let sandbox = Sandbox::new();
    sandbox.save_vector("x.npy", &[3f64, 0.5]);
    let (shown, notes) = sandbox.ends_with(0, "precast run chain.onnx -i x.npy");
    assert_mentions(&shown, &["-18.0000  -0.5000"]);
    assert_mentions(&notes, &["converted input \"x\" from f64 to f32"]);
    sandbox.refuses("precast run lookup.onnx -i x.npy", &["is f64[2], but must be i32[n]"]);
    sandbox.save_vector("x.npy", &[1e300, 0.0]);
    sandbox.refuses("precast run chain.onnx -i x.npy", &["1e300", "does not fit"]);

    sandbox.save_vector("x.npy", &[1i64, -1]);
    assert_mentions(&sandbox.ok("precast run lookup.onnx -i x.npy"), &["20.0000  30.0000"]);
    sandbox.refuses("precast run chain.onnx -i x.npy", &["scale it"]);
    sandbox.save_vector("x.npy", &[1i64 << 32]);
    sandbox.refuses("precast run lookup.onnx -i x.npy", &["4294967296", "does not fit"]);
}

#[test]
fn sizes_that_disagree_and_bad_indices_name_their_node() {
    let sandbox = Sandbox::new();
    sandbox.save("set.npz", &[("a", &zeros(&[2])), ("b", &zeros(&[3]))]);
    sandbox.refuses("precast run add.onnx --inputs set.npz", &["\"join\"", "2", "3"]);
    sandbox.save_vector("ids.npy", &[0i32, 3]);
    sandbox.refuses("precast run lookup.onnx -i ids.npy -o out.npz", &["out of range", "\"look_up\""]);
    assert!(!sandbox.path("out.npz").exists());
}

#[test]
fn an_artifact_broadcasts_a_symbolic_size_of_one() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile add.onnx -o a.precast");
    let (one, two) = (Tensor::vector(vec![10f32]), Tensor::vector(vec![1f32, 2.0]));
    for (a, b) in [(&one, &two), (&two, &one)] {
        sandbox.save("set.npz", &[("a", a), ("b", b)]);
        assert_mentions(&sandbox.ok("precast run a.precast --inputs set.npz"), &["11.0000", "12.0000"]);
    }
    sandbox.ok("precast verify add.onnx --inputs set.npz");
}

#[test]
fn a_set_may_repeat_a_constant_but_must_agree() {
    let sandbox = Sandbox::new();
    sandbox.refuses("precast compile reduce.onnx -o a.precast", &["--const axes=FILE"]);
    sandbox.save_vector("axes.npy", &[1i32]);
    sandbox.ok("precast compile reduce.onnx -o a.precast --const axes=axes.npy");
    let x = Tensor::from_vec(vec![2, 3], vec![1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    sandbox.save("without/", &[("", &x)]);
    sandbox.save("with/", &[("", &Tensor::vector(vec![1i64])), ("", &x)]);
    for set in ["without", "with"] {
        assert_mentions(&sandbox.ok(&format!("precast run a.precast --inputs {set}")), &["6.0000  15.0000"]);
    }
    sandbox.save("other.npz", &[("axes", &Tensor::vector(vec![0i64])), ("x", &x)]);
    sandbox.refuses("precast run a.precast --inputs other.npz", &["\"axes\" was fixed by --const"]);
}

#[test]
fn arrays_that_the_model_does_not_take_get_a_note() {
    let sandbox = Sandbox::new();
    let (x, labels) = (Tensor::vector(vec![3f32, 0.5]), Tensor::vector(vec![7i64]));
    sandbox.save("set.npz", &[("x", &x), ("labels", &labels)]);
    let (shown, notes) = sandbox.ends_with(0, "precast run chain.onnx --inputs set.npz");
    assert_mentions(&shown, &["-18.0000"]);
    assert_mentions(&notes, &["note: ignored \"labels\""]);
    sandbox.save("x.npy", &[("", &x)]);
    sandbox.refuses("precast run chain.onnx -i x=x.npy -i y=x.npy", &["no input called \"y\""]);
}

#[test]
fn an_input_may_decide_an_axis() {
    let sandbox = Sandbox::new();
    let x = Tensor::from_vec(vec![2, 3], vec![1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    sandbox.save("in.npz", &[("x", &x), ("axes", &Tensor::vector(vec![1i32]))]);
    sandbox.ok("precast run reduce.onnx --inputs in.npz -o out.npz");
    assert_eq!(sandbox.output::<f32>("out.npz", "y"), [6.0, 15.0]);
    sandbox.ok("precast verify reduce.onnx --inputs in.npz --expected out.npz");
    let report = sandbox
        .json("precast bench reduce.onnx --inputs in.npz --seconds 0 --profile --html page.html --json");
    assert!(report["kernels"][0].is_object() && sandbox.path("page.html").exists());

    sandbox.save("bad.npz", &[("x", &x), ("axes", &Tensor::vector(vec![5i64]))]);
    let (_, error) = sandbox.ends_with(1, "precast run reduce.onnx --inputs bad.npz");
    assert!(error.contains("axis 5") && !error.contains("--"), "{error}");
}

#[test]
fn an_initialiser_that_is_an_input_can_be_fed() {
    let sandbox = Sandbox::new();
    let (x, gain) = (Tensor::vector(vec![1f32, 3.0]), Tensor::vector(vec![5f32]));
    sandbox.save("plain.npz", &[("x", &x)]);
    sandbox.save("fed.npz", &[("gain", &gain), ("x", &x)]);
    sandbox.save("gain.npy", &[("", &gain)]);
    sandbox.ok("precast compile scale.onnx -o folded.precast");
    sandbox.ok("precast compile scale.onnx -o open.precast --feed gain");
    for (job, expected) in [
        ("scale.onnx --inputs plain.npz", [2.0, 6.0]),
        ("scale.onnx --inputs fed.npz", [5.0, 15.0]),
        ("scale.onnx --inputs plain.npz --const gain=gain.npy", [5.0, 15.0]),
        ("folded.precast --inputs plain.npz", [2.0, 6.0]),
        ("open.precast --inputs fed.npz", [5.0, 15.0]),
    ] {
        sandbox.ok(&format!("precast run {job} -o out.npz"));
        assert_eq!(sandbox.output::<f32>("out.npz", "y"), expected, "{job}");
    }
    sandbox.ok("precast verify scale.onnx --inputs fed.npz --expected out.npz");
    sandbox.refuses("precast run folded.precast --inputs fed.npz", &["compiled in", "--feed gain"]);
    sandbox.refuses("precast compile scale.onnx -o out --feed x", &["--feed x", "\"gain\""]);
    assert_eq!(sandbox.json("precast inspect folded.precast --json")["initialisers"][0], "gain");
}

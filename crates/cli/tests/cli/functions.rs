//! Custom operators whose meanings are given as ONNX functions.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use precast::{CompileOptions, Input, LoadOptions, Model, Tensor};

use crate::sandbox::Sandbox;

#[test]
fn an_unknown_operator_names_the_way_out_and_is_then_fused() {
    let sandbox = Sandbox::new();
    for model in ["unsupported.onnx", "customised.tflite"] {
        sandbox.refuses(&format!("precast compile {model} -o a.precast"), &["Warp", "--functions FILE"]);
    }
    let artifact = sandbox.json("precast inspect unsupported.onnx --functions functions.onnx --json");
    assert_eq!(artifact["variants"][0]["kernels"], 1);
    sandbox.ok("precast verify unsupported.onnx --functions functions.onnx");
    sandbox.ok("precast compile customised.tflite --functions functions.onnx --target spirv -o a.precast");
    sandbox.ok("precast export-c customised.tflite --functions functions.onnx -o c");
}

#[test]
fn the_later_function_counts_and_the_cache_sees_a_file_change() {
    let sandbox = Sandbox::new();
    sandbox.save_vector("x.npy", &[1f32, 3.0]);
    for (file, expected) in [("functions.onnx", [-4f32, -12.0]), ("square.function", [-1.0, -81.0])] {
        sandbox.write("later", sandbox.read(file));
        sandbox.ok(
            "precast run unsupported.onnx --functions functions.onnx --functions later -i x.npy -o y.npz",
        );
        assert_eq!(sandbox.output::<f32>("y.npz", "y"), expected);
    }
}

#[test]
fn a_tflite_operator_gives_its_function_options_real_numbers_and_variables() {
    let sandbox = Sandbox::new();
    let compile = CompileOptions::new().functions(sandbox.read("functions.onnx")).unwrap();
    let model =
        Model::load_with(sandbox.path("customised.tflite"), &LoadOptions::new().compile(compile)).unwrap();
    let (x, codes) =
        (Tensor::new([3], vec![1f32, 2.0, 3.0]).unwrap(), Tensor::new([3], vec![5i8, -1, 3]).unwrap());
    let mut session = model.session().unwrap();
    for totals in [[2f32, 4.0, 203.0], [3.0, 6.0, 206.0]] {
        let outputs = session.run(&[Input::new("x", &x), Input::new("codes", &codes)]).unwrap();
        let outputs: HashMap<_, _> = model.outputs().iter().map(|port| &*port.name).zip(outputs).collect();
        let floats = |name: &str| outputs[name].values::<f32>().unwrap().into_owned();
        assert_eq!(floats("line"), [3.0, 4.5, 5.0]);
        // The codes stand for 1, -2 and 0, which become 1.6, -3 and 100.
        assert_eq!(*outputs["coded"].values::<i8>().unwrap(), [-4, -22, 127]);
        assert_eq!(floats("framed"), [1.0, 1.0, 1.0, 2.0]);
        assert_eq!(floats("warped"), [2.0, 4.0, 6.0]);
        assert_eq!(floats("total"), totals);
    }
}

#[test]
fn an_unsuitable_file_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("text", "Warp (x) => (y) { y = Neg(x) }");
    sandbox.write("cut", &sandbox.read("functions.onnx")[..100]);
    for (file, cause) in [
        ("absent", "cannot read absent"),
        ("text", "from text: it is neither"),
        ("cut", "from cut: it is neither"),
        ("add.onnx", "from add.onnx: it holds no function"),
        ("misspelt.function", "Frame \"framed\": its option \"pad\" is missing"),
    ] {
        let line = "precast compile customised.tflite -o a.precast --functions functions.onnx --functions";
        sandbox.refuses(&format!("{line} {file}"), &[cause]);
    }
}

#[test]
fn the_file_is_neither_written_over_nor_shown_to_others() {
    let sandbox = Sandbox::new();
    let line = "precast compile unsupported.onnx --functions functions.onnx --target spirv -o";
    sandbox.refuses(&format!("{line} functions.onnx"), &["--functions", "destroy"]);
    sandbox
        .ok(&format!("umask 022; chmod 755 .; chmod 644 *.onnx; chmod 600 functions.onnx; {line} a.precast"));
    assert_eq!(fs::metadata(sandbox.path("a.precast")).unwrap().mode() & 0o777, 0o600);
}

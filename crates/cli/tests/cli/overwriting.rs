//! No command writes over what it reads, or loses a file that it was not asked to replace.

use precast::{CompileOptions, ErrorKind, ExportOptions};
use precast_tensor::Tensor;

use crate::sandbox::{Sandbox, assert_mentions};

/// `external.onnx` with its weights, and an input in each form.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("weights.bin", [1; 16]);
    let x = Tensor::vector(vec![1f32; 4]);
    ["x.npy", "x.npz", "set/"].iter().for_each(|name| sandbox.save(name, &[("x", &x)]));
    sandbox
}

/// Every name, and every file's contents.
fn contents(sandbox: &Sandbox) -> String {
    sandbox.ok("find . -type f -exec cksum {} + -o -print | sort")
}

/// The empty PATH leaves no C compiler, so a refusal that came after the work would say something else.
#[track_caller]
fn assert_refused(sandbox: &Sandbox, cases: &[(&str, &str)]) {
    let before = contents(sandbox);
    for (line, phrase) in cases {
        sandbox.refuses(&format!("PATH= precast {line}"), &[phrase]);
    }
    assert_eq!(contents(sandbox), before);
}

#[test]
fn no_flag_writes_over_the_model_or_its_weights_by_any_path() {
    let sandbox = sandbox();
    let commands = ["compile", "run", "export-c"].map(|command| format!("{command} external.onnx -o"));
    let others =
        ["bench external.onnx --trace", "bench external.onnx --html", "inspect external.onnx --html"];
    for (file, what) in [("external.onnx", "the model itself"), ("weights.bin", "the model's weights")] {
        sandbox.ok(&format!("ln -sfn . here; ln -sf {file} soft; ln -f {file} hard"));
        let whole = sandbox.path(file).display().to_string();
        let mut lines = Vec::new();
        for path in [file, "soft", "hard", &whole, &format!("here/set/../{file}"), &format!("new/../{file}")]
        {
            let commands =
                commands.iter().map(String::as_str).chain(others).chain(["verify external.onnx --emit"]);
            lines.extend(commands.map(|command| format!("{command} {path}")));
        }
        assert_refused(&sandbox, &lines.iter().map(|line| (&line[..], what)).collect::<Vec<_>>());
    }
    sandbox.ok("ln -s ../external.onnx set/linked.onnx && cp add.onnx a.precast");
    assert_refused(
        &sandbox,
        &[
            ("compile set/linked.onnx -o weights.bin", "the model's weights"),
            ("inspect a.precast --html a.precast", "the model itself"),
        ],
    );
}

#[test]
fn tensors_keys_and_programs_are_inputs_too() {
    let sandbox = sandbox();
    sandbox.ok("precast keys keys && cp set/input_0.pb set/output_0.pb && cp x.npy own-cc");
    sandbox.ok("mkdir ir && ln -s ../set/output_0.pb ir/00-import.ir");
    assert_refused(
        &sandbox,
        &[
            ("run external.onnx -i x=x.npy -o x.npy", "an input of the run"),
            ("run external.onnx --inputs x.npz -o ./x.npz", "an input of the run"),
            ("run external.onnx --inputs set -o set/input_0.pb", "an input of the run"),
            ("run external.onnx -i set/output_0.pb -o set/", "an input of the run"),
            ("bench external.onnx --inputs set --trace set/input_0.pb", "an input of the run"),
            ("compile external.onnx --const x=x.npy -o x.npy", "--const"),
            ("verify external.onnx --inputs set --expected set --emit ir", "an expected result"),
            ("compile external.onnx --keys keys -o keys/client.key", "one of the keys"),
            ("bench external.onnx --keys keys --html keys/clients/client.crt", "one of the keys"),
            ("compile external.onnx --cc ./own-cc -o own-cc", "a program"),
        ],
    );
}

#[test]
fn folders_are_checked_file_by_file() {
    let sandbox = sandbox();
    sandbox.ok("precast export-c external.onnx -o c --emit ir && mkdir ir/spirv");
    sandbox.ok("for copy in c/README.md ir/kernels.ir ir/spirv/kernels.spv set/output_0.pb; do cp add.onnx $copy; done");
    sandbox.write("set/support.c", "mine");
    assert_refused(
        &sandbox,
        &[
            ("export-c c/README.md -o c", "the model itself"),
            ("compile ir/kernels.ir --emit ir -o a", "the model itself"),
            (
                "compile ir/spirv/kernels.spv --target spirv --target opencl --emit ir -o a",
                "the model itself",
            ),
            ("run set/output_0.pb -o new/../set/", "the model itself"),
            ("compile add.onnx --emit set -o a", "set/support.c is in the way"),
        ],
    );
    // What only shares a folder with an output is in no danger.
    for _ in 0..2 {
        sandbox.ok("precast run external.onnx --inputs set -o set/ --emit .");
    }
    sandbox.ok("rm README.md && precast export-c external.onnx -o .");
}

#[test]
fn two_outputs_cannot_be_one_file() {
    let sandbox = sandbox();
    sandbox.ok("ln -s new dangling && ln x.npy hard");
    let lines = [
        "bench add.onnx --trace new --html ./new",
        "bench add.onnx --trace new --html dangling",
        "bench add.onnx --trace x.npy --html hard",
        "compile add.onnx --emit new -o new",
        "compile add.onnx --emit new/ir -o new",
        "compile add.onnx --emit set -o set/kernels.so",
    ];
    assert_refused(&sandbox, &lines.map(|line| (line, "written over each other")));
    sandbox.ok("precast bench chain.onnx --seconds 0 --trace /dev/null --html /dev/null");
}

#[test]
fn a_surplus_output_is_refused_and_kept() {
    let sandbox = sandbox();
    sandbox.write("set/output_0.pb", "first");
    sandbox.write("set/output_1.pb", "second");
    sandbox.refuses("precast run external.onnx -i x.npy -o set/", &["set/output_1.pb", "left over"]);
    assert_eq!(sandbox.ok("cat set/output_0.pb set/output_1.pb"), "firstsecond");
}

#[test]
fn an_export_says_what_it_removes_and_follows_no_link_to_do_so() {
    let sandbox = sandbox();
    sandbox.ok("precast export-c chain.onnx -o c --name first");
    let (_, said) = sandbox.ends_with(0, "precast export-c chain.onnx -o c --name second");
    assert_mentions(&said, &["removed", "first.c", "first.h"]);
    sandbox.ok("mv c/example mine && ln -s ../mine c/example");
    assert_refused(&sandbox, &[("export-c chain.onnx -o c --name third", "in the way")]);
}

#[test]
fn the_calls_of_the_library_refuse_as_the_commands_do() {
    let sandbox = sandbox();
    sandbox.ok("precast export-c external.onnx -o c --emit ir && ln -f weights.bin c/model.c");
    sandbox.ok("ln -f weights.bin ir/00-import.ir");
    let (model, before) = (sandbox.path("external.onnx"), contents(&sandbox));
    let emitting = precast::LoadOptions::new().compile(CompileOptions::new().emit(sandbox.path("ir")));
    for error in [
        precast::compile(&model, sandbox.path("weights.bin"), &CompileOptions::new()).unwrap_err(),
        precast::export_c(&model, sandbox.path("c"), &ExportOptions::new()).unwrap_err(),
        precast::Model::load_with(&model, &emitting).unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Input);
        assert_mentions(&error.to_string(), &["the model's weights"]);
    }
    assert_eq!(contents(&sandbox), before);
}

#[test]
fn a_trace_and_a_page_from_rust_do_not_write_over_what_they_came_from() {
    let sandbox = sandbox();
    sandbox.ok("precast compile external.onnx -o own.precast");
    let (artifact, constant) = (sandbox.path("own.precast"), sandbox.path("x.npy"));
    let (before, model) = (contents(&sandbox), precast::Model::load(&artifact).unwrap());
    let profile = model.profile(&[precast::Input::from_slice("x", &[4], &[1f32; 4])], 1).unwrap();
    assert_mentions(&profile.write_trace(&artifact).unwrap_err().to_string(), &["the model itself"]);
    let options = CompileOptions::new().constant_file("x", &constant).unwrap();
    let refusal = precast::Source::open(&artifact).unwrap().write_page(&constant, &options).unwrap_err();
    assert_mentions(&refusal.to_string(), &["the value of a --const"]);
    assert_eq!(contents(&sandbox), before);
}

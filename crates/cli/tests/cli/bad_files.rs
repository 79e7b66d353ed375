//! Files that are not the models that they were taken for.

use crate::sandbox::Sandbox;

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let sandbox = Sandbox::new();
    let model = sandbox.read("model.onnx");
    let zipped_checkpoint = [&b"PK\x03\x04"[..], &[0; 26], b"archive/data.pkl"].concat();
    let files: [(&[u8], _); 9] = [
        (b"", "empty"),
        (&model[..model.len() / 2], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS"),
        (b"<!DOCTYPE html>\n<html>", "web page"),
        (&zipped_checkpoint, "PyTorch"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
        (b"\x40\0\0\0\0\0\0\0{\"weight\":", "safetensors"),
        (&sandbox.read("seven.npy"), "NumPy"),
        (b"Dear reader,\n", "not an ONNX model"),
    ];
    for (bytes, phrase) in files {
        sandbox.write("bad.onnx", bytes);
        for command in ["compile -o out", "run", "bench", "verify", "inspect"] {
            sandbox.refuses(&format!("precast {command} bad.onnx"), &["bad.onnx", phrase]);
        }
    }
    sandbox.refuses("precast run absent.onnx", &["absent.onnx", "No such file"]);
    sandbox.refuses("precast run .", &["directory"]);
    sandbox.refuses("precast run /dev/zero", &["device"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn unsupported_operators_are_all_listed() {
    let phrases = ["2 operators", "com.acme.Warp", "1 more", "Teleport", "precast inspect unsupported.onnx"];
    Sandbox::new().refuses("precast compile unsupported.onnx -o out", &phrases);
}

#[test]
fn external_data_must_be_there_and_inside_the_folder() {
    let sandbox = Sandbox::new();
    sandbox.ok("mkdir inner && mv external.onnx inner");
    let compile = "precast compile inner/external.onnx -o out";
    sandbox.refuses(compile, &["weights.bin", "beside the model"]);
    sandbox.write("elsewhere", [0; 16]);
    sandbox.ok("ln -s ../elsewhere inner/weights.bin");
    sandbox.refuses(compile, &["outside the model's folder"]);
    sandbox.ok(&format!("mv elsewhere inner/weights.bin && {compile}"));
}

#[test]
fn sizes_for_what_the_model_lacks_are_refused() {
    let sandbox = Sandbox::new();
    sandbox.refuses("precast compile model.onnx -o out --dim btach=1", &["btach", "\"batch\""]);
    sandbox.refuses("precast compile model.onnx -o out --shape img=1x1x8x8", &["img", "\"image\""]);
    sandbox.refuses("precast compile model.onnx -o out --dim batch=1 --dim batch=2", &["two values"]);
}

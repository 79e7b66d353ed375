//! Models that are compiled for what a run is given.

use precast::{Input, Model, Output, Session};
use precast_tensor::Tensor;

use crate::sandbox::{Sandbox, assert_mentions};

/// The last output of a run that is submitted with ones of these shapes.
fn submit(session: &mut Session, shapes: &[(&str, [usize; 2])]) -> f32 {
    let ones = [1f32; 8];
    let inputs: Vec<_> = shapes
        .iter()
        .map(|(name, shape)| Input::from_slice(name, shape, &ones[..shape[0] * shape[1]]))
        .collect();
    let outputs = session.submit(&inputs).unwrap().wait().unwrap();
    outputs[outputs.len() - 1].values::<f32>().unwrap()[0]
}

#[test]
fn a_constant_fixes_no_size_of_another_input() {
    let sandbox = Sandbox::new();
    let x = Tensor::from_vec(vec![3, 4], (0..12u8).map(f32::from).collect()).unwrap();
    sandbox.save("x.npy", &[("", &x)]);
    sandbox.save_vector("axes.npy", &[1i64]);
    for axes in ["-i axes=axes.npy", "--const axes=axes.npy", "--const axes=axes.npy --dim N=3"] {
        sandbox.ok(&format!("precast run namesakes.onnx -i x=x.npy {axes} -o out.npz"));
        assert_eq!(sandbox.output::<f32>("out.npz", "y"), [6.0, 22.0, 38.0], "{axes}");
    }
}

#[test]
fn a_submitted_run_gets_the_compile_that_its_shapes_need() {
    let sandbox = Sandbox::new();
    let model = Model::load(sandbox.path("unranked.onnx")).unwrap();
    let mut session = model.session().unwrap();
    assert_eq!(submit(&mut session, &[("past", [1, 3]), ("new", [1, 1])]), 4.0);
    assert_eq!(submit(&mut session, &[("past", [2, 3]), ("new", [2, 1])]), 8.0);

    // What is held outgrows the 1 that the first compile fixes.
    let mut session = model.session().unwrap();
    session.feed_back(&[("present", "past")], None).unwrap();
    assert_eq!(submit(&mut session, &[("past", [1, 1]), ("new", [1, 1])]), 2.0);
    assert_eq!(submit(&mut session, &[("new", [1, 1])]), 3.0);
    let new = [Input::from_slice("new", &[1, 1], &[1f32])];
    let refusal = session.run_into(&new, &mut [Output::from_slice::<f32>("total", &mut [])]).unwrap_err();
    assert_mentions(&refusal.to_string(), &["its buffer is 0 bytes"]);
    assert_eq!(submit(&mut session, &[("new", [1, 1])]), 4.0);
}

#[test]
fn a_session_follows_which_initialisers_are_fed() {
    let sandbox = Sandbox::new();
    let mut session = Model::load(sandbox.path("scale.onnx")).unwrap().session().unwrap();
    let inputs = [Input::from_slice("x", &[1], &[3f32]), Input::from_slice("gain", &[1], &[5f32])];
    let results =
        [1, 2, 1].map(|count| session.run(&inputs[..count]).unwrap()[0].values::<f32>().unwrap()[0]);
    assert_eq!(results, [6.0, 15.0, 6.0]);
}

#[test]
fn wrong_sizes_are_refused_again_without_the_file() {
    let sandbox = Sandbox::new();
    // A `doc_string` of 8 MiB makes it a model that is not kept in memory.
    let comment = [&[0x32, 0x80, 0x80, 0x80, 0x04][..], &vec![b' '; 8 << 20]].concat();
    sandbox.write("large.onnx", [sandbox.read("add.onnx"), comment].concat());
    let model = Model::load(sandbox.path("large.onnx")).unwrap();
    let refusal = |shape: [usize; 1]| {
        let b = vec![0f32; shape[0]];
        let inputs = [Input::from_slice("a", &[2], &[0f32; 2]), Input::from_slice("b", &shape, &b)];
        model.run(&inputs).unwrap_err().to_string()
    };
    let first = refusal([3]);
    sandbox.ok("rm large.onnx");
    assert_eq!(refusal([3]), first);
    assert_mentions(&refusal([4]), &["large.onnx"]);
}

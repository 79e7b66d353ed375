//! Random operators through compiled kernels: what is fresh, and what a seed repeats.

use precast::{LoadOptions, Model, Tensor};

use crate::sandbox::{Sandbox, assert_mentions, inner};

/// The elements of each output of a run.
type Drawn = Vec<Vec<f64>>;

/// The positions of some of the outputs of `draws.onnx` and of `noise.tflite`.
const UNIFORM: usize = 0;
const NORMAL: usize = 1;
const FIXED: usize = 2;

fn elements(outputs: precast::Result<Vec<Tensor>>) -> Drawn {
    outputs.unwrap().into_iter().map(|tensor| precast_graph::to_f64(&inner(&tensor))).collect()
}

fn compiled(sandbox: &Sandbox, model: &str, device: &str) -> impl Fn(LoadOptions) -> Model + use<> {
    let (artifact, device) = (format!("{model}.{device}.precast"), device.to_owned());
    sandbox.ok(&format!("precast compile {model} -o {artifact} --device {device}"));
    let path = sandbox.path(&artifact);
    move |options| Model::load_with(&path, &options.device(&device)).unwrap()
}

fn first_runs(model: &Model) -> [Drawn; 3] {
    [(); 3].map(|()| elements(model.run(&[])))
}

/// The mean of 4,000 values of at most unit variance is this far off once in 10^9 tries.
#[track_caller]
fn assert_mean(values: impl Iterator<Item = f64>, mean: f64) {
    let found = values.sum::<f64>() / 4000.0;
    assert!((found - mean).abs() < 0.1, "the mean is {found}, not {mean}");
}

#[track_caller]
fn assert_uncorrelated(tensors: &[&[f64]]) {
    for (n, a) in tensors.iter().enumerate() {
        for b in &tensors[..n] {
            assert_mean(a.iter().zip(*b).map(|(x, y)| 12.0 * (x - 0.5) * (y - 0.5)), 0.0);
        }
    }
}

#[test]
fn every_run_session_and_thread_draws_anew_and_a_seed_repeats_the_sequence() {
    let sandbox = Sandbox::new();
    for file in ["draws.onnx", "noise.tflite"] {
        let load = compiled(&sandbox, file, "cpu");
        let (model, other) = (load(LoadOptions::new()), load(LoadOptions::new()));
        let (mut runs, others) = (first_runs(&model).to_vec(), first_runs(&other));
        assert!(runs.iter().zip(&others).all(|(a, b)| a[FIXED] == b[FIXED] && a[UNIFORM] != b[UNIFORM]));
        std::thread::scope(|scope| {
            let threads = [(); 2].map(|()| scope.spawn(|| elements(model.session().unwrap().run(&[]))));
            runs.extend(threads.map(|thread| thread.join().unwrap()));
        });
        assert_uncorrelated(
            &runs.iter().flat_map(|run| [&run[UNIFORM][..], &run[FIXED]]).collect::<Vec<_>>(),
        );

        let sequence = first_runs(&load(LoadOptions::new().seed(7).threads(1)));
        assert!(sequence == first_runs(&load(LoadOptions::new().seed(7).threads(5))));
        assert!(sequence[0] != elements(load(LoadOptions::new().seed(8)).run(&[])));
        assert_uncorrelated(&sequence.each_ref().map(|run| &run[UNIFORM][..]));
        let mut session = model.session().unwrap();
        model.set_seed(7);
        for expected in &sequence {
            session.reset();
            assert!(elements(session.run(&[])) == *expected);
        }

        let drawn = &sequence[0];
        assert_mean(drawn[UNIFORM].iter().map(|x| x * 12f64.sqrt()), 3f64.sqrt());
        assert_mean(drawn[NORMAL].iter().copied(), 0.0);
        assert_mean(drawn[NORMAL].iter().map(|x| x * x), 1.0);
        let classes = &drawn[model.outputs().iter().position(|port| port.name == "classes").unwrap()];
        assert!(!classes.contains(&1.0));
        assert_mean(classes.iter().copied(), 1.5);
        if file == "draws.onnx" {
            assert_uncorrelated(&drawn[3].chunks(4000).collect::<Vec<_>>());
        }
    }
}

#[test]
#[ignore = "needs cargo xtask test"]
fn a_seed_gives_the_same_sequence_on_every_device() {
    let sandbox = Sandbox::new();
    let sequence = |device| first_runs(&compiled(&sandbox, "draws.onnx", device)(LoadOptions::new().seed(7)));
    let expected = sequence("cpu").concat();
    for device in ["level-zero:0", "opencl:0", "hexagon-sim"] {
        for (number, (found, expected)) in sequence(device).concat().iter().zip(&expected).enumerate() {
            let rounding = if number % 7 == NORMAL { 1e-5 } else { 0.0 };
            assert!(found.iter().zip(expected).all(|(x, y)| (x - y).abs() <= rounding), "{device}, {number}");
        }
    }
}

#[test]
fn the_commands_take_a_seed() {
    let sandbox = Sandbox::new();
    sandbox.save_vector("x.npy", &[0f32; 3]);
    let run = |flag: &str| sandbox.ends_with(0, &format!("precast run noise.onnx -i x.npy {flag}"));
    assert!(run("") != run("") && run("--seed 7") == run("--seed 7") && run("--seed 7") != run("--seed 8"));
    assert_eq!(run("").1, "");
    sandbox.ok("precast bench noise.onnx --seconds 0 --seed 7");

    run("--seed 7 -o seven.npz");
    sandbox.ok("precast verify noise.onnx -i x.npy --expected seven.npz --seed 7");
    sandbox.ends_with(1, "precast verify noise.onnx -i x.npy --expected seven.npz --seed 8");
    sandbox.ok("precast verify draws.onnx");
}

#[test]
fn the_seed_is_not_among_an_artifacts_inputs() {
    let sandbox = Sandbox::new();
    sandbox.ok("precast compile noise.onnx -o out.precast");
    assert_eq!(sandbox.json("precast inspect out.precast --json")["inputs"].as_array().unwrap().len(), 1);
}

#[test]
fn exported_c_draws_the_sequence_of_its_seed() {
    let sandbox = Sandbox::new();
    sandbox.save_vector("x.npy", &[0f32; 3]);
    sandbox.ok("precast run noise.onnx -i x.npy --seed 7 -o seven.npz");
    sandbox.write("seeds.c", include_str!("../firmware/seeds.c"));
    let (cc, first) =
        ("cc -std=c99 -Wall -Wextra -pedantic -Werror", sandbox.output::<f32>("seven.npz", "y")[0]);
    sandbox.ok("precast export-c noise.onnx -o noise --name noise --microtvm");
    sandbox.ok(&format!("{cc} seeds.c noise/*.c -o seeds && ./seeds {}", f64::from(first)));
    let test = format!("precast export-c draws.onnx -o c && {cc} c/*.c c/example/*.c -o test && ./test");
    assert_mentions(&sandbox.ok(&test), &["passed"]);
}

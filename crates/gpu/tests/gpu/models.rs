//! What a run of a whole model asks of the driver, by count.

use precast::{DType, Input, LoadOptions, Model, Output, Tensor};

use crate::probe::{ZE, alone};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn load(path: &str, device: &str) -> Model {
    Model::load_with(format!("{ROOT}/{path}"), &LoadOptions::new().device(device)).unwrap()
}

fn images() -> Tensor {
    Tensor::read(format!("{ROOT}/examples/digits/zero-to-nine.npy")).unwrap()
}

/// The submissions, waits, copies, launches that were recorded, and objects that were made.
fn costs(work: impl FnOnce()) -> [u64; 5] {
    let report = ZE.report_of(work);
    let made = report.calls.keys().filter(|call| call.ends_with("Create") || call.starts_with("zeMemAlloc"));
    let calls = [
        "zeCommandQueueExecuteCommandLists",
        "zeFenceHostSynchronize",
        "zeCommandListAppendMemoryCopy",
        "zeCommandListAppendLaunchKernel",
    ];
    let [submissions, waits, copies, launches] = calls.map(|call| report.count(call));
    [submissions, waits, copies, launches, made.count() as u64]
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_run_is_one_submission_and_one_wait_and_uploads_no_weights() {
    alone(&[], || {
        let (model, images) = (load("examples/digits/model.onnx", "level-zero:0"), images());
        // The copies are those of one input, two outputs and the fault word.
        for _ in 0..2 {
            let mut session = model.session().unwrap();
            let mut run = || {
                let outputs = session.run(&[Input::new("image", &images)]).unwrap();
                assert!(outputs[0].values::<i64>().unwrap().iter().copied().eq(0..10));
            };
            assert_eq!(costs(&mut run)[..3], [1, 1, 4]);
            assert_eq!([costs(&mut run), costs(&mut run)], [[1, 1, 4, 0, 0]; 2]);
        }
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn inputs_and_outputs_stay_on_the_device() {
    alone(&[], || {
        let model = load("crates/cli/tests/models/chain.onnx", "level-zero:0");
        let (mut session, [mut x, mut y]) =
            (model.session().unwrap(), [8, 8].map(|n| model.buffer(n).unwrap()));
        x.write(bytemuck::cast_slice(&[0.5_f32, 1.0])).unwrap();
        for round in 0..4 {
            let input = Input::on_device("x", DType::F32, &[2], &x);
            let costs = costs(|| session.run_into(&[input], &mut [Output::on_device("y", &mut y)]).unwrap());
            // Only the fault word is copied, and the list is recorded once for each way round.
            assert_eq!(costs[..4], [1, 1, 1, u64::from(round < 2)]);
            std::mem::swap(&mut x, &mut y);
        }
        let mut values = [0_f32; 2];
        x.read(bytemuck::cast_slice_mut(&mut values)).unwrap();
        assert_eq!(values, [-0.5, -32768.0]);

        let elsewhere = load("crates/cli/tests/models/chain.onnx", "level-zero:1");
        let refusal = elsewhere.run(&[Input::on_device("x", DType::F32, &[2], &x)]).unwrap_err();
        assert_eq!(refusal.to_string(), "input \"x\" is on level-zero:0, and the model on level-zero:1");
    });
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_cache_grows_on_the_device() {
    alone(&[], || {
        for capacity in [None, Some(16)] {
            let mut session = load("crates/cli/tests/models/cache.onnx", "level-zero:0").session().unwrap();
            session.feed_back(&[("present", "past")], capacity).unwrap();
            let new = Input::from_slice("new", &[1, 1], &[2_f32]);
            session.run(&[Input::from_slice("past", &[1, 1], &[1_f32]), new.clone()]).unwrap();
            for total in [5.0, 7.0, 9.0] {
                let run = || {
                    let outputs = session.run(std::slice::from_ref(&new)).unwrap();
                    assert_eq!(*outputs[0].values::<f32>().unwrap(), [total]);
                };
                assert_eq!(costs(run)[..2], [1, 1]);
            }
        }
    });
}

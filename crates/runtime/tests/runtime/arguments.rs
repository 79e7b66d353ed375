//! The caller's inputs and outputs: where they are used in place, and how wrong ones are refused.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use precast_artifact::{Step, SymbolSource};
use precast_device::{Buffer, DeviceError, Scope, StreamMode};
use precast_runtime::{Input, Output, RunError};
use precast_tensor::DType;

use crate::discrete::Discrete;
use crate::programs::*;

fn pair(name: &str) -> Input<'_> {
    Input::from_slice(name, &[2], &[1, 2])
}

#[test]
fn wrong_inputs_are_refused_with_what_was_expected() {
    let model = layers().load(cpu());
    let cases: [(&[Input], &str); 8] = [
        (&[], r#"2 inputs are missing: "a" (i32[n]), "b" (i32[n])"#),
        (&[pair("a")], r#"input "b" (i32[n]) is missing"#),
        (
            &[pair("a"), pair("c")],
            r#"the model has no input "c"; its inputs are: "a" (i32[n]), "b" (i32[n])"#,
        ),
        (&[pair("a"), pair("a")], r#"input "a" is given twice"#),
        (
            &[Input::from_slice("a", &[1], &[1.0f32])],
            r#"input "a" has the wrong type: it is f32[1], and the model takes i32[n]"#,
        ),
        (
            &[Input::from_slice("a", &[1, 1], &[1])],
            r#"input "a" has the wrong rank: it is i32[1, 1], and the model takes i32[n]"#,
        ),
        (&[Input::from_slice("a", &[3], &[1])], r#"input "a" is i32[3], which 4 bytes do not make"#),
        (
            &[pair("b"), Input::from_slice("a", &[1], &[1])],
            r#"the inputs disagree on the size "n": it is 1 in "a" (i32[n]) and 2 in "b" (i32[n])"#,
        ),
    ];
    for (inputs, message) in cases {
        assert_eq!(model.run(inputs).unwrap_err().to_string(), message);
        assert_eq!(model.run(&[pair("b"), pair("a")]).unwrap(), [ints(&[5, 9])]);
    }
    let fixed = run(&counter().load(cpu()), &[&[1, 2], &[1]]).unwrap_err().to_string();
    assert_eq!(fixed, r#"input "x" has the wrong shape: it is i32[2], and the model takes i32[1]"#);
}

#[test]
fn a_run_that_panics_waits_for_the_copies_of_the_callers_memory() {
    let device = Arc::new(Discrete::default());
    let mut session = layers().load(device.clone()).session().unwrap();
    device.counts.is_faulty.store(true, Relaxed);
    let waits = device.counts.waits.load(Relaxed);
    assert!(catch_unwind(AssertUnwindSafe(|| session.run(&[pair("a"), pair("b")]))).is_err());
    assert_eq!(device.counts.waits.load(Relaxed), waits + 1);
    assert_eq!(session.run(&[pair("a"), pair("b")]).unwrap(), [ints(&[5, 9])]);
}

#[test]
fn absurd_sizes_are_errors() {
    // An empty input can give a symbol any value.
    let attempt = |temporary: &str, output: &str, width: &str, size: usize| {
        let mut draft = Draft::new(&[("n", SymbolSource::Shape)]);
        let (_, y, t) =
            (draft.input("x", &["0", "s0"]), draft.output("y", &[output]), draft.temporary(temporary));
        let model = draft.steps([dispatch("add", &[t, t, y], &[], width)]).load(cpu());
        model.run(&[Input::from_slice::<i32>("x", &[0, size], &[])]).unwrap_err()
    };
    for (error, message) in [
        (attempt("4", "1", "1", 1 << 31), "no size may exceed 2147483647"),
        (attempt("4*s0-12", "1", "1", 2), "the size 4*n-12 in node \"/add\" is negative (-4), with n = 2"),
        (attempt("4", "s0-3", "1", 2), "in output \"y\" is negative"),
        (attempt("s0*s0*s0", "1", "1", 1 << 30), "the size n*n*n in node \"/add\" overflows"),
        (attempt("4", "1", "s0*s0", 1 << 20), "too many workgroups"),
    ] {
        assert!(matches!(&error, RunError::Size(text) if text.contains(message)), "{error}");
    }
    for error in [attempt("s0*s0", "1", "1", 1 << 30), attempt("4", "s0*s0", "1", 1 << 30)] {
        assert!(matches!(error, RunError::Device(DeviceError::OutOfMemory { .. })), "{error}");
    }
}

#[test]
fn a_failed_check_is_reported_before_the_sizes_that_follow_from_it() {
    let mut draft = Draft::new(&[("n", SymbolSource::Shape)]);
    let (x, y) = (draft.input("x", &["s0"]), draft.output("y", &["s0-3"]));
    let model = draft.steps([check("s0", "4"), dispatch("add", &[x, x, y], &[], "1")]).load(cpu());
    assert!(run(&model, &[&[1]]).unwrap_err().to_string().ends_with("1 rows meet 4"));
}

#[test]
fn a_copy_outside_its_buffer_is_an_error() {
    let mut draft = Draft::new(&[("n", SymbolSource::Shape)]);
    let (x, y) = (draft.input("x", &["s0"]), draft.output("y", &["2"]));
    let model =
        draft.steps([Step::Copy { from: place(x, "4"), to: place(y, "0"), bytes: size("8") }]).load(cpu());
    assert_eq!(run(&model, &[&[1, 2, 3]]).unwrap(), ints(&[2, 3]));
    assert!(matches!(run(&model, &[&[1, 2]]), Err(RunError::Size(_))));
}

#[test]
fn the_cpu_uses_the_callers_memory_where_it_is_aligned() {
    let mut draft = Draft::new(&[]);
    let (x, y) = (draft.input("x", &["1"]), draft.output("y", &["4"]));
    let mut session = draft.steps([dispatch("addresses", &[x, y], &[], "1")]).load(cpu()).session().unwrap();
    let (given, mut buffer) = ([0u64; 2], [0u64; 3]);
    for skipped in [0, 1] {
        let given = &bytemuck::cast_slice(&given)[skipped..][..4];
        let buffer = &mut bytemuck::cast_slice_mut(&mut buffer)[skipped..];
        let inputs = [Input::from_bytes("x", DType::I32, &[1], given)];
        session.run_into(&inputs, &mut [Output::from_bytes("y", buffer)]).unwrap();
        let seen: [usize; 2] = bytemuck::pod_read_unaligned(&buffer[..16]);
        assert!(seen.iter().all(|address| address.is_multiple_of(4)));
        assert_eq!([seen[0] == given.as_ptr().addr(), seen[1] == buffer.as_ptr().addr()], [skipped == 0; 2]);
    }

    let inputs = [Input::from_slice("x", &[1], &[0])];
    let [held, dropped] = [(); 2].map(|()| session.run(&inputs).unwrap().remove(0));
    let address = dropped.words::<usize>()[1];
    assert!(address == dropped.bytes().as_ptr().addr() && address != held.words::<usize>()[1]);
    drop(dropped);
    assert_eq!(session.run(&inputs).unwrap()[0].words::<usize>()[1], address);
}

#[test]
fn an_output_of_unknown_size_goes_to_the_start_of_its_buffer() {
    for model in positives().models() {
        let (mut session, mut buffer) = (model.session().unwrap(), [0; 3]);
        let inputs = [Input::from_slice("x", &[3], &[1, 0, 2])];
        session.run_into(&inputs, &mut [Output::from_slice("kept", &mut buffer)]).unwrap();
        assert_eq!((buffer, session.output_shape("kept")), ([101, 102, 0], Some(&[2][..])));
        let cramped =
            session.run_into(&inputs, &mut [Output::from_slice("kept", &mut buffer[..1])]).unwrap_err();
        assert_eq!(
            cramped.to_string(),
            r#"output "kept" is i32[2], which needs 8 bytes, and its buffer is 4 bytes"#
        );
        session.run_into(&inputs, &mut []).unwrap();
    }
}

#[test]
fn an_output_has_no_shape_but_the_last_runs() {
    for model in positives().models() {
        let mut session = model.session().unwrap();
        assert_eq!(session.output_shape("kept"), None);
        session.run(&[Input::from_slice("x", &[3], &[1, 0, 2])]).unwrap();
        assert_eq!(session.output_shape("kept"), Some(&[2][..]));
        session.run(&[]).unwrap_err();
        assert_eq!(session.output_shape("kept"), None);
    }
}

#[test]
fn wrong_outputs_are_refused() {
    let mut session = layers().load(cpu()).session().unwrap();
    let mut refusal =
        |outputs: &mut [Output]| session.run_into(&[pair("a"), pair("b")], outputs).unwrap_err().to_string();
    assert!(
        refusal(&mut [Output::from_slice("z", &mut [0; 2])]).ends_with(r#"its outputs are: "y" (i32[n])"#)
    );
    assert!(refusal(&mut [Output::from_slice("y", &mut [0f32; 2])]).ends_with("elements of type f32"));
    assert!(refusal(&mut [Output::from_slice("y", &mut [0; 1])]).ends_with("its buffer is 4 bytes"));
    assert!(
        refusal(&mut [Output::from_slice("y", &mut [0; 2]), Output::from_slice("y", &mut [0; 2])])
            .ends_with("two buffers")
    );
}

#[test]
fn values_can_stay_on_the_device_between_runs() {
    for model in layers().models() {
        let (mut session, mut result) = (model.session().unwrap(), [0; 2]);
        let [first, second] = [(); 2].map(|()| model.device().allocate(8, 64, Scope::Device).unwrap());
        let mut stream = model.device().stream(StreamMode::Eager).unwrap();
        // SAFETY: the buffers are the device's, and each step waits for the one before.
        unsafe {
            session
                .run_into(
                    &[pair("a"), pair("b")],
                    &mut [Output::on_device("y", &**model.device(), first.clone())],
                )
                .unwrap();
            let inputs = [Input::on_device("a", DType::I32, &[2], &**model.device(), first), pair("b")];
            session
                .run_into(&inputs, &mut [Output::on_device("y", &**model.device(), second.clone())])
                .unwrap();
            stream.copy(&second, &Buffer::borrowed_mut(bytemuck::cast_slice_mut(&mut result)));
        }
        stream.wait().unwrap();
        assert_eq!(result, [13, 23]);
    }
}

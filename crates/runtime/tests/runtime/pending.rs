//! Runs that are submitted. A gate holds each inside a kernel, so that nothing depends on timing.

use std::time::Duration;
use std::{mem, thread};

use precast_artifact::{BufferKind, Step};
use precast_device::{Buffer, Scope, StreamMode};
use precast_runtime::{AsyncSession, Input, Model, RunError};
use precast_tensor::{DType, Tensor};

use crate::programs::*;

fn session(model: &Model) -> AsyncSession {
    model.session().unwrap().into()
}

/// `draft`, which first waits at a gate.
fn gated(mut draft: Draft) -> Draft {
    let gate = draft.input("gate", &["2"]);
    draft.program.steps.insert(0, dispatch("pause", &[gate], &[], "1"));
    draft
}

#[test]
fn submit_returns_before_a_run_with_a_read_back_or_a_loop_ends() {
    let (x, one, rounds) = (ints(&[3, 0, 4]), ints(&[10]), ints(&[2]));
    let cases: [(_, &[Input], _); 2] = [
        (positives(), &[Input::new("x", &x)], ints(&[103, 104])),
        (counter(), &[Input::new("x", &one), Input::new("rounds", &rounds)], ints(&[1, 10, 11])),
    ];
    for (draft, inputs, expected) in cases {
        for model in gated(draft).models() {
            let (mut session, gate) = (session(&model), Gate::closed());
            let pending = session.submit(&[inputs, &[gate.input()]].concat()).unwrap();
            gate.await_run();
            assert!(session.is_running() && !pending.wait_timeout(Duration::from_millis(1)));
            gate.open();
            assert!(pending.wait_timeout(Duration::MAX) && !session.is_running());
            assert_eq!(pending.wait::<Tensor>().unwrap(), std::slice::from_ref(&expected));
            let name = &model.interface().outputs[0].name;
            assert_eq!(session.get().unwrap().output_shape(name), Some(expected.shape()));
        }
    }
}

#[test]
fn a_run_that_is_leaked_needs_none_of_the_callers_memory() {
    let mut draft = gated(Draft::new(&[]));
    let inputs = ["slice", "tensor", "device"].map(|name| draft.input(name, &["1"]));
    let (total, y) = (draft.stored(BufferKind::State, &[0]), draft.output("y", &["1"]));
    let draft = draft
        .steps(inputs.map(|input| dispatch("accumulate", &[input, total], &[], "1")))
        .steps([Step::Copy { from: place(total, "0"), to: place(y, "0"), bytes: size("4") }]);
    for model in draft.models() {
        let (mut session, gate, device) = (session(&model), Gate::closed(), model.device());
        let (mut slice, tensor, zero) = (vec![1], ints(&[20]), ints(&[0]));
        let (memory, mut stream) =
            (device.allocate(4, 64, Scope::Device).unwrap(), device.stream(StreamMode::Eager).unwrap());
        let mut write = |value: i32| {
            let bytes = value.to_le_bytes();
            // SAFETY: the two are equally long, and the copy is waited for.
            unsafe { stream.copy(&Buffer::borrowed(&bytes), &memory) };
            stream.wait().unwrap();
        };
        write(300);
        // SAFETY: the memory is the device's, and is not written while it is borrowed.
        let on_device = unsafe { Input::on_device("device", DType::I32, &[1], &**device, memory.clone()) };
        let inputs = [
            gate.input(),
            Input::from_slice("slice", &[1], &slice),
            Input::new("tensor", &tensor),
            on_device,
        ];
        mem::forget(session.submit(&inputs).unwrap());
        gate.await_run();
        slice[0] = -1;
        write(-1);
        drop(tensor);
        let _in_its_place = ints(&[-1]);
        gate.open();

        let [a, b, c] = ["slice", "tensor", "device"].map(|name| Input::new(name, &zero));
        assert_eq!(session.get_mut().unwrap().run(&[gate.input(), a, b, c]).unwrap(), [ints(&[321])]);
    }
}

#[test]
fn a_run_outlives_its_session_and_model() {
    let (gate, x) = (Gate::closed(), ints(&[1]));
    let pending =
        session(&gated(positives()).load(cpu())).submit(&[Input::new("x", &x), gate.input()]).unwrap();
    gate.open();
    assert_eq!(thread::spawn(|| pending.wait::<Tensor>()).join().unwrap().unwrap(), [ints(&[101])]);
}

#[test]
fn a_bad_name_fails_the_submission_and_a_bad_size_the_run() {
    let mut session = session(&layers().load(cpu()));
    let [one, two] = [ints(&[1]), ints(&[1, 2])];
    let mut submit = |name, b| session.submit(&[Input::new("a", &one), Input::new(name, b)]);
    assert!(matches!(submit("c", &one), Err(RunError::Argument(_))));
    assert!(matches!(submit("b", &two).unwrap().wait::<Tensor>(), Err(RunError::Size(_))));
    assert_eq!(submit("b", &one).unwrap().wait::<Tensor>().unwrap(), [ints(&[5])]);
}

#[test]
fn an_endless_run_is_cancelled_from_another_thread_or_by_being_dropped() {
    let mut draft = Draft::new(&[]);
    let (gate, _) = (draft.input("gate", &["2"]), draft.output("y", &["1"]));
    let draft =
        draft.steps([Step::Loop { condition: size("1"), body: vec![dispatch("pause", &[gate], &[], "1")] }]);
    let (mut session, gate) = (session(&draft.load(cpu())), Gate::closed());
    let pending = session.submit(&[gate.input()]).unwrap();
    let cancellation = pending.cancellation().clone();
    thread::scope(|scope| {
        scope.spawn(|| {
            gate.await_run();
            gate.open();
            cancellation.cancel();
        });
        assert_eq!(pending.wait::<Tensor>(), Err(RunError::Cancelled));
    });
    drop(session.submit(&[gate.input()]).unwrap());
    assert!(!session.is_running());
}

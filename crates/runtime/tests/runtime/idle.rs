//! The sessions that a model keeps between runs.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use precast_runtime::Model;

use crate::discrete::Discrete;
use crate::programs::*;

/// Has `callers` runs under way at once, and then lets each end in turn.
fn burst(model: &Model, callers: usize) {
    thread::scope(|scope| {
        let start = |_| {
            let gate = Arc::new(Gate::closed());
            let shared = gate.clone();
            let caller = scope.spawn(move || model.run(&[shared.input()]).unwrap());
            gate.await_run();
            (gate, caller)
        };
        for (gate, caller) in (0..callers).map(start).collect::<Vec<_>>() {
            gate.open();
            caller.join().unwrap();
        }
    });
}

/// How many of four sessions with such an arena are kept, on a device of 640 MiB.
fn kept(arena_mib: usize) -> usize {
    let mut draft = Draft::new(&[]);
    let (gate, arena) = (draft.input("gate", &["2"]), draft.temporary(&(arena_mib << 20).to_string()));
    let mut device = Discrete::default();
    device.attributes.memory_bytes = 640 << 20;
    let counts = device.counts.clone();
    let model = draft.steps([dispatch("pause", &[gate, arena], &[], "1")]).load(Arc::new(device));
    burst(&model, 4);
    burst(&model, 4);
    8 - counts.streams.load(Relaxed)
}

#[test]
fn idle_sessions_are_bounded_in_bytes_and_one_is_always_kept() {
    assert_eq!([0, 5, 10, 100].map(kept), [4, 4, 2, 1]);
}

#[test]
fn callers_that_come_one_after_another_share_a_session() {
    let device = Arc::new(Discrete::default());
    let model = layers().load(device.clone());
    for _ in 0..5 {
        thread::scope(|scope| scope.spawn(|| run(&model, &[&[1], &[2]]).unwrap()).join().unwrap());
    }
    assert_eq!(device.counts.streams.load(Relaxed), 1);
}

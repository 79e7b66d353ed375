//! The cases for streams and events. A stream is held at a gate, so that none depends on timing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use super::{Bench, slot};
use crate::StreamMode::{Asynchronous, Eager};
use crate::{Cancellation, Command, DeviceError, Trigger};

/// An asynchronous stream that does nothing until the trigger is fired.
fn gated<'a>(bench: &Bench<'a>) -> (Bench<'a>, Trigger) {
    let (mut other, gate) = (bench.another(Asynchronous), Trigger::default());
    other.stream.wait_for(&gate.event());
    (other, gate)
}

pub fn an_asynchronous_stream_does_not_block(bench: &mut Bench) {
    let (buffer, (mut held, gate)) = (bench.upload(&[0]), gated(bench));
    held.fill(&buffer, 0xff);
    let (filled, timeout) = (held.stream.signal(), Duration::from_millis(5));
    assert_eq!(filled.wait(Some(timeout)), Err(DeviceError::TimedOut(timeout)));
    assert_eq!(bench.download(&buffer), [0]);
    gate.fire(Ok(()));
    filled.wait(None).unwrap();
    assert_eq!(bench.download(&buffer), [-1]);
}

pub fn an_event_orders_one_stream_after_another(bench: &mut Bench) {
    let [first, second] = [[0], [0]].map(|values| bench.upload(&values));
    let (mut consumer, (mut producer, gate)) = (bench.another(Asynchronous), gated(bench));
    producer.fill(&first, 0xff);
    consumer.stream.wait_for(&producer.stream.signal());
    consumer.copy(&first, &second);
    let copied = consumer.stream.signal();
    assert!(copied.wait(Some(Duration::from_millis(5))).is_err());
    gate.fire(Ok(()));
    bench.stream.wait_for(&copied);
    assert_eq!(bench.download(&second), [-1]);
}

pub fn an_event_carries_failure(bench: &mut Bench) {
    let mut producer = bench.another(Asynchronous);
    producer.gather(&[9]);
    let failed = producer.stream.signal();
    bench.stream.wait_for(&failed);
    for outcome in [bench.stream.wait(), producer.stream.wait(), failed.wait(None)] {
        assert_eq!(outcome, Err(DeviceError::Fault(7)));
    }
    assert_eq!(bench.stream.signal().wait(None), Ok(()));

    let (mut abandoned, gate) = gated(bench);
    drop(gate);
    assert!(matches!(abandoned.stream.wait(), Err(DeviceError::Failed(_))));
}

pub fn a_stream_that_takes_a_cancellation_stops_between_commands(bench: &mut Bench) {
    let (slots, asked) = ([[1], [2], [0], [0]].map(|values| bench.upload(&values)), AtomicUsize::new(0));
    let steps = [[0, 1, 2], [0, 2, 3]].map(|bindings| bindings.map(slot));
    let list =
        bench.list(&steps.each_ref().map(|bindings| Command::Launch(bench.launch("add", bindings, &[], 1))));
    if bench.stream.set_cancellation(Some(Cancellation::when(move || asked.fetch_add(1, Relaxed) == 1))) {
        bench.submit(&*list, &slots);
        assert_eq!(bench.stream.wait(), Err(DeviceError::Cancelled));
        bench.stream.set_cancellation(None);
        assert_eq!([bench.download(&slots[2]), bench.download(&slots[3])], [[3], [0]]);
    }
    bench.submit(&*list, &slots);
    assert_eq!(bench.download(&slots[3]), [4]);
}

pub fn queued_work_keeps_what_it_names(bench: &mut Bench) {
    const COUNT: usize = 50_000;
    let [a, b, sum] = [1, 2, 0].map(|value| bench.upload(&vec![value; COUNT]));
    let (mut list, (mut held, gate)) = (bench.adder(COUNT as u32), gated(bench));
    held.submit(&*list, &[a, b, sum.clone()]);
    list.clear();
    drop(list);
    let _in_their_place = [9, 9].map(|value| bench.upload(&vec![value; COUNT]));
    gate.fire(Ok(()));
    drop(held);
    assert!(bench.download(&sum) == vec![3; COUNT]);
}

pub fn synchronizing_waits_for_every_stream(bench: &mut Bench) {
    let buffer = bench.upload(&vec![0; 500_000]);
    let mut streams = [Eager, Asynchronous, Asynchronous].map(|mode| bench.another(mode));
    let fill = |(n, other): (usize, &mut Bench)| {
        other.fill(&buffer.slice(n * 600_000, 600_000), 1);
        other.stream.signal()
    };
    let filled: Vec<_> = streams.iter_mut().enumerate().map(fill).collect();
    bench.device.synchronize().unwrap();
    assert!(filled.iter().all(|event| event.wait(Some(Duration::ZERO)).is_ok()));
}

pub fn threads_share_a_device(bench: &mut Bench) {
    thread::scope(|scope| {
        for step in 1..=4 {
            let mut own = bench.another(Eager);
            scope.spawn(move || {
                let [steps, mut total, mut next] = [step, 0, 0].map(|value| own.upload(&[value; 257]));
                let list = own.adder(257);
                for _ in 0..100 {
                    own.submit(&*list, &[total.clone(), steps.clone(), next.clone()]);
                    std::mem::swap(&mut total, &mut next);
                }
                assert_eq!(own.download(&total), [100 * step; 257]);
            });
        }
    });
}

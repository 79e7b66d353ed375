//! The cases for streams and events. A stream is held at a gate, so that none depends on timing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use super::{Fixture, slot};
use crate::StreamMode::{Asynchronous, Eager};
use crate::{Cancellation, Command, DeviceError, Trigger};

/// An asynchronous stream that does nothing until the trigger is fired.
fn gated<'a>(fixture: &Fixture<'a>) -> (Fixture<'a>, Trigger) {
    let (mut other, gate) = (fixture.another(Asynchronous), Trigger::default());
    other.stream.wait_for(&gate.event());
    (other, gate)
}

pub fn an_asynchronous_stream_does_not_block(fixture: &mut Fixture) {
    let (buffer, (mut held, gate)) = (fixture.upload(&[0]), gated(fixture));
    held.fill(&buffer, 0xff);
    let (filled, timeout) = (held.stream.signal(), Duration::from_millis(5));
    assert_eq!(filled.wait(Some(timeout)), Err(DeviceError::TimedOut(timeout)));
    assert_eq!(fixture.download(&buffer), [0]);
    gate.fire(Ok(()));
    filled.wait(None).unwrap();
    assert_eq!(fixture.download(&buffer), [-1]);
}

pub fn an_event_orders_one_stream_after_another(fixture: &mut Fixture) {
    let [first, second] = [[0], [0]].map(|values| fixture.upload(&values));
    let (mut consumer, (mut producer, gate)) = (fixture.another(Asynchronous), gated(fixture));
    producer.fill(&first, 0xff);
    consumer.stream.wait_for(&producer.stream.signal());
    consumer.copy(&first, &second);
    let copied = consumer.stream.signal();
    assert!(copied.wait(Some(Duration::from_millis(5))).is_err());
    gate.fire(Ok(()));
    fixture.stream.wait_for(&copied);
    assert_eq!(fixture.download(&second), [-1]);
}

pub fn an_event_carries_failure(fixture: &mut Fixture) {
    let mut producer = fixture.another(Asynchronous);
    producer.gather(&[9]);
    let failed = producer.stream.signal();
    fixture.stream.wait_for(&failed);
    for outcome in [fixture.stream.wait(), producer.stream.wait(), failed.wait(None)] {
        assert_eq!(outcome, Err(DeviceError::Fault(7)));
    }
    assert_eq!(fixture.stream.signal().wait(None), Ok(()));

    let (mut abandoned, gate) = gated(fixture);
    drop(gate);
    assert!(matches!(abandoned.stream.wait(), Err(DeviceError::Failed(_))));
}

pub fn a_stream_that_takes_a_cancellation_stops_between_commands(fixture: &mut Fixture) {
    let (slots, asked) = ([[1], [2], [0], [0]].map(|values| fixture.upload(&values)), AtomicUsize::new(0));
    let steps = [[0, 1, 2], [0, 2, 3]].map(|bindings| bindings.map(slot));
    let list = fixture
        .list(&steps.each_ref().map(|bindings| Command::Launch(fixture.launch("add", bindings, &[], 1))));
    if fixture.stream.set_cancellation(Some(Cancellation::when(move || asked.fetch_add(1, Relaxed) == 1))) {
        fixture.submit(&*list, &slots);
        assert_eq!(fixture.stream.wait(), Err(DeviceError::Cancelled));
        fixture.stream.set_cancellation(None);
        assert_eq!([fixture.download(&slots[2]), fixture.download(&slots[3])], [[3], [0]]);
    }
    fixture.submit(&*list, &slots);
    assert_eq!(fixture.download(&slots[3]), [4]);
}

pub fn queued_work_keeps_what_it_names(fixture: &mut Fixture) {
    const COUNT: usize = 50_000;
    let [a, b, sum] = [1, 2, 0].map(|value| fixture.upload(&vec![value; COUNT]));
    let (mut list, (mut held, gate)) = (fixture.adder(COUNT as u32), gated(fixture));
    held.submit(&*list, &[a, b, sum.clone()]);
    list.clear();
    drop(list);
    let _in_their_place = [9, 9].map(|value| fixture.upload(&vec![value; COUNT]));
    gate.fire(Ok(()));
    drop(held);
    assert!(fixture.download(&sum) == vec![3; COUNT]);
}

pub fn synchronizing_waits_for_every_stream(fixture: &mut Fixture) {
    let buffer = fixture.upload(&vec![0; 500_000]);
    let mut streams = [Eager, Asynchronous, Asynchronous].map(|mode| fixture.another(mode));
    let fill = |(n, other): (usize, &mut Fixture)| {
        other.fill(&buffer.slice(n * 600_000, 600_000), 1);
        other.stream.signal()
    };
    let filled: Vec<_> = streams.iter_mut().enumerate().map(fill).collect();
    fixture.device.synchronize().unwrap();
    assert!(filled.iter().all(|event| event.wait(Some(Duration::ZERO)).is_ok()));
}

pub fn threads_share_a_device(fixture: &mut Fixture) {
    thread::scope(|scope| {
        for step in 1..=4 {
            let mut own = fixture.another(Eager);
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

//! Streams and events.

use super::results::*;
use super::schedule::{Clock, Command};
use super::state::{Handle, Owner, State, enter, thread};

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;
const NON_BLOCKING: u32 = 1;

#[derive(Clone, Copy)]
pub struct Stream {
    pub card: usize,
    index: usize,
}

struct Event {
    card: usize,
    moment: Clock,
    was_queried: bool,
}

impl Stream {
    fn new(state: &mut State, card: usize, is_blocking: bool) -> Self {
        let index = state.schedule.add_stream();
        state.cards[card].streams.push(index);
        state.cards[card].blocking_streams.extend(is_blocking.then_some(index));
        Self { card, index }
    }

    /// The stream of a handle, made to follow the streams that it is implicitly ordered after.
    pub fn find(state: &mut State, handle: Handle) -> Outcome<Self> {
        let stream = match handle {
            0 | LEGACY => {
                state.current().map(|card| Self { card, index: state.cards[card].legacy_stream })?
            }
            PER_THREAD => {
                let card = state.current()?;
                let own = state.cards[card].thread_streams.get(&thread()).copied();
                let index = own.unwrap_or_else(|| Self::new(state, card, true).index);
                state.cards[card].thread_streams.insert(thread(), index);
                Self { card, index }
            }
            _ => *state.get::<Self>(handle)?,
        };
        let card = &state.cards[stream.card];
        for &blocking in &card.blocking_streams {
            for [own, other] in [[blocking, card.legacy_stream], [card.legacy_stream, blocking]] {
                if own == stream.index {
                    let other = state.schedule.streams[other].clone();
                    state.schedule.streams[own].join(&other);
                }
            }
        }
        Ok(stream)
    }

    pub fn enqueue(self, state: &mut State, command: Command) {
        state.schedule.enqueue(self.card, self.index, command);
    }

    fn end(self, state: &State) -> Clock {
        state.schedule.streams[self.index].clone()
    }

    pub fn wait(self, state: &mut State) -> Outcome {
        state.wait(self.card, &self.end(state))
    }
}

/// A query runs the work, unless the cards have been stopped.
fn query(outcome: Outcome) -> Outcome {
    if matches!(outcome, Err(Failure::Stalled)) { Err(NOT_READY.into()) } else { outcome }
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(mut stream: Out<'_, Handle>, flags: u32) -> i32 {
    enter("cuStreamCreate", |state| {
        require(flags <= NON_BLOCKING, "the flags are unknown")?;
        let new = state.current().map(|card| Stream::new(state, card, flags != NON_BLOCKING))?;
        give(&mut stream, state.create(Owner::Context(new.card), new))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> i32 {
    enter("cuStreamDestroy_v2", |state| state.destroy::<Stream>(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> i32 {
    enter("cuStreamSynchronize", |state| Stream::find(state, stream)?.wait(state))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamQuery(stream: Handle) -> i32 {
    enter("cuStreamQuery", |state| query(Stream::find(state, stream)?.wait(state)))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: u32) -> i32 {
    enter("cuStreamWaitEvent", |state| {
        require(flags == 0, "the flags must be 0")?;
        let (stream, moment) = (Stream::find(state, stream)?, state.get::<Event>(event)?.moment.clone());
        state.schedule.streams[stream.index].join(&moment);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(mut event: Out<'_, Handle>, flags: u32) -> i32 {
    enter("cuEventCreate", |state| {
        require(flags < 8, "the flags are unknown")?;
        let card = state.current()?;
        give(
            &mut event,
            state.create(Owner::Context(card), Event { card, moment: Clock::default(), was_queried: false }),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> i32 {
    enter("cuEventDestroy_v2", |state| state.destroy::<Event>(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> i32 {
    enter("cuEventRecord", |state| {
        let stream = Stream::find(state, stream)?;
        let (moment, event) = (stream.end(state), state.get::<Event>(event)?);
        if event.card != stream.card {
            return Err(Failure::Violation(
                INVALID_HANDLE,
                "the event and the stream are of different contexts".to_owned(),
            ));
        }
        (event.moment, event.was_queried) = (moment, false);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> i32 {
    enter("cuEventSynchronize", |state| {
        let (card, moment) = state.get::<Event>(event).map(|event| (event.card, event.moment.clone()))?;
        state.wait(card, &moment)
    })
}

/// The first query finds the work unfinished.
#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> i32 {
    enter("cuEventQuery", |state| {
        let event = state.get::<Event>(event)?;
        let (card, moment, was_queried) =
            (event.card, event.moment.clone(), std::mem::replace(&mut event.was_queried, true));
        if was_queried || state.schedule.has_reached(&moment) {
            query(state.wait(card, &moment))
        } else {
            Err(NOT_READY.into())
        }
    })
}

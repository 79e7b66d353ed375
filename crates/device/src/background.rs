//! Asynchronous streams for a device that has only eager ones: each runs on a thread of its own,
//! fed through a queue.

use std::any::Any;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{process, thread};

use crate::{Buffer, CommandList, DeviceError, Event, Result, Signal, Stream, StreamMode, Timing, Trigger};

/// An eager stream may run kernels on the thread that calls it.
const STACK_BYTES: usize = 2 << 20;

type Task = Box<dyn FnOnce(&mut dyn Stream) + Send>;

/// Starts a thread that has enough stack to use an eager stream.
pub fn spawn(name: &str, work: Box<dyn FnOnce() + Send>) -> Result<()> {
    let thread = thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(work);
    thread.map(drop).map_err(|error| DeviceError::Failed(format!("a thread cannot be started: {error}")))
}

/// The threads of one device's asynchronous streams.
#[derive(Default)]
pub struct Background(Mutex<Vec<Weak<Queue>>>);

impl Background {
    /// `eager` as a stream of the given mode. `L` is the type of the device's command lists, and a
    /// clone of one must stay as it is when the original changes.
    pub fn stream<L: CommandList + Clone>(
        &self,
        mode: StreamMode,
        mut eager: impl Stream + 'static,
    ) -> Result<Box<dyn Stream>> {
        if mode == StreamMode::Eager {
            return Ok(Box::new(eager));
        }
        let (tasks, queued) = mpsc::channel::<Task>();
        spawn("precast-stream", Box::new(move || queued.into_iter().for_each(|task| task(&mut eager))))?;
        let queue = Arc::new(Queue { tasks, process: process::id() });
        let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        queues.retain(|queue| queue.strong_count() > 0);
        queues.push(Arc::downgrade(&queue));
        Ok(Box::new(BackgroundStream::<L> { queue, snapshot: L::clone }))
    }

    /// Waits until all that is queued has been handed to the eager streams.
    pub fn drain(&self) {
        let queues = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        queues.iter().filter_map(Weak::upgrade).for_each(|queue| drop(queue.ask(|_| ())));
    }
}

/// The way to a stream's thread, which ends when this is dropped.
struct Queue {
    tasks: Sender<Task>,
    process: u32,
}

impl Queue {
    /// Queues a task, or drops it if the thread was left behind in the parent of a `fork`.
    fn push(&self, task: impl FnOnce(&mut dyn Stream) + Send + 'static) {
        if self.process == process::id() {
            let _ = self.tasks.send(Box::new(task));
        }
    }

    /// Queues a task and waits for its answer.
    fn ask<T: Send + 'static>(&self, task: fn(&mut dyn Stream) -> T) -> Result<T> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.push(move |stream| drop(reply.send(task(stream))));
        let gone = "an asynchronous stream has lost its thread; after a fork, make a new stream";
        answer.recv().map_err(|_| DeviceError::Failed(gone.to_owned()))
    }
}

/// The event that an eager stream will make. A device may then wait for it with no help from the host.
struct Promised {
    made: Event,
    event: OnceLock<Event>,
}

impl Promised {
    fn event(&self, timeout: Option<Duration>) -> Result<&Event> {
        self.made.wait(timeout).map(|()| self.event.wait())
    }
}

impl Signal for Promised {
    fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let start = Instant::now();
        let event = self.event(timeout)?;
        match (event.wait(timeout.map(|timeout| timeout.saturating_sub(start.elapsed()))), timeout) {
            (Err(DeviceError::TimedOut(_)), Some(timeout)) => Err(DeviceError::TimedOut(timeout)),
            (outcome, _) => outcome,
        }
    }
}

struct BackgroundStream<L> {
    queue: Arc<Queue>,
    snapshot: fn(&L) -> L,
}

impl<L: CommandList> Stream for BackgroundStream<L> {
    unsafe fn copy(&mut self, from: &Buffer, to: &Buffer) {
        let (from, to) = (from.clone(), to.clone());
        // SAFETY: the caller's promise.
        self.queue.push(move |stream| unsafe { stream.copy(&from, &to) });
    }

    unsafe fn fill(&mut self, to: &Buffer, value: u8) {
        let to = to.clone();
        // SAFETY: the caller's promise.
        self.queue.push(move |stream| unsafe { stream.fill(&to, value) });
    }

    unsafe fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]) {
        let Some(list) = (list as &dyn Any).downcast_ref().map(self.snapshot) else {
            return self.wait_for(&Trigger::fired(Err(DeviceError::foreign("command list"))));
        };
        let slots = slots.to_vec();
        // SAFETY: the caller's promise.
        self.queue.push(move |stream| unsafe { stream.submit(&list, &slots) });
    }

    fn signal(&mut self) -> Event {
        let trigger = Trigger::default();
        let promised = Arc::new(Promised { made: trigger.event(), event: OnceLock::new() });
        let kept = promised.clone();
        self.queue.push(move |stream| {
            kept.event.get_or_init(|| stream.signal());
            trigger.fire(Ok(()));
        });
        promised
    }

    fn wait_for(&mut self, event: &Event) {
        let event = event.clone();
        self.queue.push(move |stream| {
            let promised = (&*event as &dyn Any).downcast_ref::<Promised>();
            stream.wait_for(promised.and_then(|promised| promised.event(None).ok()).unwrap_or(&event))
        });
    }

    fn wait(&mut self) -> Result<()> {
        self.queue.ask(|stream| stream.wait())?
    }

    fn start_timing(&mut self) {
        self.queue.push(|stream| stream.start_timing());
    }

    fn finish_timing(&mut self) -> Vec<Timing> {
        self.queue.ask(|stream| stream.finish_timing()).unwrap_or_default()
    }
}

impl<L> Drop for BackgroundStream<L> {
    fn drop(&mut self) {
        let _ = self.queue.ask(|stream| stream.wait());
    }
}

//! The asynchronous stream: an eager stream on a thread of its own, fed through a queue.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::thread;

use precast_device::{Buffer, CommandList, DeviceError, Event, Result, Stream, Timing, Trigger};

use crate::list::CpuList;
use crate::os;
use crate::pool::STACK_BYTES;
use crate::stream::EagerStream;

type Task = Box<dyn FnOnce(&mut EagerStream) + Send>;

/// The way to a stream's thread, which ends when this is dropped.
pub struct Queue {
    tasks: Sender<Task>,
    generation: u32,
}

impl Queue {
    /// Queues a task, or drops it if the thread was left behind in the parent of a `fork`.
    fn push(&self, task: impl FnOnce(&mut EagerStream) + Send + 'static) {
        if self.generation == os::generation() {
            let _ = self.tasks.send(Box::new(task));
        }
    }

    /// Queues a task and waits for its answer.
    fn ask<T: Send + 'static>(&self, task: fn(&mut EagerStream) -> T) -> Result<T> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.push(move |stream| drop(reply.send(task(stream))));
        let gone = "an asynchronous stream has lost its thread; after a fork, make a new stream";
        answer.recv().map_err(|_| DeviceError::Failed(gone.to_owned()))
    }

    /// Waits for the work so far. A stream that has lost its thread has none.
    pub fn drain(&self) {
        let _ = self.ask(|_| ());
    }
}

pub struct BackgroundStream(Arc<Queue>);

impl BackgroundStream {
    pub fn start(mut stream: EagerStream) -> Result<Self> {
        let (tasks, queued) = mpsc::channel::<Task>();
        thread::Builder::new()
            .name("precast-stream".to_owned())
            .stack_size(STACK_BYTES)
            .spawn(move || queued.into_iter().for_each(|task| task(&mut stream)))
            .map_err(|error| DeviceError::Failed(format!("a stream's thread cannot be started: {error}")))?;
        Ok(Self(Arc::new(Queue { tasks, generation: os::generation() })))
    }

    pub fn queue(&self) -> Weak<Queue> {
        Arc::downgrade(&self.0)
    }
}

impl Stream for BackgroundStream {
    unsafe fn copy(&mut self, from: &Buffer, to: &Buffer) {
        let (from, to) = (from.clone(), to.clone());
        // SAFETY: the caller's promise.
        self.0.push(move |stream| unsafe { stream.copy(&from, &to) });
    }

    unsafe fn fill(&mut self, to: &Buffer, value: u8) {
        let to = to.clone();
        // SAFETY: the caller's promise.
        self.0.push(move |stream| unsafe { stream.fill(&to, value) });
    }

    unsafe fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]) {
        let (commands, slots) = (CpuList::commands(list).cloned(), slots.to_vec());
        // SAFETY: the caller's promise.
        self.0.push(move |stream| stream.attempt(|stream| unsafe { stream.replay(&*commands?, &slots) }));
    }

    fn signal(&mut self) -> Event {
        let trigger = Trigger::default();
        let event = trigger.event();
        self.0.push(move |stream| trigger.fire(stream.outcome()));
        event
    }

    fn wait_for(&mut self, event: &Event) {
        let event = event.clone();
        self.0.push(move |stream| stream.wait_for(&event));
    }

    fn wait(&mut self) -> Result<()> {
        self.0.ask(EagerStream::wait)?
    }

    fn start_timing(&mut self) {
        self.0.push(EagerStream::start_timing);
    }

    fn finish_timing(&mut self) -> Vec<Timing> {
        self.0.ask(EagerStream::finish_timing).unwrap_or_default()
    }
}

impl Drop for BackgroundStream {
    fn drop(&mut self) {
        self.0.drain();
    }
}

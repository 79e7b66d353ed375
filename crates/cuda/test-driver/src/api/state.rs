//! The driver's objects, all behind one lock, and the verdict when the process ends.

use std::any::{Any, type_name};
use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::cards::{self, Model};
use super::control::Control;
use super::results::*;
use super::schedule::{Clock, Command, Schedule};
use crate::interpreter::{Cause, Fault, Memory};

/// The exit status of a process that has leaked or broken a rule.
const FAILED: i32 = 70;

pub type Handle = usize;

/// A card, and its primary context.
pub struct Card {
    pub model: Model,
    pub retained: usize,
    /// The sticky error.
    pub error: Option<i32>,
    pub legacy_stream: usize,
    /// The streams that wait for the legacy stream, and that it waits for.
    pub blocking_streams: Vec<usize>,
    /// All of its streams.
    pub streams: Vec<usize>,
    /// The default stream of each thread that has used its own.
    pub thread_streams: HashMap<i32, usize>,
}

/// What an object ends with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Context(usize),
    Object(Handle),
    Process,
}

struct Object {
    kind: &'static str,
    owner: Owner,
    value: Box<dyn Any + Send>,
}

#[derive(Default)]
pub struct State {
    /// The process that called `cuInit`. The driver does not survive `fork`.
    pub process: Option<u32>,
    pub cards: Vec<Card>,
    /// Each thread's stack of contexts, as their cards.
    stacks: HashMap<i32, Vec<usize>>,
    objects: HashMap<Handle, Object>,
    /// No handle is given out twice, so a stale one is always known for what it is.
    last_handle: Handle,
    pub memory: Memory,
    pub schedule: Schedule,
    pub control: Control,
}

pub fn lock() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(|| {
        // SAFETY: the function stays loaded for as long as it is registered.
        unsafe { libc::atexit(judge) };
        let mut state = State::default();
        for model in cards::chosen() {
            let (legacy_stream, thread_streams) = (state.schedule.add_stream(), HashMap::new());
            let (blocking_streams, streams) = (Vec::new(), vec![legacy_stream]);
            state.cards.push(Card {
                model,
                retained: 0,
                error: None,
                legacy_stream,
                blocking_streams,
                streams,
                thread_streams,
            });
        }
        Mutex::new(state)
    });
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn judge() {
    let state = lock();
    let (leaked, violations) = (state.live(|_| true), &state.control.violations);
    if state.is_initialised() && (!leaked.is_empty() || !violations.is_empty()) {
        eprintln!("CUDA test driver: leaked {leaked:?}, and saw the violations {violations:#?}");
        // SAFETY: the process is ending anyway.
        unsafe { libc::_exit(FAILED) };
    }
}

pub fn thread() -> i32 {
    // SAFETY: it has no preconditions.
    unsafe { libc::gettid() }
}

/// Makes one call of the API, unless a fault is injected in its place. One that is stalled is made again.
pub fn enter(name: &'static str, mut call: impl FnMut(&mut State) -> Outcome) -> i32 {
    enter_dynamically(name, &mut call)
}

fn enter_dynamically(name: &'static str, call: &mut dyn FnMut(&mut State) -> Outcome) -> i32 {
    let mut state = lock();
    if let Some(result) = state.control.intercept(name) {
        if let Some(&card) = state.stack().last().filter(|_| is_sticky(result)) {
            state.lose(card, result);
        }
        return result;
    } else if !state.is_initialised() && !["cuInit", "cuDriverGetVersion"].contains(&name) {
        return NOT_INITIALIZED;
    }
    loop {
        match call(&mut state) {
            Ok(()) => return 0,
            Err(Failure::Result(result)) => return result,
            Err(Failure::Violation(result, why)) => {
                state.control.report(format!("{name}: {why}"));
                return result;
            }
            Err(Failure::Stalled) => {
                drop(state);
                std::thread::sleep(Duration::from_millis(1));
                state = lock();
            }
        }
    }
}

/// The last part of a type's path.
fn kind<T>() -> &'static str {
    type_name::<T>().rsplit("::").next().unwrap_or_default()
}

impl State {
    fn is_initialised(&self) -> bool {
        self.process == Some(std::process::id())
    }

    pub fn stack(&mut self) -> &mut Vec<usize> {
        self.stacks.entry(thread()).or_default()
    }

    /// A card's number again, if its context can be used.
    pub fn usable(&self, card: usize) -> Outcome<usize> {
        if self.cards[card].retained == 0 {
            return Err(Failure::Violation(CONTEXT_IS_DESTROYED, "the context has been released".to_owned()));
        }
        self.cards[card].error.map_or(Ok(card), |error| Err(error.into()))
    }

    /// The card of this thread's context.
    pub fn current(&mut self) -> Outcome<usize> {
        let card = self.stack().last().copied();
        self.usable(
            card.ok_or_else(|| Failure::Violation(INVALID_CONTEXT, "the thread has no context".to_owned()))?,
        )
    }

    pub fn create<T: Any + Send>(&mut self, owner: Owner, value: T) -> Handle {
        self.last_handle = self.last_handle.max(1 << 20) + 256;
        self.objects.insert(self.last_handle, Object { kind: kind::<T>(), owner, value: Box::new(value) });
        self.last_handle
    }

    pub fn get<T: Any>(&mut self, handle: Handle) -> Outcome<&mut T> {
        if let Some(Owner::Context(card)) = self.objects.get(&handle).map(|object| object.owner) {
            self.usable(card)?;
        }
        let object = self.objects.get_mut(&handle).and_then(|object| object.value.downcast_mut());
        object.ok_or_else(|| {
            Failure::Violation(INVALID_HANDLE, format!("{handle:#x} is not a live {}", kind::<T>()))
        })
    }

    pub fn destroy<T: Any>(&mut self, handle: Handle) -> Outcome {
        self.get::<T>(handle)?;
        self.objects.retain(|&other, object| other != handle && object.owner != Owner::Object(handle));
        Ok(())
    }

    /// The kind of each object that is alive and has such an owner, but for those that end with another.
    pub fn live(&self, is_chosen: impl Fn(Owner) -> bool) -> Vec<&'static str> {
        let objects = self.objects.values().map(|object| (object.kind, object.owner));
        let regions = self.memory.regions().iter().map(|region| ("Allocation", Owner::Context(region.card)));
        let contexts =
            self.cards.iter().filter(|card| card.retained > 0).map(|_| ("Context", Owner::Process));
        let all = objects.chain(regions).chain(contexts);
        all.filter(|&(_, owner)| !matches!(owner, Owner::Object(_)) && is_chosen(owner))
            .map(|(kind, _)| kind)
            .collect()
    }

    /// Ends a context, and all that was made in it.
    pub fn reset(&mut self, card: usize) {
        let owned = self.objects.extract_if(|_, object| object.owner == Owner::Context(card));
        let owned: Vec<_> = owned.map(|(handle, _)| Owner::Object(handle)).collect();
        self.objects.retain(|_, object| !owned.contains(&object.owner));
        self.memory.free(|region| region.card == card);
        self.schedule.abandon(card);
        self.cards[card].error = None;
    }

    fn lose(&mut self, card: usize, error: i32) {
        self.cards[card].error = Some(error);
        self.schedule.abandon(card);
    }

    /// Makes a fault a violation, and its context's sticky error.
    pub fn fail(&mut self, card: usize, fault: Fault) {
        let error = match fault.cause {
            Cause::Stray => ILLEGAL_ADDRESS,
            Cause::Misaligned => MISALIGNED_ADDRESS,
            Cause::Other => LAUNCH_FAILED,
        };
        self.lose(card, error);
        self.control.report(fault.text);
    }

    /// Runs the work that comes before a moment, for a caller in this card's context.
    pub fn wait(&mut self, card: usize, moment: &Clock) -> Outcome {
        if self.control.is_stalled && !self.schedule.has_reached(moment) {
            return Err(Failure::Stalled);
        }
        for work in self.schedule.take_until(moment) {
            if self.cards[work.card].error.is_some() {
                continue;
            } else if let Command::Graph(nodes) = &work.command
                && let Some(node) = nodes.iter().find(|node| !self.objects.contains_key(&node.function))
            {
                let text = format!("kernel `{}` runs after its module was unloaded", node.launch.kernel.name);
                self.fail(work.card, Fault { cause: Cause::Other, lane: 0, text });
            } else if let Err(fault) = self.schedule.run(&work, &mut self.memory) {
                self.fail(work.card, *fault);
            }
        }
        self.usable(card).map(drop)
    }
}

//! Forks, and tells the child of a `fork`, where no thread but the forking one survives, from its parent.

#[cfg_attr(unix, path = "fork/unix.rs")]
#[cfg_attr(windows, path = "fork/windows.rs")]
mod system;

use std::process::ExitStatus;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{io, ptr};

/// Whether this system has `fork`.
pub const IS_SUPPORTED: bool = cfg!(all(unix, not(target_os = "ios")));

/// A number that changes in the child of a `fork`.
pub fn generation() -> u32 {
    system::generation()
}

/// A child of this process, whose number stays its own until it is [reaped](Self::reap).
pub struct Child(system::Child);

/// Gives the child in the parent, and none in the child. When memory runs out, Linux ends the child first.
///
/// # Safety
/// No other thread may hold a lock, or be changing anything, that the child will use.
pub unsafe fn fork() -> io::Result<Option<Child>> {
    // SAFETY: the caller's promise.
    Ok(unsafe { system::fork() }?.map(Child))
}

impl Child {
    /// The number of its process.
    pub fn id(&self) -> i32 {
        self.0.id()
    }

    /// Ends it at once.
    pub fn kill(&self) {
        self.0.kill();
    }

    /// How it ended, if it has. That is for whoever asks first.
    pub fn reap(&self) -> Option<ExitStatus> {
        self.0.reap()
    }
}

/// Ends a child, without the handlers and buffers that belong to its parent.
pub fn exit(status: i32) -> ! {
    system::exit(status)
}

/// A static that starts afresh in the child of a `fork`, so that no lock in it is held by a lost thread.
pub struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Send + Sync> PerProcess<T> {
    /// One that has no value yet.
    #[allow(clippy::new_without_default, reason = "it is only for statics")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    /// This process's value.
    pub fn get(&self) -> &T {
        loop {
            let (generation, current) = (generation(), self.0.load(Acquire));
            // SAFETY: a value is never freed or changed.
            match unsafe { current.as_ref() } {
                Some((made_in, value)) if *made_in == generation => return value,
                _ => {
                    let fresh = Box::into_raw(Box::new((generation, T::default())));
                    if self.0.compare_exchange(current, fresh, AcqRel, Acquire).is_err() {
                        // SAFETY: no other thread has seen it.
                        drop(unsafe { Box::from_raw(fresh) });
                    }
                }
            }
        }
    }
}

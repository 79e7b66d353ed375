//! Tells the child of a `fork`, where no thread but the forking one survives, from its parent.

use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

/// A number that changes in the child of a `fork`.
pub fn generation() -> u32 {
    static GENERATION: AtomicU32 = AtomicU32::new(0);
    // Not a `Once`, which a child would wait on for ever if it was forked in the middle.
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    extern "C" fn forked() {
        GENERATION.fetch_add(1, Relaxed);
    }
    if !IS_WATCHED.load(Acquire) {
        // SAFETY: the handler only changes an atomic, which a child may do, and may do twice.
        unsafe { libc::pthread_atfork(None, None, Some(forked)) };
        IS_WATCHED.store(true, Release);
    }
    GENERATION.load(Relaxed)
}

/// A static that starts afresh in the child of a `fork`, so that no lock in it is held by a lost thread.
pub struct PerProcess<T>(AtomicPtr<(u32, T)>);

impl<T: Default + Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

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

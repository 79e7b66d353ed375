//! Ends a run in the middle of a loop, for a program that does not die of Ctrl-C.

use std::sync::OnceLock;

use crate::RunError;

static WATCHER: OnceLock<fn() -> bool> = OnceLock::new();

/// Has every run in this process call `is_interrupted` on the caller's thread after each round of
/// a loop, and fail if it says so. As with a signal's handler, a process has one.
pub fn watch_for_interrupts(is_interrupted: fn() -> bool) {
    WATCHER.get_or_init(|| is_interrupted);
}

pub(crate) fn check() -> Result<(), RunError> {
    match WATCHER.get().is_some_and(|is_interrupted| is_interrupted()) {
        true => Err(RunError::Interrupted),
        false => Ok(()),
    }
}

//! Keeps the compiler's recursion and its panics from the caller's thread.

use std::thread;

use crate::Error;

/// Expressions and subgraphs are walked by recursion. Only the pages that are used cost memory.
const STACK_BYTES: usize = 256 << 20;

/// Does `work` on a deep stack, whatever the caller's, and turns a panic into an error.
pub(crate) fn isolated<T: Send>(work: impl FnOnce() -> Result<T, Error> + Send) -> Result<T, Error> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|cause| Error::Io { verb: "start", path: "a thread".into(), cause })?;
        thread.join().unwrap_or_else(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            Err(Error::Internal(format!("the compiler failed: {message}")))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_an_internal_error() {
        let message = isolated::<()>(|| panic!("{} is missing", "a value")).unwrap_err().to_string();
        assert!(
            message.starts_with("internal error: the compiler failed: a value is missing\n"),
            "{message}"
        );
    }
}

//! What every function does at the boundary: checks pointers, stops panics, and keeps the last error.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use precast::ErrorKind;
use precast_os::files::path_from_bytes;

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Status {
    Ok,
    Io,
    Model,
    Toolchain,
    Artifact,
    Device,
    Input,
    Internal,
    Timeout,
    Cancelled,
}

pub struct Failure(pub Status, pub String);

pub type Result<T = ()> = std::result::Result<T, Failure>;

/// Where the caller wants a new handle.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<Option<Box<T>>>>;

pub fn bad_argument(message: impl Into<String>) -> Failure {
    Failure(Status::Input, message.into())
}

impl From<precast::Error> for Failure {
    fn from(error: precast::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Io => Status::Io,
            ErrorKind::Model => Status::Model,
            ErrorKind::Toolchain => Status::Toolchain,
            ErrorKind::Artifact => Status::Artifact,
            ErrorKind::Device => Status::Device,
            ErrorKind::Input => Status::Input,
            ErrorKind::Cancelled => Status::Cancelled,
            _ => Status::Internal,
        };
        Self(status, error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Does a function's work.
pub fn guarded(work: impl FnOnce() -> Result) -> Status {
    let Failure(status, message) = match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return Status::Ok,
        Ok(Err(failure)) => failure,
        Err(panic) => {
            let words =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Failure(Status::Internal, format!("a fault in precast: {}", words.unwrap_or_default()))
        }
    };
    // A thread that is ending may have no room for it any more.
    LAST_ERROR.try_with(|last| last.replace(c_string(&message))).ok();
    status
}

/// Does the work of a function that makes a handle.
pub fn make<T>(out: Out<T>, work: impl FnOnce() -> Result<T>) -> Status {
    guarded(|| {
        let out = needed(out, "the place for the result")?.write(None);
        *out = Some(Box::new(work()?));
        Ok(())
    })
}

pub fn free<T>(handle: Option<Box<T>>) {
    guarded(|| {
        drop(handle);
        Ok(())
    });
}

pub fn needed<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| bad_argument(format!("{name} is null")))
}

/// A name from a model may hold any byte.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("it has no zero")
}

/// A string of the caller's, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub fn bytes(self) -> Option<&'a [u8]> {
        // SAFETY: only C makes these, and it gives a whole string.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// A path that may be null. It is any bytes on Unix, and UTF-8 on Windows.
    pub fn path(self, name: &str) -> Result<Option<&'a Path>> {
        let path = |bytes| path_from_bytes(bytes).ok_or_else(|| bad_argument(format!("{name} is not UTF-8")));
        self.bytes().map(path).transpose()
    }

    pub fn needed_path(self, name: &str) -> Result<&'a Path> {
        needed(self.path(name)?, name)
    }

    pub fn needed(self, name: &str) -> Result<&'a str> {
        str::from_utf8(needed(self.bytes(), name)?).map_err(|_| bad_argument(format!("{name} is not UTF-8")))
    }
}

/// # Safety
/// `start` must be null, or address `count` values that stay as they are for `'a`.
pub unsafe fn array<'a, T>(start: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    needed((!start.is_null()).then_some(()), name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(start, count) })
}

/// # Safety
/// `start` must be null, or address room for `count` values that nothing else uses for `'a`.
pub unsafe fn array_mut<'a, T>(start: *mut T, count: usize, name: &str) -> Result<&'a mut [T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    needed((!start.is_null()).then_some(()), name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts_mut(start, count) })
}

#[unsafe(no_mangle)]
extern "C" fn precast_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn precast_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert!(matches!(guarded(|| panic!("out of {}\0", "cheese")), Status::Internal));
        LAST_ERROR.with_borrow(|last| assert_eq!(last.to_str(), Ok("a fault in precast: out of cheese\\0")));
    }
}

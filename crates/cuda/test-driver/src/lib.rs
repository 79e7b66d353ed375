//! A CUDA driver for tests, which stands in for `libcuda.so.1` and interprets PTX.
//!
//! `ptx` decodes a module's text, `interpreter` runs a launch and checks every access, and `api` is the
//! driver's calls. No work starts until the host waits for it, and device memory has addresses that the
//! host cannot follow. Whatever a real card might get away with is a *violation*: the call fails, and so
//! does the process when it ends. So does a process that leaks.
#![allow(unsafe_code, non_snake_case, clippy::too_many_arguments, clippy::needless_range_loop)]

mod api;
mod float;
mod interpreter;
mod ptx;
mod registers;

//! The C API. `include/precast.h` says what each function does, and what it asks of its caller.
//!
//! A pointer to one thing is an `Option` of a reference or a `Box`, which has a pointer's layout.
#![allow(unsafe_code, clippy::missing_safety_doc)]

mod boundary;
#[cfg(feature = "compiler")]
mod compiling;
mod compound;
mod cuda;
mod cuda_memory;
mod device;
mod model;
#[cfg(not(feature = "compiler"))]
mod no_compiler;
mod pending;
mod ports;
mod session;
mod stream;
mod tensor;

//! The C library, installed and used as its users do, and the names that later releases must keep.

#[cfg(unix)]
mod layouts;
mod names;
mod programs;
mod static_library;

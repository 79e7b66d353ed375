//! Small programs written by hand, run on the CPU and on a device with memory of its own.
#![allow(unsafe_code)]

mod allocations;
mod arguments;
mod cancelling;
#[path = "../../../cpu/tests/cpu/cc.rs"]
mod cc;
mod concurrency;
mod discrete;
mod fallbacks;
mod feedback;
mod idle;
mod loading;
mod pending;
mod programs;
mod steps;

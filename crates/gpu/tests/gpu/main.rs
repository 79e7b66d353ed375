//! The CUDA, OpenCL and Level Zero devices, on the drivers that `cargo xtask gpu-env` installs.
#![allow(unsafe_code)]

mod cuda;
mod faults;
mod headers;
mod kernels;
mod level_zero;
mod memory;
mod models;
mod opencl;
mod probe;
mod strictness;

//! The OpenCL and Level Zero devices, on the drivers that `cargo xtask gpu-env` installs.
#![allow(unsafe_code)]

mod kernels;
mod opencl;

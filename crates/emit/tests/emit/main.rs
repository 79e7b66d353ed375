//! Builds kernels for every target, runs them, and checks what they give.

mod case;
mod collectives;
mod device;
mod firmware;
mod gpu;
mod instructions;
mod machine;
mod maths;
mod operations;
mod primitives;
mod target_ops;
mod targets;
mod toolchain;

//! Builds kernels for every target, runs them, and checks what they give.

mod case;
mod gpu;
mod instructions;
mod machine;
mod maths;
mod operations;
mod primitives;
mod targets;
mod toolchain;

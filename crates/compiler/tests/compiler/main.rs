//! Compiled kernels against the reference interpreter, and passes against their snapshots.

mod attention;
mod control;
mod convolution;
mod elementwise;
mod graphs;
mod matmul;
mod ordering;
mod quantised;
mod suite;

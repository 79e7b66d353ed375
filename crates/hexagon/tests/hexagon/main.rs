//! Both Hexagon devices, with kernels that are written here. All but one test need clang, lld and QEMU.
#![allow(unsafe_code)]

mod arithmetic;
mod conformance;
mod faults;
mod kernels;
mod linking;
mod rig;
mod vtcm;

//! All that precast asks of an operating system. No other crate knows which system it is on.
#![allow(unsafe_code)]

pub mod code;

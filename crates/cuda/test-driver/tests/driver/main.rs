//! The test driver's own tests: that it computes what a card does, and catches each kind of fault.
#![allow(unsafe_code)]

mod card;
mod counts;
mod faults;
mod functions;
mod product;
mod toolkit;

//! All that precast asks of an operating system. No other crate knows which system it is on.
#![allow(unsafe_code)]

pub mod code;
pub mod files;
pub mod folders;
pub mod huge_pages;
pub mod permissions;

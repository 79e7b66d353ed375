//! Targets, the planner, the validator and the file format.

mod file;
mod plan;
mod sample;
mod target;
mod validate;
mod version1;

//! The `precast` command, run as a user runs it.

mod artifacts;
mod bad_files;
mod bad_values;
mod cache;
mod commands;
mod differential;
mod export;
mod firmware;
mod gpus;
mod hexagon;
mod inputs;
mod killed;
mod machines;
mod overwriting;
mod own_device;
mod pages;
mod quantising;
mod random;
mod released;
mod remote;
mod rewritten;
mod sandbox;
mod tflite;
mod trust;
mod tuning;
mod verify;

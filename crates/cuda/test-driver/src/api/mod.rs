//! The calls of NVIDIA's driver API that precast and its tests make.

mod cards;
mod contexts;
mod control;
mod graphs;
mod launches;
mod memory;
mod modules;
mod probe;
mod results;
mod schedule;
mod state;
mod streams;

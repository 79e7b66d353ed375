//! Prints the files of an export, from the templates beside this module.

mod direct;
mod example;
mod executor;
mod guide;
mod microtvm;
mod strings;

use std::fmt::Display;

use precast_artifact::{Declaration, Port};

pub use direct::direct;
pub use example::example;
pub use executor::executor;
pub use guide::guide;
pub use microtvm::microtvm;
pub use strings::strings;

use crate::Export;
use crate::plan::Spot;

/// An input or an output, with its place.
struct Tensor<'a> {
    /// `input` or `output`.
    side: &'static str,
    /// Its number on that side.
    index: usize,
    declared: &'a Declaration,
    bytes: usize,
    spot: Spot,
}

impl Export<'_> {
    fn fill(&self, template: &str, values: &[(&str, &dyn Display)]) -> String {
        fill(template, self.options.name(), values)
    }

    /// `template`, filled, if the model draws random numbers. `seed` is where its seed lies.
    fn if_random(&self, template: &str) -> String {
        let seed = self.model.program.seed().map(|buffer| direct::in_pools(self.plan.buffers[&buffer]));
        seed.map_or(String::new(), |seed| self.fill(template, &[("seed", &seed)]))
    }

    /// The inputs and the outputs.
    fn tensors(&self) -> [Vec<Tensor<'_>>; 2] {
        let (program, interface) = (self.model.program, self.model.interface);
        [("input", &program.inputs, &interface.inputs), ("output", &program.outputs, &interface.outputs)].map(
            |(side, ports, declarations)| {
                let tensor = |(index, (port, declared)): (usize, (&Port, _))| {
                    let bytes = program.buffers[port.buffer.0 as usize].bytes.fixed().unwrap_or(0) as usize;
                    Tensor { side, index, declared, bytes, spot: self.plan.buffers[&port.buffer] }
                };
                ports.iter().zip(declarations).enumerate().map(tensor).collect()
            },
        )
    }

    /// The name of a workspace pool.
    fn pool_name(&self, pool: usize) -> &str {
        self.options.pools.get(pool).map_or("workspace", |pool| &pool.name)
    }

    /// The name of a constant pool.
    fn constant_pool_name(&self, pool: usize) -> &str {
        self.options.constant_pools.get(pool).map_or("constants", |pool| &pool.name)
    }
}

/// `template` with each `@key@` replaced. `name` and `NAME` are the model's.
pub fn fill(template: &str, name: &str, values: &[(&str, &dyn Display)]) -> String {
    let piece = |(number, piece): (usize, &str)| match piece {
        _ if number % 2 == 0 => piece.to_owned(),
        "name" => name.to_owned(),
        "NAME" => name.to_uppercase(),
        _ => values
            .iter()
            .find(|(key, _)| *key == piece)
            .expect("a template's keys are all given")
            .1
            .to_string(),
    };
    template.split('@').enumerate().map(piece).collect()
}

/// One line for each item.
pub fn lines<T>(items: impl IntoIterator<Item = T>, line: impl FnMut(T) -> String) -> String {
    items.into_iter().map(line).map(|line| line + "\n").collect()
}

/// The elements of an array of `uint64_t` that holds `bytes`, which so are aligned for any type.
fn words(bytes: &[u8]) -> String {
    let word = |bytes: &[u8]| {
        format!("{:#x},", bytes.iter().rfold(0, |word: u64, &byte| word << 8 | u64::from(byte)))
    };
    let bytes = if bytes.is_empty() { &[0] } else { bytes };
    lines(bytes.chunks(40), |row| format!("    {}", row.chunks(8).map(word).collect::<Vec<_>>().join(" ")))
}

//! A launch's arguments, and the limits that it must keep to.

use std::sync::Arc;

use super::cards::{MOST_BLOCKS, MOST_THREADS};
use super::modules::Function;
use super::results::*;
use super::schedule::{Command, Node};
use super::state::{Handle, State, enter};
use super::streams::Stream;
use crate::interpreter::Launch;

/// The start of `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
pub struct Parameters {
    function: Handle,
    blocks: [u32; 3],
    threads: [u32; 3],
    dynamic_shared: u32,
    arguments: *const *const u8,
    extra: *const (),
}

impl Parameters {
    /// A node that depends on no other, with a copy of the arguments.
    pub fn node(&self, state: &mut State) -> Outcome<Node> {
        let (function, &Self { blocks, threads, .. }) = (state.get::<Function>(self.function)?.clone(), self);
        let (kernel, card, dynamic_shared) =
            (&function.kernel, state.usable(function.card)?, self.dynamic_shared as usize);
        let is_within =
            |sizes: [u32; 3], most: [u32; 3]| (0..3).all(|axis| (1..=most[axis]).contains(&sizes[axis]));
        let excess = if !is_within(blocks, MOST_BLOCKS) {
            Some(format!("a grid of {blocks:?}"))
        } else if !is_within(threads, MOST_THREADS)
            || threads.iter().product::<u32>() > function.most_threads()
            || kernel.required_threads.is_some_and(|required| required != threads)
        {
            Some(format!("blocks of {threads:?}"))
        } else {
            (dynamic_shared > function.most_dynamic_shared)
                .then(|| format!("{dynamic_shared} bytes of dynamic shared memory"))
        };
        if let Some(excess) = excess {
            return Err(invalid(format!("kernel `{}` cannot be launched with {excess}", kernel.name)));
        }
        require(self.extra.is_null(), "the test driver takes no `extra`")?;
        require(kernel.parameters.is_empty() || !self.arguments.is_null(), "the kernel needs arguments")?;
        let mut parameters = Vec::new();
        for (place, &argument) in kernel.parameters.iter().zip(slice(self.arguments, kernel.parameters.len()))
        {
            parameters.resize(place.start, 0);
            parameters.extend(slice(argument, place.len()));
        }
        let launch = Launch { kernel: function.kernel, card, blocks, threads, dynamic_shared, parameters };
        Ok(Node { launch, function: self.function, unordered: Vec::new(), prerequisites: Vec::new() })
    }
}

pub fn enqueue(state: &mut State, nodes: Arc<Vec<Node>>, stream: Handle) -> Outcome {
    let stream = Stream::find(state, stream)?;
    if nodes.iter().any(|node| node.launch.card != stream.card) {
        return Err(Failure::Violation(
            INVALID_HANDLE,
            "a kernel and the stream are of different contexts".to_owned(),
        ));
    }
    stream.enqueue(state, Command::Graph(nodes));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cuLaunchKernel(
    function: Handle,
    blocks_x: u32,
    blocks_y: u32,
    blocks_z: u32,
    threads_x: u32,
    threads_y: u32,
    threads_z: u32,
    dynamic_shared: u32,
    stream: Handle,
    arguments: *const *const u8,
    extra: *const (),
) -> i32 {
    enter("cuLaunchKernel", |state| {
        let (blocks, threads) = ([blocks_x, blocks_y, blocks_z], [threads_x, threads_y, threads_z]);
        let node = Parameters { function, blocks, threads, dynamic_shared, arguments, extra }.node(state)?;
        enqueue(state, Arc::new(vec![node]), stream)
    })
}

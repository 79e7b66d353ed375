//! The graphs that a queue has launched, kept to be launched again as they are or with other arguments.

use std::ptr;
use std::sync::Arc;

use precast_device::Workgroup;
use precast_gpu::bindings::one;
use precast_gpu::{ApiError, Handle};

use crate::context::{Context, Object};
use crate::module::Kernel;
use crate::sys::*;

/// How many graphs of the same kernels are kept before the oldest is updated instead. A caller's buffers
/// often take turns, and so do those of an output that is fed back.
const MOST_ALIKE: usize = 4;
const MOST_GRAPHS: usize = 32;

/// One launch of a kernel.
#[derive(PartialEq)]
pub struct Node {
    pub kernel: Kernel,
    pub grid: [u32; 3],
    pub workgroup: Workgroup,
    /// A narrower parameter takes the low bytes of its value.
    pub arguments: Vec<u64>,
}

/// Launches that each follow the one before.
pub type Chain = Arc<[Node]>;

impl Node {
    /// Makes a call that takes it in the driver's form.
    fn describe<T>(&self, call: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS_v2) -> T) -> T {
        let arguments: Vec<_> = self.arguments.iter().map(ptr::from_ref).collect();
        let (grid, block) = (self.grid, self.workgroup.size);
        call(&CUDA_KERNEL_NODE_PARAMS_v2 {
            func: self.kernel.function,
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: self.workgroup.shared_bytes as u32,
            kernelParams: arguments.as_ptr(),
            ..Default::default()
        })
    }
}

fn nodes(chains: &[Chain]) -> impl Iterator<Item = &Node> {
    chains.iter().flat_map(|chain| chain.iter())
}

struct Graph {
    executable: Object,
    /// An update names the nodes of the graph that was instantiated.
    _source: Object,
    handles: Vec<Handle>,
    /// What it does now.
    chains: Vec<Chain>,
}

impl Graph {
    fn new(context: &Arc<Context>, chains: &[Chain]) -> Result<Self, ApiError> {
        let cu = context.adapter.cu;
        let programmatic = CUgraphEdgeData {
            from_port: CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
            r#type: CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC,
            ..Default::default()
        };
        // SAFETY: each object has its own release, and each node has its kernel's arguments.
        unsafe {
            let source = context.object(|cu, out| cu.cuGraphCreate(out, 0), Loader::cuGraphDestroy)?;
            let (mut handles, mut last_starts_early) = (Vec::<Handle>::new(), false);
            for node in nodes(chains) {
                let is_early = last_starts_early && node.kernel.starts_early();
                let last = handles.last().map_or(ptr::null(), ptr::from_ref);
                let (after, count) = if is_early || last.is_null() { (ptr::null(), 0) } else { (last, 1) };
                let add =
                    |node: &_| one(|out| cu.cuGraphAddKernelNode_v2(out, source.handle, after, count, node));
                let handle = node.describe(add)?;
                if is_early {
                    cu.cuGraphAddDependencies_v2(source.handle, last, &handle, &programmatic, 1)?;
                }
                handles.push(handle);
                last_starts_early = node.kernel.starts_early();
            }
            let instantiate = |cu: &Loader, out| cu.cuGraphInstantiateWithFlags(out, source.handle, 0);
            let executable = context.object(instantiate, Loader::cuGraphExecDestroy)?;
            Ok(Self { executable, _source: source, handles, chains: chains.to_vec() })
        }
    }

    /// A model's own chain is the very same one in each run, and so costs nothing to compare.
    fn does(&self, chains: &[Chain]) -> bool {
        let is_same = |(own, other): (&Chain, &Chain)| Arc::ptr_eq(own, other) || own == other;
        self.chains.len() == chains.len() && self.chains.iter().zip(chains).all(is_same)
    }

    fn has_kernels_of(&self, chains: &[Chain]) -> bool {
        nodes(&self.chains).map(|node| &node.kernel).eq(nodes(chains).map(|node| &node.kernel))
    }

    /// Changes the nodes that differ. A launch that has not finished goes on with the old ones.
    fn update(self, chains: &[Chain]) -> Result<Self, ApiError> {
        let (cu, executable) = (self.executable.context.adapter.cu, self.executable.handle);
        for ((old, new), &handle) in nodes(&self.chains).zip(nodes(chains)).zip(&self.handles) {
            if !ptr::eq(old, new) && old != new {
                // SAFETY: the node is the graph's, and has its kernel's arguments.
                new.describe(|node| unsafe {
                    cu.cuGraphExecKernelNodeSetParams_v2(executable, handle, node)
                })?;
            }
        }
        Ok(self)
    }
}

/// The one that was used last is last.
#[derive(Default)]
pub struct Graphs(Vec<Graph>);

impl Graphs {
    /// An executable graph that runs `chains` one after another. The context must be current.
    pub fn find(&mut self, context: &Arc<Context>, chains: Vec<Chain>) -> Result<Handle, ApiError> {
        let graph = if let Some(n) = self.0.iter().rposition(|graph| graph.does(&chains)) {
            self.0.remove(n)
        } else {
            let mut alike = (0..self.0.len()).rev().filter(|&n| self.0[n].has_kernels_of(&chains));
            match alike.nth(MOST_ALIKE - 1) {
                Some(oldest) => self.0.remove(oldest).update(&chains)?,
                None => Graph::new(context, &chains)?,
            }
        };
        if self.0.len() == MOST_GRAPHS {
            self.0.remove(0);
        }
        let executable = graph.executable.handle;
        self.0.push(Graph { chains, ..graph });
        Ok(executable)
    }
}

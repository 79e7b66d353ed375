//! Schedules: the loops of each group's kernels, chosen from its shapes and the target.

mod attention;
mod contraction;
mod depthwise;
mod elementwise;
mod gpu;
mod hexagon;
mod microcontroller;
mod pack;
mod packing;
mod product;
mod scan;
mod scatter;
mod sort;
mod tasks;
mod tile;
mod winograd;

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;

use precast_artifact::{Arch, Target};
use precast_graph::{Graph, Op, Type, Value};
use precast_kernel::Kernel;
use precast_tensor::{DType, Size, Symbol};

pub use elementwise::{border, copy};

pub use packing::Packing;
pub use winograd::choose_patches;

use crate::choices::Chooser;
use crate::fuse::{Attention, Epilogue, Group};
use crate::index;
use crate::storage::{Memory, Storage};
use crate::{Options, Site};

/// How far past its last element a kernel may read a temporary of bytes, which it takes four at a time.
pub const OVERREAD_BYTES: usize = 4;

/// What a schedule knows.
pub struct Context<'a> {
    /// The graph that the group is in.
    pub graph: &'a Graph,
    /// Where each stored value lies.
    pub placement: &'a [Option<Storage>],
    /// The machine to write for.
    pub target: &'a Target,
    /// What the user asked for.
    pub options: &'a Options,
    /// The weights that have been packed so far.
    pub packing: &'a Packing,
    /// The counter of the innermost loop that the graph is in.
    pub round: Option<&'a Symbol>,
    /// The convolutions that get Winograd's method, unless tuning says otherwise.
    pub patches: HashMap<Value, winograd::Patch>,
}

impl<'a> Context<'a> {
    /// How many 32-bit lanes a vector has.
    pub fn lanes(&self) -> usize {
        self.target.vector_bytes() / 4
    }

    /// How many lanes a vector has where its widest elements are of `dtype`.
    pub fn lanes_of(&self, dtype: DType) -> usize {
        (self.target.vector_bytes() / dtype.bytes().max(4)).max(1)
    }

    /// Where a stored value lies.
    pub fn storage(&self, value: Value) -> &'a Storage {
        self.placement[value.index()].as_ref().expect("fusion stores every value that is asked for in memory")
    }

    /// The stored value that `value` is a view of, its storage, and the address of `index` in it.
    pub fn locate(&self, value: Value, index: &[Size]) -> (Value, &'a Storage, Size) {
        let (base, at) = self.unview(value, index);
        (base, self.storage(base), self.storage(base).address(&at))
    }

    /// What lies behind the views that are not stored, from `value` on, and `index` as an index of it.
    pub fn unview(&self, value: Value, index: &[Size]) -> (Value, Vec<Size>) {
        index::pull_through(self.graph, value, index, |view| self.placement[view.index()].is_some())
    }

    /// The distance in memory between neighbours along an axis of a view of a stored value, if it is even.
    pub fn stride(&self, value: Value, axis: usize) -> Option<Size> {
        let (symbols, probe) = index::probe(&self.graph[value].ty.shape);
        self.locate(value, &probe).2.linear_in(&symbols[axis]).map(|(_, step)| step)
    }

    /// `root` and the nodes that are computed inside its kernel.
    pub fn fused(&self, root: Value) -> BTreeSet<Value> {
        let (mut members, mut waiting) = (BTreeSet::new(), vec![root]);
        while let Some(value) = waiting.pop() {
            if members.insert(value) {
                waiting.extend(
                    self.graph[value].inputs.iter().filter(|input| self.placement[input.index()].is_none()),
                );
            }
        }
        members
    }
}

/// A kernel with all that its dispatch needs.
pub struct Launch {
    /// The kernel.
    pub kernel: Kernel,
    /// What it reads and writes, in its order.
    pub bindings: Vec<Memory>,
    /// How many workgroups run in x, y and z.
    pub grid: [Size; 3],
    /// The scratch memory of each.
    pub scratch_bytes: Size,
    /// It runs only where this is not 0.
    pub condition: Size,
    /// The source nodes that it computes.
    pub nodes: Vec<String>,
    /// Their arithmetic, as the model states it.
    pub flops: Size,
    /// The bytes that it reads and writes.
    pub traffic_bytes: Size,
    /// The choices that shaped it, if there were any.
    pub site: Option<Site>,
}

impl Launch {
    /// The same, run only where `condition` too is not 0.
    pub fn when(self, condition: &Size) -> Self {
        Self { condition: &self.condition * condition, ..self }
    }
}

/// Gives a schedule a dense tensor in which to pass something from one of its kernels to the next.
pub type Temporaries<'a> = &'a mut dyn FnMut(&Type) -> Storage;

/// The dispatches that compute a group: by the first of the target's own schedules that takes it,
/// and else by the generic lowering.
pub fn group(context: &Context, group: &Group, temporaries: Temporaries) -> Vec<Launch> {
    if context.graph[group.root].ty.elements().is(0) {
        return Vec::new();
    }
    let tuned = match context.target.arch {
        Arch::X86_64 | Arch::Aarch64 => on_cpu(context, group, temporaries),
        Arch::Gpu => gpu::schedule(context, group, temporaries),

        Arch::Hexagon => hexagon::schedule(context, group, temporaries),

        Arch::Microcontroller => microcontroller::schedule(context, group),
    };
    tuned.unwrap_or_else(|| generic(context, group.root))
}

/// The lowering that works on every target.
fn generic(context: &Context, root: Value) -> Vec<Launch> {
    match &context.graph[root].op {
        Op::Sizes(sizes) => vec![elementwise::sizes(context, root, sizes)],
        Op::Scan(combine, axis) => vec![scan::scan(context, root, *combine, *axis)],
        Op::Compact => vec![scan::compact(context, root)],
        Op::Sort { descending } => vec![sort::sort(context, root, *descending)],
        Op::Scatter(coordinates, combine) => scatter::scatter(context, root, coordinates, *combine),
        _ => vec![elementwise::compute(context, root, context.storage(root))],
    }
}

/// The dispatches of a group that has a product, if one of the CPU's schedules takes it.
fn on_cpu(context: &Context, group: &Group, temporaries: Temporaries) -> Option<Vec<Launch>> {
    with_choices(context, group, |epilogue, chooser| match &group.attention {
        Some(attention) => Some(attention::schedule(context, attention, epilogue, chooser)),
        None => depthwise::schedule(context, epilogue)
            .or_else(|| winograd::schedule(context, epilogue, temporaries, chooser))
            .or_else(|| contraction::schedule(context, epilogue, chooser)),
    })
}

/// Lets `schedule` write a group that has a product, and records its choices for tuning.
fn with_choices(
    context: &Context,
    group: &Group,
    schedule: impl FnOnce(&Epilogue, &mut Chooser) -> Option<Vec<Launch>>,
) -> Option<Vec<Launch>> {
    let epilogue = group.epilogue.as_ref()?;
    let key = site_key(context.graph, epilogue.source, group.attention.as_ref());
    let mut chooser = Chooser::new(key, &context.options.choices);
    let launches = schedule(epilogue, &mut chooser)?;
    let site = Some(chooser.site).filter(|site| !site.knobs.is_empty());
    Some(launches.into_iter().map(|launch| Launch { site: site.clone(), ..launch }).collect())
}

/// Stored tuning results are found by this text, so it must stay as it is.
fn site_key(graph: &Graph, product: Value, attention: Option<&Attention>) -> String {
    let node = &graph[product];
    let mut key = match (&node.op, attention) {
        (Op::Conv(windows), _) => {
            windows.iter().fold("conv".to_owned(), |key, w| format!("{key} {}/{}", w.stride, w.dilation))
        }
        (_, Some(_)) => "attention".to_owned(),
        _ => "matmul".to_owned(),
    };
    for operand in [attention.map_or(node.inputs[0], |attention| attention.queries), node.inputs[1]] {
        let ty = &graph[operand].ty;
        let sizes: Vec<String> =
            ty.shape.iter().map(|size| size.fixed().map_or("?".into(), |size| size.to_string())).collect();
        key += &format!(" {}[{}]", ty.dtype, sizes.join(","));
    }
    key
}

/// One kernel for a `count` of at most `limit` and another for more, as far as each can happen.
/// `write` is told whether it writes the one for few.
fn by_count(count: &Size, limit: usize, mut write: impl FnMut(bool) -> Launch) -> Vec<Launch> {
    by_ranges(count, &[limit], |range| write(*range.end() == limit))
}

/// A kernel for each range of `count` that can happen, where the ascending `limits` end all but the last.
fn by_ranges(
    count: &Size,
    limits: &[usize],
    mut write: impl FnMut(RangeInclusive<usize>) -> Launch,
) -> Vec<Launch> {
    let (mut launches, mut start, mut is_below) = (Vec::new(), 1, Size::from(0));
    for &end in limits.iter().chain(&[usize::MAX]) {
        let is_within = if end == usize::MAX { 1.into() } else { count.less_than(end + 1) };
        let condition = &is_within - is_below;
        if !condition.is(0) {
            launches.push(write(start..=end).when(&condition));
        }
        (start, is_below) = (end.saturating_add(1), is_within);
    }
    launches
}

//! Long reductions that have too few results to share among the threads.
//!
//! The longest axis is cut into chunks of a fixed size, which are reduced side by side, and then the
//! chunks' results are. The rest of the group reads that as a stored value.

use precast_graph::{Combine, Op, Type, Value};
use precast_kernel as kernel;
use precast_tensor::Size;

use crate::codegen::{Context, Frame, Lanes, Launch, Storage, Temporaries, maps, summation};
use crate::fuse::Group;
use crate::schedule::elementwise;
use crate::schedule::tasks::each_task;

/// About how many elements a chunk has.
const CHUNK: usize = 1 << 13;

/// A reduction is long from this many chunks.
const FEWEST_CHUNKS: usize = 16;

/// This many results, or vectors of them, are enough to share.
const ENOUGH_LINES: usize = 64;

/// The lanes of the widest CPU's vectors, so that the choice is the same for every target.
const MOST_LANES: usize = 16;

/// The dispatches of a group that has no product, if it may have such a reduction.
pub fn schedule(context: &Context, group: &Group, temporaries: Temporaries) -> Option<Vec<Launch>> {
    let root = group.root;
    let is_computed = matches!(context.graph[root].op, Op::Map(_) | Op::View(_) | Op::Reduce(..));
    (is_computed && group.epilogue.is_none()).then_some(())?;
    let long: Vec<_> = context.fused(root).into_iter().filter_map(|value| Long::of(context, value)).collect();
    let is_long = &long.first()?.condition;

    let (mut placement, mut launches) = (context.placement.to_vec(), Vec::new());
    for reduction in &long {
        let (value, ty) = (reduction.value, &context.graph[reduction.value].ty);
        let shape = [std::slice::from_ref(&reduction.chunks), &ty.shape].concat();
        let partials = temporaries(&Type { shape, ..*ty });
        placement[value.index()].get_or_insert_with(|| temporaries(ty));
        let context = Context { placement: &placement, ..*context };
        launches.extend([reduction.by_chunks(&context, &partials), reduction.combine(&context, &partials)]);
    }
    let compute = |context: &Context| elementwise::schedule(context, root, Some(root), context.storage(root));
    if long.iter().all(|reduction| reduction.value != root) {
        launches.push(compute(&Context { placement: &placement, ..*context }));
    }
    let mut launches: Vec<_> = launches.into_iter().map(|launch| launch.when(is_long)).collect();
    if !is_long.is(1) {
        launches.push(compute(context).when(&(Size::from(1) - is_long)));
    }
    Some(launches)
}

/// A reduction that is long where `condition` holds.
struct Long<'a> {
    value: Value,
    combine: Combine,
    shape: &'a [Size],
    condition: Size,
    /// The axis that is cut, and its size.
    axis: usize,
    extent: &'a Size,
    /// The axis along which results lie side by side in the operand, if there is one.
    across: Option<usize>,
    /// How much of `axis` a chunk takes.
    step: Size,
    chunks: Size,
}

impl<'a> Long<'a> {
    fn of(context: &Context<'a>, value: Value) -> Option<Self> {
        let (graph, node) = (context.graph, &context.graph[value]);
        let Op::Reduce(combine, axes) = &node.op else { return None };
        let (operand, shape) = (&graph[node.inputs[0]].ty.shape, &node.ty.shape);
        let &axis = axes.iter().rev().max_by_key(|&&axis| operand[axis].fixed().unwrap_or(i64::MAX))?;
        let across = (0..shape.len()).rfind(|&axis| !operand[axis].is(1)).filter(|last| {
            !axes.contains(last) && Frame::new(context, None).is_contiguous(node.inputs[0], *last)
        });

        let row = across.map_or(1.into(), |across| shape[across].clone());
        let others: Size =
            axes.iter().filter(|&&other| other != axis).map(|&other| &operand[other]).product();
        let lines =
            if across.is_some() { node.ty.elements().ceil_div(MOST_LANES) } else { node.ty.elements() };
        let step = Size::from(CHUNK).floor_div((others * row).greater(1)).greater(1);
        let step =
            if across.is_some() || axes.last() == Some(&axis) { step.round_up(4 * MOST_LANES) } else { step };
        let chunks = operand[axis].ceil_div(&step);

        // With neither known, every softmax of a symbolic length would be written twice.
        let conditions = [Size::from(FEWEST_CHUNKS - 1).less_than(&chunks), lines.less_than(ENOUGH_LINES)];
        let condition = &conditions[0] * &conditions[1];
        (conditions.iter().any(|condition| condition.is(1)) && !condition.is(0)).then(|| Self {
            value,
            combine: *combine,
            shape,
            condition,
            axis,
            extent: &operand[axis],
            across,
            step,
            chunks,
        })
    }

    /// A kernel that runs `task` for each index of `outer` and each result, or vector of results.
    fn each_result(
        &self,
        context: &Context,
        (name, outer, cost): (&str, &[Size], &Size),
        task: impl FnOnce(&mut Frame, &mut kernel::Builder, &[Size], &Lanes),
    ) -> Launch {
        let mut tasks = [outer, self.shape].concat();
        let (length, width) =
            self.across.map_or((1.into(), 1), |axis| (self.shape[axis].clone(), context.lanes()));
        let across = self.across.map(|axis| axis + outer.len());
        if let Some(axis) = across {
            tasks[axis] = length.ceil_div(width);
        }
        each_task(context, (self.value, name), &tasks, &(cost * width), |frame, b, at| {
            let mut at: Vec<_> = at.into_iter().zip(&tasks).map(|(at, end)| b.index(at, end)).collect();
            let lanes = Lanes::clipped(b, &length, across.map_or(0.into(), |axis| &at[axis] * width), width);
            if let Some(axis) = across {
                at[axis] = lanes.position();
            }
            task(frame, b, &at, &lanes);
        })
    }

    /// Reduces each chunk into `partials`.
    fn by_chunks(&self, context: &Context, partials: &Storage) -> Launch {
        let cost = context.graph[context.graph[self.value].inputs[0]].ty.elements();
        let cost = cost.floor_div((&self.chunks * self.shape.iter().product::<Size>()).greater(1));
        self.each_result(
            context,
            ("reduce_chunks", std::slice::from_ref(&self.chunks), &cost),
            |frame, b, at, lanes| {
                let first = &at[0] * &self.step;
                let count = b.index((self.extent - &first).lesser(&self.step), &self.step + 1);
                let partial = frame.reduce_part(b, self.value, (self.axis, first, count), &at[1..], lanes);
                frame.store(b, partials, at, lanes, partial);
            },
        )
    }

    /// Reduces the `partials` into the value's own storage.
    fn combine(&self, context: &Context, partials: &Storage) -> Launch {
        let launch = self.each_result(context, ("reduce", &[], &self.chunks), |frame, b, at, lanes| {
            let array = frame.bind(b, &partials.memory, partials.dtype, false);
            let ty = kernel::Type::vector(partials.dtype, lanes.width);
            let identity = maps::identity(b, self.combine, ty);
            let result = summation::scan(b, (self.combine, identity), &self.chunks, |b, chunk, take| {
                let address = lanes.at(&partials.address(&[&[chunk], at].concat()), &0.into());
                let partial = b.load_some(ty, lanes.access(array, address));
                take(b, partial);
            });
            frame.store(b, context.storage(self.value), at, lanes, result);
        });
        Launch { flops: &self.chunks * self.shape.iter().product::<Size>(), ..launch }
    }
}

//! Which nodes a graph's results depend on, through operands or through symbols.

use std::collections::{HashMap, HashSet};

use precast_tensor::Size;

use crate::{Node, Op, Value, View};

impl Node {
    /// Calls `visit` on every size that this node mentions, in its bodies too.
    pub fn for_each_size(&self, visit: &mut dyn FnMut(&Size)) {
        self.ty.shape.iter().for_each(&mut *visit);
        match &self.op {
            Op::Sizes(sizes) | Op::Pad(sizes) => sizes.iter().for_each(visit),
            Op::View(View::Slice(axes)) => {
                axes.iter().flat_map(|(start, step)| [start, step]).for_each(visit)
            }
            Op::Check(check) => [&check.left, &check.right].into_iter().for_each(visit),
            Op::If(choice) => {
                visit(&choice.condition);
                let nodes = choice.then.nodes.iter().chain(&choice.otherwise.nodes);
                nodes.for_each(|node| node.for_each_size(visit));
            }
            Op::Loop(repeat) => {
                visit(&repeat.trips);
                repeat.body.nodes.iter().for_each(|node| node.for_each_size(visit));
            }
            _ => {}
        }
    }

    /// The symbols that get their values here, unless an earlier node gave them.
    fn may_bind(&self) -> Vec<u32> {
        match &self.op {
            Op::Bind(symbol) => vec![symbol.id],
            Op::Loop(repeat) => vec![repeat.counter.id],
            Op::Input(_) | Op::Result(_) => {
                self.ty.shape.iter().filter_map(|size| Some(size.as_symbol()?.id)).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Whether each of `nodes`, the first of which is value number `first`, is an input, a check, or
/// needed by a check or by `outputs`.
pub(crate) fn live_nodes(nodes: &[Node], first: usize, outputs: &[Value]) -> Vec<bool> {
    let mut binders = HashMap::new();
    for (position, node) in nodes.iter().enumerate() {
        for symbol in node.may_bind() {
            binders.entry(symbol).or_insert(position);
        }
    }
    let mut live: Vec<_> = nodes.iter().map(|node| matches!(node.op, Op::Input(_) | Op::Check(_))).collect();
    let local = |value: &Value| value.index().checked_sub(first);
    outputs.iter().filter_map(local).for_each(|position| live[position] = true);
    for (position, node) in nodes.iter().enumerate().rev() {
        if live[position] {
            let mut needed: HashSet<_> = node.inputs.iter().filter_map(local).collect();
            node.for_each_size(&mut |size| size.for_each_symbol(&mut |s| needed.extend(binders.get(&s.id))));
            needed.into_iter().for_each(|position| live[position] = true);
        }
    }
    live
}

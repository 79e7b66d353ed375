//! Works back from the outputs, and stores each value that would otherwise be computed twice.

use std::collections::HashMap;

use precast_graph::{Binary, Combine, Graph, Map, Op, Value, View};
use precast_tensor::Size;

use super::{Attention, Epilogue, Margins, Priorities};
use crate::index;
use crate::pattern::Nodes;

/// The most nodes that one kernel takes in. It bounds the size of the code and the depth of recursion.
const MOST_NODES: usize = 64;

/// The most views in a row. Each may nest another division in the index.
const MOST_VIEWS: usize = 12;

/// A concatenation of more than this is not worth a chain of branches for each element.
const MOST_BRANCHES: usize = 4;

/// The lanes of the widest CPU's vectors.
const MOST_LANES: usize = 16;

/// The most reductions inside one another. Each repeats the code of its operand several times.
const MOST_NESTED: usize = 2;

/// What becomes of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Nothing reads it: attention has taken its place.
    Unused,
    /// It is computed where it is read.
    Inlined,
    /// It is stored, because that is cheaper.
    Stored,
    /// It is stored, because a reader needs it in memory.
    Pinned,
}

/// How a value is read.
#[derive(Clone, Copy, PartialEq)]
enum Demand {
    None,
    /// By the kernel of `root`, each element once, at the index that `via` is computed at.
    Once {
        root: Value,
        via: Value,
    },
    /// By several kernels, or each element several times, through this many views.
    Repeated(usize),
    /// In memory.
    Memory,
}

struct Sweep<'a> {
    graph: &'a Graph,
    epilogues: &'a HashMap<Value, Epilogue>,
    priorities: Priorities,
    demands: Vec<Demand>,
    sizes: Vec<usize>,
    /// How many reductions' loops each value would be computed inside.
    nesting: Vec<usize>,
    /// Whether each value is behind a row's statistic, and so may be computed for it and again after it.
    is_revisited: Vec<bool>,
    /// The longest of the indices at which inlined readers ask for each value.
    indices: Vec<Option<Vec<Size>>>,
}

/// The role of each value, given the attentions by their last product and the epilogues by their root.
pub fn sweep(
    graph: &Graph,
    attentions: &HashMap<Value, Attention>,
    epilogues: &HashMap<Value, Epilogue>,
    priorities: Priorities,
) -> Vec<Role> {
    let count = graph.nodes.len();
    let mut sweep = Sweep {
        graph,
        epilogues,
        priorities,
        demands: vec![Demand::None; count],
        sizes: vec![0; count],
        nesting: vec![0; count],
        is_revisited: vec![false; count],
        indices: vec![None; count],
    };
    let members =
        epilogues.iter().flat_map(|(&root, epilogue)| epilogue.members.iter().map(move |&m| (m, root)));
    let owners: HashMap<Value, Value> = members.collect();
    graph.outputs.iter().for_each(|&output| sweep.demand(output, Demand::Memory));

    let mut roles = vec![Role::Unused; count];
    for value in graph.values().rev() {
        let owner = owners.get(&value).copied();
        let role = match owner {
            Some(root) if root == value => Role::Stored,
            Some(_) => Role::Inlined,
            None => sweep.role(value),
        };
        roles[value.index()] = role;
        let root = owner.unwrap_or(value);
        let demand = match role {
            Role::Unused => continue,
            Role::Inlined if owner.is_none() => sweep.demands[value.index()],
            _ => Demand::Once { root, via: root },
        };
        sweep.pass_index(value, role == Role::Inlined && owner.is_none());
        match attentions.get(&value) {
            Some(attention) => sweep.demand_attention(attention, root),
            None => sweep.demand_operands(value, demand, role != Role::Inlined),
        }
    }
    roles
}

impl Sweep<'_> {
    fn role(&mut self, value: Value) -> Role {
        let node = &self.graph[value];
        let demand = self.demands[value.index()];
        let is_size = |&input: &Value| matches!(self.graph[input].op, Op::Sizes(_) | Op::Constant(_));
        let is_total = |value: Value| self.graph[value].ty.elements().is(1);
        let fits = match (&node.op, demand) {
            (Op::Bind(_) | Op::Check(_) | Op::If(_) | Op::Loop(_), _) | (_, Demand::Memory) => {
                return Role::Pinned;
            }
            (_, Demand::None) => return Role::Unused,
            (Op::Iota, _) => true,
            (Op::View(View::Reshape), _) if self.is_tangled(value) => false,
            // A size that is used as a number, as a mean's divisor is.
            (Op::Sizes(sizes), _) => sizes.len() == 1,
            (Op::Map(_), _) if node.ty.elements().is(1) && node.inputs.iter().all(is_size) => true,
            // Reading the codes again is cheaper than storing and reading what they stand for.
            (Op::View(_) | Op::Map(Map::Dequantise), Demand::Repeated(views)) => views < MOST_VIEWS,
            (_, Demand::Repeated(views)) if self.is_read_narrow(value) => views < MOST_VIEWS,
            (Op::Reduce(..), _) if self.nesting[value.index()] >= MOST_NESTED => false,
            // The two loops might take its terms in different orders, and it would have two values.
            (Op::Reduce(Combine::Sum | Combine::Product, _), _)
                if node.ty.dtype.is_float()
                    && self.is_revisited[value.index()]
                    && !self.is_along_rows(demand, node.inputs[0], value) =>
            {
                false
            }
            // Many rows are reduced side by side, and then their results.
            (Op::Reduce(..), Demand::Once { root, .. }) if is_total(root) && !is_total(value) => false,
            (Op::Reduce(..), Demand::Once { via, .. }) if self.is_first_stage(value, via) => false,
            (Op::View(_) | Op::Map(_) | Op::Gather(_) | Op::Pad(_), Demand::Once { .. }) => true,
            (&Op::Concat(axis), Demand::Once { .. }) => {
                node.inputs.len() <= MOST_BRANCHES && !self.cuts_vectors(value, axis)
            }
            // A product's epilogue sees one tile at a time, so it would reduce each row many times.
            (Op::Reduce(..), Demand::Once { root, .. }) => !self.epilogues.contains_key(&root),
            _ => false,
        };
        if let Demand::Once { root, .. } = demand {
            self.sizes[root.index()] += 1;
            if self.sizes[root.index()] > MOST_NODES {
                return Role::Stored;
            }
        }
        if fits { Role::Inlined } else { Role::Stored }
    }

    /// Whether parts of a concatenation meet inside a CPU's vector, which would be read a lane at a time.
    fn cuts_vectors(&self, concat: Value, axis: usize) -> bool {
        let node = &self.graph[concat];
        let is_row = axis + 1 == node.ty.rank() && !node.ty.shape[axis].known_at_most(MOST_LANES - 1);
        let is_ragged = |part: &Value| self.graph[*part].ty.shape[axis].modulo(MOST_LANES).fixed() > Some(0);
        self.priorities.whole_lines && is_row && node.inputs.iter().rev().skip(1).any(is_ragged)
    }

    /// Whether the reduction `value` leaves rows for `reader` to reduce in turn.
    fn is_first_stage(&self, value: Value, reader: Value) -> bool {
        let reader = &self.graph[reader];
        self.priorities.whole_lines && matches!(reader.op, Op::Reduce(..)) && reader.inputs == [value]
    }

    /// Whether `value` is only a larger form of its operand, which is worth making again to spare memory.
    fn is_read_narrow(&self, value: Value) -> bool {
        let graph = self.graph;
        let is_widened = |wide: Value| {
            let source = graph.map_operands(wide, Map::Cast).map(|[narrow]| graph[narrow].ty.dtype);
            source.is_some_and(|narrow| narrow.bytes() < graph[wide].ty.dtype.bytes())
        };
        let centred =
            graph.binary_operands(value, Binary::Sub).filter(|&[_, zero]| graph.uniform(zero).is_some());
        match graph[value].op {
            Op::Pad(_) => self.priorities.least_memory,
            _ => self.priorities.narrow_values && is_widened(centred.map_or(value, |[wide, _]| wide)),
        }
    }

    fn is_tangled(&self, view: Value) -> bool {
        self.indices[view.index()]
            .as_ref()
            .is_some_and(|at| index::is_tangled(&index::pull(self.graph, view, at)))
    }

    /// Notes roughly where `value` reads its operands. Only the length of that index matters.
    fn pass_index(&mut self, value: Value, inlined: bool) {
        let node = &self.graph[value];
        let asked = self.indices[value.index()].take().filter(|_| inlined);
        let at = match node.op {
            Op::View(_) => {
                index::pull(self.graph, value, &asked.unwrap_or_else(|| index::probe(&node.ty.shape).1))
            }
            _ => match asked {
                Some(at) => at,
                None => return,
            },
        };
        let length =
            |at: &[Size]| at.iter().map(|coordinate| coordinate.complexity(usize::MAX)).sum::<usize>();
        for input in node.inputs.iter().filter(|&&input| self.graph[input].ty.rank() == at.len()) {
            let longest = &mut self.indices[input.index()];
            if longest.as_ref().is_none_or(|other| length(other) < length(&at)) {
                *longest = Some(at.clone());
            }
        }
    }

    fn demand(&mut self, value: Value, new: Demand) {
        let old = &mut self.demands[value.index()];
        *old = match (*old, new) {
            (Demand::None, _) => new,
            (Demand::Memory, _) | (_, Demand::Memory) => Demand::Memory,
            (Demand::Repeated(a), Demand::Repeated(b)) => Demand::Repeated(a.max(b)),
            (Demand::Repeated(views), _) | (_, Demand::Repeated(views)) => Demand::Repeated(views),
            _ if *old == new => new,
            _ => Demand::Repeated(0),
        };
    }

    /// Passes on to its operands the demand under which `value` is computed.
    fn demand_operands(&mut self, value: Value, demand: Demand, stored: bool) {
        let node = &self.graph[value];
        let elsewhere = match demand {
            Demand::Once { root, .. } => Demand::Once { root, via: value },
            Demand::Repeated(views) => Demand::Repeated(views + 1),
            other => other,
        };
        let repeated = if let Demand::Repeated(_) = demand { elsewhere } else { Demand::Repeated(0) };
        for (position, &input) in node.inputs.iter().enumerate() {
            let passed = match &node.op {
                Op::Map(_) => demand,
                // Statistics of a row are computed once, ahead of the loop along that row.
                Op::View(View::Broadcast) if self.is_along_rows(demand, value, input) => demand,
                Op::Reduce(..) if self.is_along_rows(demand, input, value) => demand,
                Op::View(View::Broadcast | View::Windows(..)) => repeated,
                Op::Gather(_) if position == 0 => repeated,
                Op::Pad(_) if position == 1 => repeated,
                // Its parts can then be written straight into it.
                Op::Concat(_) | Op::Pad(_) if stored => Demand::Memory,
                Op::View(_) | Op::Reduce(..) | Op::Gather(_) | Op::Concat(_) | Op::Pad(_) => elsewhere,
                Op::Scan(..) | Op::Sort { .. } | Op::Compact | Op::Scatter(..) => elsewhere,
                // The host works it out.
                Op::Bind(_) if matches!(self.graph[input].op, Op::Sizes(_)) => continue,
                Op::MatMul | Op::Conv(_) if position == 1 || self.priorities.least_memory => repeated,
                // A step of a tile loads several narrow elements as one word.
                Op::MatMul if self.graph[input].ty.dtype.bytes() < 4 && self.is_turned(input) => {
                    Demand::Memory
                }
                Op::MatMul => self.strided(input, 1),
                Op::Conv(windows) => self.convolved(value, windows.len(), elsewhere),
                _ => Demand::Memory,
            };
            self.demand(input, passed);
            // A row's statistic is computed ahead of the loop that reads it, and not inside it.
            let loops = matches!(node.op, Op::Reduce(..)) && (stored || passed != demand);
            let is_statistic = matches!(node.op, Op::Reduce(..)) && passed == demand;
            self.is_revisited[input.index()] |= !stored && (is_statistic || self.is_revisited[value.index()]);
            let nesting = if stored { 0 } else { self.nesting[value.index()] } + usize::from(loops);
            self.nesting[input.index()] = self.nesting[input.index()].max(nesting);
        }
    }

    fn demand_attention(&mut self, attention: &Attention, root: Value) {
        self.demand(attention.queries, Demand::Once { root, via: attention.queries });
        for operand in [attention.keys, attention.values] {
            let demand = self.strided(operand, 2);
            self.demand(operand, demand);
        }
        attention.logits.operands(self.graph).for_each(|operand| self.demand(operand, Demand::Repeated(0)));
    }

    /// Whether `wide` and `narrow` differ in the last axis alone, and have the rows of the kernel.
    fn is_along_rows(&self, demand: Demand, wide: Value, narrow: Value) -> bool {
        let Demand::Once { root, via } = demand else { return false };
        let rows = |value: Value| self.graph[value].ty.shape.split_last().map(|(_, rows)| rows);
        root == via
            && !self.epilogues.contains_key(&root)
            && rows(wide) == rows(narrow)
            && rows(wide) == rows(root)
    }

    /// The demand of a convolution along so many `axes` on its input. `inlined` is that of its own kernel.
    fn convolved(&mut self, conv: Value, axes: usize, inlined: Demand) -> Demand {
        let (graph, input) = (self.graph, self.graph[conv].inputs[0]);
        if let Some(margins) = Margins::of(graph, conv).filter(|_| self.priorities.whole_lines) {
            self.demand(margins.interior, Demand::Memory);
            return inlined;
        }
        // Read from planes, each step of a tile would need other cache lines.
        if self.is_turned(input) {
            return Demand::Memory;
        }
        self.strided(input, axes + 1)
    }

    /// Whether `value` is a view whose rows are not rows of its source, and lines are to be read whole.
    fn is_turned(&self, value: Value) -> bool {
        let mut chain = self.graph.through_views(value);
        self.priorities.whole_lines && chain.any(|view| index::moves_last_axis(&self.graph[view].op))
    }

    /// The demand of an inner loop that steps along the last `axes` axes of `operand`: a view will
    /// do if each step moves the same distance in memory.
    fn strided(&mut self, operand: Value, axes: usize) -> Demand {
        let (symbols, probe) = index::probe(&self.graph[operand].ty.shape);
        let mut at = probe;
        // Any view on the way may turn out to be stored, so the steps must be even in each.
        for (views, value) in self.graph.through_views(operand).enumerate() {
            let even = |symbol| at.iter().all(|coordinate| coordinate.linear_in(symbol).is_some());
            if views == MOST_VIEWS
                || index::is_tangled(&at)
                || !symbols[symbols.len() - axes..].iter().all(even)
            {
                return Demand::Memory;
            }
            match self.graph[value].op {
                Op::View(_) => at = index::pull(self.graph, value, &at),
                _ => self.demand(value, Demand::Memory),
            }
        }
        Demand::Repeated(0)
    }
}

//! Takes the items of a batch one at a time through the layers whose results are large.
//!
//! One item's results stay in the cache until the next layer reads them, and a batch's do not.
//! Later layers, whose results are small and whose weights are large, take the whole batch.

use std::collections::BTreeSet;
use std::sync::Arc;

use precast_graph::{Builder, Graph, Loop, Model, Node, Op, SymbolInfo, SymbolSource, Type, Value, View};
use precast_tensor::{DType, Range, Size, Symbol};

use crate::pattern::Nodes;

/// A result of this size for each item is large. It is the same for every target, since variants
/// must pack their weights alike.
const LARGE_BYTES: i64 = 1 << 20;

/// How a value depends on the batch.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It is a constant, or a view of one.
    Shared,
    /// Its first axis counts items of a fixed size, and each depends on that item alone.
    Items,
    Other,
}

/// Puts the first layers into a loop over the batch, if there are any to put.
pub fn loop_over_items(model: &Model) -> Option<Model> {
    let counter = Symbol { id: model.symbols.len() as u32, range: Range::Extent };
    let mut model = Model { graph: Head::of(&model.graph)?.in_loop(counter), ..model.clone() };
    model.symbols.push(SymbolInfo { name: "items of the batch".into(), source: SymbolSource::Node });
    Some(model)
}

/// The values that count items, up to `end`.
struct Head<'a> {
    graph: &'a Graph,
    batch: Size,
    kinds: Vec<Kind>,
    end: usize,
}

fn one_item(ty: &Type) -> Type {
    Type { shape: [&[1.into()], &ty.shape[1..]].concat(), ..*ty }
}

fn kind(graph: &Graph, node: &Node, batch: &Size, kinds: &[Kind]) -> Kind {
    let operands: Vec<Kind> = node.inputs.iter().map(|input| kinds[input.index()]).collect();
    let mut is_settled = true;
    node.for_each_size(&mut |size| is_settled &= size == batch || size.fixed().is_some());
    let keeps_items_apart = match (&node.op, &operands[..]) {
        _ if !is_settled => false,
        (Op::Constant(_), _) => return Kind::Shared,
        (Op::View(View::Broadcast), [Kind::Shared]) if node.ty.shape.first() == Some(batch) => {
            graph[node.inputs[0]].ty.shape[0].is(1)
        }
        (Op::View(_), [Kind::Shared]) => return Kind::Shared,
        (Op::Input(_), _) | (Op::View(View::Reshape | View::Broadcast), [Kind::Items]) => true,
        (Op::View(View::Transpose(order)), [Kind::Items]) => order[0] == 0,
        (Op::View(View::Slice(ranges)), [Kind::Items]) => ranges[0] == (0.into(), 1.into()),
        (Op::View(View::Windows(axis, _)), [Kind::Items]) => *axis != 0,
        (Op::Reduce(_, axes), [Kind::Items]) => !axes.contains(&0),
        (Op::Pad(before), [Kind::Items, Kind::Shared]) => before[0].is(0),
        (Op::Conv(_), [Kind::Items, Kind::Shared]) => true,
        (Op::Map(_) | Op::Concat(1..), all) => all.iter().all(|&kind| kind == Kind::Items),
        _ => false,
    };
    let counts_items = node.ty.shape.first() == Some(batch) && one_item(&node.ty).fixed_shape().is_some();
    if keeps_items_apart && counts_items { Kind::Items } else { Kind::Other }
}

impl<'a> Head<'a> {
    /// It goes past the last large convolution, to the first layer that little is handed to.
    fn of(graph: &'a Graph) -> Option<Self> {
        let is_conv = |value: &Value| matches!(graph[*value].op, Op::Conv(_));
        let batch = graph[graph.values().find(is_conv)?].ty.shape[0].clone();
        let is_given = graph.inputs.iter().any(|&input| graph[input].ty.shape.first() == Some(&batch));
        (is_given && !batch.known_at_most(1)).then_some(())?;
        let mut head = Self { graph, batch, kinds: Vec::new(), end: graph.nodes.len() };
        for node in &graph.nodes {
            head.kinds.push(kind(graph, node, &head.batch, &head.kinds));
        }
        let bytes = |value: Value| one_item(&graph[value].ty).elements() * graph[value].ty.dtype.bytes();
        let is_large = |bytes: Size| !bytes.known_at_most(LARGE_BYTES - 1);
        let last =
            graph.values().rfind(|&value| is_conv(&value) && head.holds(value) && is_large(bytes(value)))?;
        for value in graph.values().filter(|&value| value > last) {
            head.end = value.index();
            let begins_layer = matches!(graph[value].op, Op::Conv(_) | Op::Pad(_));
            if begins_layer && !is_large(head.exits().into_iter().map(bytes).sum()) {
                return Some(head);
            }
        }
        Some(Self { end: graph.nodes.len(), ..head })
    }

    fn holds(&self, value: Value) -> bool {
        value.index() < self.end && self.kinds[value.index()] == Kind::Items
    }

    /// What it computes for the rest of the graph.
    fn exits(&self) -> BTreeSet<Value> {
        let graph = self.graph;
        let read = graph.values().filter(|&value| !self.holds(value)).flat_map(|value| &graph[value].inputs);
        let sources = read.chain(&graph.outputs).map(|&value| graph.viewed(value));
        sources.filter(|&value| self.holds(value) && !matches!(graph[value].op, Op::Input(_))).collect()
    }

    /// What it does with the item that `counter` names, given all the graph's inputs.
    fn body(&self, counter: &Symbol) -> Graph {
        let (mut b, mut copies) = (Builder::copying(), vec![None; self.graph.nodes.len()]);
        for value in self.graph.values() {
            let node = &self.graph[value];
            let inputs: Vec<Value> = node.inputs.iter().filter_map(|input| copies[input.index()]).collect();
            b.set_origin(node.origin.clone());
            copies[value.index()] = match (&node.op, self.holds(value)) {
                (Op::Input(_), true) => {
                    let whole = b.add(node.op.clone(), &[], node.ty.clone());
                    let mut ranges = vec![(0.into(), 1.into()); node.ty.rank()];
                    ranges[0].0 = counter.into();
                    Some(b.add(Op::View(View::Slice(ranges)), &[whole], one_item(&node.ty)))
                }
                (op, true) => Some(b.add(op.clone(), &inputs, one_item(&node.ty))),
                (op, false) => (matches!(op, Op::Input(_)) || self.kinds[value.index()] == Kind::Shared)
                    .then(|| b.add(op.clone(), &inputs, node.ty.clone())),
            };
        }
        b.into_graph(self.exits().iter().filter_map(|exit| copies[exit.index()]).collect())
    }

    /// The whole graph, with a loop in its place.
    fn in_loop(&self, counter: Symbol) -> Graph {
        let (graph, mut b) = (self.graph, Builder::copying());
        let mut copies = vec![None; graph.nodes.len()];
        for &input in &graph.inputs {
            b.set_origin(graph[input].origin.clone());
            copies[input.index()] = Some(b.add(graph[input].op.clone(), &[], graph[input].ty.clone()));
        }
        let copied = |copies: &[Option<Value>], values: &[Value]| -> Vec<Value> {
            values.iter().filter_map(|value| copies[value.index()]).collect()
        };
        let repeat = Loop {
            trips: self.batch.clone(),
            body: self.body(&counter),
            counter,
            carried: 0,
            conditional: false,
        };
        let nothing = Type { dtype: DType::Bool, shape: vec![0.into()] };
        let repeat = b.add(Op::Loop(Arc::new(repeat)), &copied(&copies, &graph.inputs), nothing);
        for (number, exit) in self.exits().into_iter().enumerate() {
            let mut stack = one_item(&graph[exit].ty);
            stack.shape.insert(0, self.batch.clone());
            b.set_origin(graph[exit].origin.clone());
            let stack = b.add(Op::Result(number), &[repeat], stack);
            copies[exit.index()] = Some(b.add(Op::View(View::Reshape), &[stack], graph[exit].ty.clone()));
        }
        // The head's other nodes are copied too, and dropped because nothing reads them.
        for (number, node) in graph.nodes.iter().enumerate() {
            if copies[number].is_none() {
                b.set_origin(node.origin.clone());
                copies[number] =
                    Some(b.add(node.op.clone(), &copied(&copies, &node.inputs), node.ty.clone()));
            }
        }
        b.into_graph(copied(&copies, &graph.outputs))
    }
}

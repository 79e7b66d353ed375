//! Index maps: how views turn an index of their result into one of their operand, and back.

use precast_graph::{Graph, Node, Op, Value, View};
use precast_kernel::Builder;
use precast_tensor::{Range, Size, Symbol};

use crate::pattern::Nodes;

/// The number of a probe's first unknown. It is far above those of any kernel's own indices.
const FIRST_UNKNOWN: u32 = 1 << 30;

/// How often the unknowns of a probe may occur in an index that is worth taking further.
const MOST_OCCURRENCES: usize = 64;

/// The row-major position of `index` in `shape`.
pub fn flatten(index: &[Size], shape: &[Size]) -> Size {
    index.iter().zip(shape).fold(0.into(), |flat: Size, (index, size)| flat * size + index)
}

/// The index at row-major position `flat` of `shape`.
pub fn unflatten(flat: &Size, shape: &[Size]) -> Vec<Size> {
    let mut index = vec![Size::from(0); shape.len()];
    let mut rest = flat.clone();
    let outermost = shape.iter().position(|size| !size.is(1)).unwrap_or(shape.len());
    for axis in (outermost..shape.len()).rev() {
        let above = if axis == outermost { 0.into() } else { rest.floor_div(&shape[axis]) };
        index[axis] = rest - &above * &shape[axis];
        rest = above;
    }
    index
}

/// Runs `body` at each index of `shape`, in nested loops.
pub fn nest(b: &mut Builder, shape: &[Size], body: &mut dyn FnMut(&mut Builder, &[Size])) {
    match shape.split_last() {
        None => body(b, &[]),
        Some((size, outer)) => {
            nest(b, outer, &mut |b, at| b.repeat(size, |b, i| body(b, &[at, &[i]].concat())))
        }
    }
}

/// Row-major strides.
pub fn strides(shape: &[Size]) -> Vec<Size> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}

/// `index` of shape `from` as an index of shape `to`. Runs of axes with equal products are
/// converted apart, so an axis that a reshape leaves alone keeps its index as it is.
fn reshape(index: &[Size], from: &[Size], to: &[Size]) -> Vec<Size> {
    let product = |sizes: &[Size]| sizes.iter().product::<Size>();
    let cuts = (1..from.len()).flat_map(|i| (1..to.len()).map(move |j| (i, j)));
    match cuts.into_iter().find(|&(i, j)| product(&from[..i]) == product(&to[..j])) {
        Some((i, j)) => {
            [reshape(&index[..i], &from[..i], &to[..j]), reshape(&index[i..], &from[i..], &to[j..])].concat()
        }
        None => unflatten(&flatten(index, from), to),
    }
}

/// The view that `value` is, with its operand.
pub fn as_view(graph: &impl Nodes, value: Value) -> Option<(&View, Value)> {
    match &graph.at(value).op {
        Op::View(view) => Some((view, graph.at(value).inputs[0])),
        _ => None,
    }
}

/// The index of its operand that the view `value` reads at `index`.
pub fn pull(graph: &impl Nodes, value: Value, index: &[Size]) -> Vec<Size> {
    let (view, operand) = as_view(graph, value).expect("only a view has an index map");
    let (shape, source) = (&graph.at(value).ty.shape, &graph.at(operand).ty.shape);
    match view {
        View::Reshape => reshape(index, shape, source),
        View::Respell => index.to_vec(),
        View::Transpose(order) => permute(index, &inverse(order)),
        View::Slice(ranges) => index.iter().zip(ranges).map(|(i, (start, step))| i * step + start).collect(),
        View::Broadcast => {
            index.iter().zip(source).map(|(i, size)| if size.is(1) { 0.into() } else { i.clone() }).collect()
        }
        View::Windows(axis, window) => {
            let (tap, position) = index.split_last().expect("windows add an axis");
            let mut pulled = position.to_vec();
            pulled[*axis] = &position[*axis] * window.stride + tap * window.dilation;
            pulled
        }
    }
}

/// The parts of a concatenation or of a padded tensor, each with the index at which it starts.
pub fn parts(graph: &Graph, node: &Node) -> Vec<(Value, Vec<Size>)> {
    match &node.op {
        Op::Pad(before) => vec![(node.inputs[0], before.clone())],
        Op::Concat(axis) => {
            let mut corner = vec![Size::from(0); node.ty.rank()];
            let part = |&input: &Value| {
                let start = corner.clone();
                corner[*axis] = &corner[*axis] + &graph[input].ty.shape[*axis];
                (input, start)
            };
            node.inputs.iter().map(part).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether a view shows each element of its operand exactly once.
pub fn is_bijective(view: &View) -> bool {
    matches!(view, View::Reshape | View::Respell | View::Transpose(_))
}

/// Whether `op` is a transpose that gives another axis the last place.
pub fn moves_last_axis(op: &Op) -> bool {
    matches!(op, Op::View(View::Transpose(order)) if order.last().is_some_and(|&last| last + 1 != order.len()))
}

/// Where the bijective view `value` shows its operand's element at `index`.
pub fn push(graph: &impl Nodes, value: Value, index: &[Size]) -> Vec<Size> {
    match as_view(graph, value) {
        Some((View::Reshape, operand)) => {
            reshape(index, &graph.at(operand).ty.shape, &graph.at(value).ty.shape)
        }
        Some((View::Transpose(order), _)) => permute(index, order),
        _ => index.to_vec(),
    }
}

/// Pulls `index` through views until it reaches something else, or a value that `stop` accepts.
pub fn pull_through(
    graph: &impl Nodes,
    mut value: Value,
    index: &[Size],
    stop: impl Fn(Value) -> bool,
) -> (Value, Vec<Size>) {
    let mut index = index.to_vec();
    while let Some((_, operand)) = as_view(graph, value).filter(|_| !stop(value)) {
        (value, index) = (operand, pull(graph, value, &index));
    }
    (value, index)
}

/// An index of `shape` with an unknown on each axis, for asking how a view treats that axis.
pub fn probe(shape: &[Size]) -> (Vec<Symbol>, Vec<Size>) {
    let unknown = |(size, id): (&Size, u32)| Symbol { id, range: Range::Below(size.clone()) };
    let symbols: Vec<_> = shape.iter().zip(FIRST_UNKNOWN..).map(unknown).collect();
    let index =
        symbols.iter().zip(shape).map(|(s, size)| if size.is(1) { 0.into() } else { s.into() }).collect();
    (symbols, index)
}

/// Makes unknowns that differ from each other, and from those of any [`probe`].
#[derive(Default)]
pub struct Unknowns(u32);

impl Unknowns {
    /// A new one in `0..end`.
    pub fn symbol(&mut self, end: impl Into<Size>) -> Symbol {
        self.0 += 1;
        Symbol { id: 2 * FIRST_UNKNOWN + self.0, range: Range::Below(end.into()) }
    }

    /// Any position along an axis.
    pub fn coordinate(&mut self, extent: &Size) -> Size {
        if extent.is(1) { 0.into() } else { Size::from(&self.symbol(extent)) }
    }
}

/// Whether views have made a [`probe`] too long to go on with. Each reshape that does not undo the
/// one before it repeats the index several times over, so a chain of them must be cut somewhere.
pub fn is_tangled(index: &[Size]) -> bool {
    let mut count = 0;
    for coordinate in index {
        coordinate.for_each_symbol(&mut |symbol| count += usize::from(symbol.id >= FIRST_UNKNOWN));
    }
    count > MOST_OCCURRENCES
}

/// Element `n` of the result is element `order[n]` of `items`.
pub fn permute<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}

/// The order that undoes `order`.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

/// `index` with two more coordinates.
pub fn extended(index: &[Size], row: impl Into<Size>, column: impl Into<Size>) -> Vec<Size> {
    index.iter().cloned().chain([row.into(), column.into()]).collect()
}

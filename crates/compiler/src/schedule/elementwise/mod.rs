//! The schedule that works for every group: rows across workgroups, vectors along each row.

mod turned;

use precast_graph::{Op, Value, View};
use precast_kernel::Builder;
use precast_tensor::Size;

use super::tasks::GRAIN;
use crate::codegen::{Context, Frame, Lanes, Launch, Storage};
use crate::index;
use turned::Turned;

/// A row of fewer vectors than this is worth joining with its neighbours.
const SHORT_ROW: usize = 4;

/// Computes `value` into `destination`, or with no `root` copies it there.
pub fn schedule(context: &Context, value: Value, root: Option<Value>, destination: &Storage) -> Launch {
    Elementwise::new(context, value, root, destination).best()
}

struct Elementwise<'a> {
    context: &'a Context<'a>,
    value: Value,
    root: Option<Value>,
    destination: &'a Storage,
    /// The axes from the outermost loop to the innermost.
    order: Vec<usize>,
    /// The most elements that any fused node reads in all.
    reads: Size,
    reduces: bool,
    /// Whether a row is reduced and then reads the result, as in a softmax. Every loop but one
    /// along the whole row would reduce it many times.
    has_statistics: bool,
}

impl<'a> Elementwise<'a> {
    fn new(context: &'a Context<'a>, value: Value, root: Option<Value>, destination: &'a Storage) -> Self {
        let graph = context.graph;
        let ty = &graph[value].ty;
        let members = root.map(|root| context.fused(root)).unwrap_or_default();
        let is_reduction = |member: Value| matches!(graph[member].op, Op::Reduce(..));
        let has_statistics = members.iter().any(|&member| {
            graph[member].op == Op::View(View::Broadcast)
                && context.fused(member).into_iter().any(is_reduction)
        });
        let mut order: Vec<usize> = (0..ty.rank()).filter(|&axis| !ty.shape[axis].is(1)).collect();
        if !has_statistics {
            order.sort_by_key(|&axis| destination.strides[axis].is(1));
        }
        let (mut reads, mut reduces) = (ty.elements(), false);
        for node in members.into_iter().map(|member| &graph[member]) {
            let read = match node.op {
                Op::Reduce(..) => graph[node.inputs[0]].ty.elements(),
                Op::MatMul | Op::Conv(_) => node.ty.elements() * 64,
                _ => continue,
            };
            (reads, reduces) = (reads.greater(read), true);
        }
        Self { context, value, root, destination, order, reads, reduces, has_statistics }
    }

    /// Joins short rows as far as every access stays a whole vector.
    fn best(&self) -> Launch {
        let (shape, lanes) = (&self.context.graph[self.value].ty.shape, self.context.lanes());
        let length =
            |joined: usize| self.order.iter().rev().take(joined).map(|&axis| &shape[axis]).product::<Size>();
        let mut best = self.write(1, lanes);
        for joined in 2..=self.order.len() {
            if self.reduces || !length(joined - 1).known_at_most(SHORT_ROW * lanes - 1) {
                break;
            }
            match self.write(joined, lanes) {
                (launch, 0) => best = (launch, 0),
                _ => break,
            }
        }
        let may_turn = !self.has_statistics || length(1).known_at_most(lanes);
        if let Some(launch) = (best.1 > 0 && may_turn).then(|| self.turned()).flatten() {
            return launch;
        }
        match best {
            (_, 1..) if length(1).known_at_most(lanes / 2) => {
                self.along_source().unwrap_or_else(|| self.write(1, 1).0)
            }
            (launch, _) => launch,
        }
    }

    /// For a transpose: the kernel whose rows join the most axes and still has only whole vectors.
    fn turned(&self) -> Option<Launch> {
        let Self { context, value, root, destination, .. } = *self;
        let (frame, (_, others)) = (Frame::new(context, root), self.order.split_last()?);
        let position = others.iter().rposition(|&axis| frame.is_contiguous(value, axis))?;
        (position + 1..self.order.len()).find_map(|first| {
            Turned { context, value, root, destination, down: others[position], along: &self.order[first..] }
                .write()
        })
    }

    /// For a transpose into short rows: computes vectors along the source, and scatters only the stores.
    fn along_source(&self) -> Option<Launch> {
        let (frame, lanes) = (Frame::new(self.context, self.root), self.context.lanes());
        let is_long = |axis: usize| !self.context.graph[self.value].ty.shape[axis].known_at_most(lanes - 1);
        let mut order = self.order.clone();
        let position =
            order.iter().rposition(|&axis| is_long(axis) && frame.is_contiguous(self.value, axis))?;
        order[position..].rotate_left(1);
        Some(Self { order, reads: self.reads.clone(), ..*self }.write(1, lanes).0)
    }

    /// The kernel whose rows are the innermost `joined` axes, and how much of it is not vectorised.
    fn write(&self, joined: usize, width: usize) -> (Launch, usize) {
        let ty = &self.context.graph[self.value].ty;
        let sizes = index::permute(&ty.shape, &self.order);
        let (outer, inner) = sizes.split_at(sizes.len().saturating_sub(joined));
        let (rows, length): (Size, Size) = (outer.iter().product(), inner.iter().product());
        let width = if length.is(1) { 1 } else { width };

        // Long rows are cut into pieces, unless each piece would reduce the whole row again.
        let cost = self.reads.floor_div(ty.elements()).greater(1);
        let piece = match cost.fixed() {
            _ if self.has_statistics => None,
            Some(cost) => Some((GRAIN / cost as usize).max(1).next_multiple_of(width)),
            None => Some(width),
        };
        let piece = piece.filter(|&piece| !length.known_at_most(piece));
        let row_reads = piece.map_or(length.clone(), |piece| length.lesser(piece)) * cost;
        let band = Size::from(GRAIN).floor_div(row_reads.greater(1)).greater(1).lesser(&rows).greater(1);
        let pieces = piece.map_or(length.lesser(1), |piece| length.ceil_div(piece));
        let grid = [pieces, rows.ceil_div(&band), 1.into()];

        let (mut frame, mut b) = (Frame::new(self.context, self.root), Builder::new(&grid));
        let [x, y, _] = b.workgroup();
        let start = piece.map_or(0.into(), |piece| x * piece);
        let span = match piece {
            Some(piece) if length.modulo(width).is(0) => {
                (&length - &start).floor_div(width).lesser(piece / width) * width
            }
            Some(piece) => (&length - &start).lesser(piece),
            None => length.clone(),
        };
        let first_row = y * &band;
        b.repeat((&rows - &first_row).lesser(&band), |b, row| {
            let row = b.index(row + first_row, &rows);
            let outer = index::unflatten(&row, outer);
            Lanes::sweep(b, &length, (&start, &span), width, |b, lanes| {
                let mut at = vec![Size::from(0); ty.rank()];
                let coordinates = outer.iter().cloned().chain(index::unflatten(&lanes.position(), inner));
                self.order.iter().zip(coordinates).for_each(|(&axis, coordinate)| at[axis] = coordinate);
                let element = frame.element(b, self.value, &at, Some(lanes));
                frame.store(b, self.destination, &at, lanes, element);
            });
        });
        let name = if self.root.is_none() {
            "copy"
        } else if self.reduces {
            "reduce"
        } else {
            "map"
        };
        let scalarised = frame.scalarised;
        (frame.finish(b, name, grid), scalarised)
    }
}

/// Stores a tensor whose elements are `sizes`.
pub fn sizes(context: &Context, root: Value, sizes: &[Size]) -> Launch {
    let grid = [1, 1, 1].map(Size::from);
    let (mut frame, mut b) = (Frame::new(context, Some(root)), Builder::new(&grid));
    let storage = context.storage(root);
    let array = frame.bind(&mut b, &storage.memory, storage.dtype, true);
    for (position, size) in sizes.iter().enumerate() {
        let size = b.size(size);
        let element = precast_kernel::maths::cast(&mut b, size, precast_tensor::DType::I64, storage.dtype);
        b.store(array, &storage.offset + position, element);
    }
    frame.finish(b, "sizes", grid)
}

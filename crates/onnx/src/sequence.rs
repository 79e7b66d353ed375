//! Sequences of tensors, which the graph IR has no type for.
//!
//! While its length is known, a sequence is a list of values and costs nothing. Otherwise it is one
//! tensor with a new first axis, in which elements of different sizes are padded to the greatest.

use std::rc::Rc;

use precast_graph::{Builder, Combine, Value, bail, ensure, integers};
use precast_tensor::{DType, Range, Size};

use crate::error::Result;

/// The longest sequence that is kept as a list.
pub(crate) const MAX_LIST: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Sequence {
    List(Rc<[Value]>),
    Stack(Stack),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stack {
    /// `[length, sizes..]`
    pub data: Value,
    /// The shape of each element, as `i64[length, rank]`, with -1 for each leading axis that it lacks.
    pub shapes: Value,
    pub layout: Layout,
}

/// What all elements of a sequence have in common.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    pub dtype: DType,
    /// The size of each axis, where it is the same in all.
    pub sizes: Vec<Option<Size>>,
    /// Whether all have that many axes. Any that has fewer lies in a stack as if it began with axes of size 1.
    pub has_one_rank: bool,
}

impl Layout {
    fn of(g: &Builder, element: Value) -> Self {
        Self::uniform(g.dtype(element), &g.shape(element))
    }

    fn uniform(dtype: DType, shape: &[Size]) -> Self {
        Self { dtype, sizes: shape.iter().cloned().map(Some).collect(), has_one_rank: true }
    }

    /// What the elements of two sequences have in common. An empty list has no layout.
    pub fn join(a: Option<Self>, b: Option<Self>) -> Result<Option<Self>> {
        let (mut a, b) = match (a, b) {
            (Some(a), Some(b)) if a.sizes.len() < b.sizes.len() => (b, a),
            (Some(a), Some(b)) => (a, b),
            (a, b) => return Ok(a.or(b)),
        };
        ensure!(a.dtype == b.dtype, "a sequence has elements of {} and of {}", a.dtype, b.dtype);
        let lacked = a.sizes.len() - b.sizes.len();
        a.has_one_rank &= b.has_one_rank && lacked == 0;
        let others = std::iter::repeat_n(None, lacked).chain(b.sizes);
        a.sizes.iter_mut().zip(others).filter(|(a, b)| **a != *b).for_each(|(size, _)| *size = None);
        Ok(Some(a))
    }
}

impl Stack {
    /// The slices of `data` along its first axis.
    pub fn of_rows(g: &mut Builder, data: Value) -> Result<Self> {
        let shape = g.shape(data);
        let shapes = g.vector(&shape[1..]);
        let shapes = g.broadcast(shapes, &[shape[0].clone(), (shape.len() - 1).into()])?;
        Ok(Self { data, shapes, layout: Layout::uniform(g.dtype(data), &shape[1..]) })
    }

    /// `x` cut along an axis into parts of the given `sizes`, however many there are.
    pub fn of_parts(g: &mut Builder, x: Value, axis: usize, sizes: Value) -> Result<Self> {
        let (total, sizes) = (g.axis_size(x, axis)?, g.cast(sizes, DType::I64)?);
        let sizes = g.along(sizes, 0, 1)?;
        let count = g.axis_size(sizes, 0)?;
        let message = "parts that add up to {left} cannot be cut from an axis of size {right}";
        if let Some(size) = g.splat(sizes) {
            let size = g.extent((integers(&size)[0] as i64).into())?;
            g.require_equal(&count * &size, &total, message)?;
            let parts = g.reshape_axes(x, axis..axis + 1, &[count, size])?;
            let rows = g.move_axis(parts, axis, 0)?;
            return Self::of_rows(g, rows);
        }
        let sizes = g.guard_range(sizes, 0, &total, "a part's size is negative, or more than the whole")?;
        let (sum, most) = (g.reduce(Combine::Sum, sizes, &[0])?, g.reduce(Combine::Max, sizes, &[0])?);
        let (sum, most) = (g.bind(sum, Range::Any)?, g.max(most, 0)?);
        g.require_equal(sum, &total, message)?;
        let (room, ends) = (g.bind(most, Range::Extent)?, g.scan(Combine::Sum, sizes, 0)?);
        let (starts, offsets) = (g.minus(ends, sizes)?, g.iota(room)?);
        let starts = g.unsqueeze(starts, 1)?;
        let positions = g.plus(starts, offsets)?;
        // A short part is padded with whatever follows it.
        let positions = g.min(positions, total - 1)?;
        let parts = g.take(x, axis, positions)?;
        let rows = g.move_axis(parts, axis, 0)?;
        let mut stack = Self::of_rows(g, rows)?;
        let (axes, column) = (g.iota(g.rank(x))?, g.unsqueeze(sizes, 1)?);
        let is_cut = g.equal(axes, axis)?;
        (stack.shapes, stack.layout.sizes[axis]) = (g.select(is_cut, column, stack.shapes)?, None);
        Ok(stack)
    }

    fn rows(&self, g: &mut Builder, start: impl Into<Size>, count: impl Into<Size>) -> Result<Self> {
        let (start, count) = (start.into(), count.into());
        let (data, shapes) = (
            g.stride_axis(self.data, 0, &start, 1, &count)?,
            g.stride_axis(self.shapes, 0, start, 1, count)?,
        );
        Ok(Self { data, shapes, layout: self.layout.clone() })
    }

    /// This with a layout that holds for it, and that may have more axes.
    fn widened(&self, g: &mut Builder, layout: &Layout) -> Result<Self> {
        let added = layout.sizes.len() - self.layout.sizes.len();
        let data = g.reshape_axes(self.data, 1..1, &vec![1.into(); added])?;
        Ok(Self { data, shapes: g.pad_axis(self.shapes, 1, added, 0, -1)?, layout: layout.clone() })
    }

    /// Some stacks, one after another. All must have the rank of `layout`, which must hold for them.
    fn chain(g: &mut Builder, parts: &[Stack], layout: &Layout) -> Result<Self> {
        let mut room: Vec<_> = layout.sizes.iter().map(|size| size.clone().unwrap_or_default()).collect();
        for part in parts {
            for (room, size) in room.iter_mut().zip(&g.shape(part.data)[1..]) {
                *room = g.extent(room.greater(size))?;
            }
        }
        let mut data = vec![g.full(layout.dtype, &[&[0.into()], &room[..]].concat(), 0)?];
        let mut shapes = vec![g.full(DType::I64, &[0.into(), room.len().into()], 0)?];
        for part in parts {
            let growth =
                room.iter().zip(g.shape(part.data).split_off(1)).map(|(room, size)| (0.into(), room - size));
            let amounts: Vec<_> = [Default::default()].into_iter().chain(growth).collect();
            data.push(g.pad(part.data, &amounts, 0)?);
            shapes.push(part.shapes);
        }
        Ok(Self { data: g.concat(&data, 0)?, shapes: g.concat(&shapes, 0)?, layout: layout.clone() })
    }

    /// The data without padding along every axis but `spared`. The elements must agree there.
    fn trimmed(&self, g: &mut Builder, spared: Option<usize>) -> Result<Value> {
        if !self.layout.has_one_rank {
            let least = g.reduce(Combine::Min, self.shapes, &[0, 1])?;
            let least = g.min(least, 0)?;
            let least = g.size(least)?;
            g.require_equal(least, 0, "an element has fewer axes than others of its sequence")?;
        }
        let mut data = self.data;
        for axis in
            (0..self.layout.sizes.len()).filter(|&n| self.layout.sizes[n].is_none() && Some(n) != spared)
        {
            let sizes = g.slice_axis(self.shapes, 1, axis, 1)?;
            let (least, most) = (g.reduce(Combine::Min, sizes, &[0])?, g.reduce(Combine::Max, sizes, &[0])?);
            let most = g.max(most, 0)?;
            let least = g.min(least, most)?;
            let (least, most) = (g.bind(least, Range::Extent)?, g.bind(most, Range::Extent)?);
            g.require_equal(least, &most, "elements of sizes {left} and {right} cannot be joined")?;
            data = g.stride_axis(data, axis + 1, 0, 1, most)?;
        }
        Ok(data)
    }
}

impl Sequence {
    pub fn length(&self, g: &Builder) -> Size {
        match self {
            Sequence::List(values) => values.len().into(),
            Sequence::Stack(stack) => g.ty(stack.data).shape[0].clone(),
        }
    }

    pub fn layout(&self, g: &Builder) -> Result<Option<Layout>> {
        match self {
            Sequence::List(values) => {
                values.iter().try_fold(None, |all, &x| Layout::join(all, Some(Layout::of(g, x))))
            }
            Sequence::Stack(stack) => Ok(Some(stack.layout.clone())),
        }
    }

    /// This as a stack with a layout that holds for it.
    pub fn stacked(&self, g: &mut Builder, layout: &Layout) -> Result<Stack> {
        match self {
            Sequence::List(values) => {
                let row = |&value: &Value| {
                    let row = g.unsqueeze(value, 0)?;
                    Stack::of_rows(g, row)?.widened(g, layout)
                };
                let rows = values.iter().map(row).collect::<Result<Vec<_>>>()?;
                Stack::chain(g, &rows, layout)
            }
            Sequence::Stack(stack) => stack.widened(g, layout),
        }
    }

    /// A position that may count from the end, checked to have `needed` elements from it on.
    fn position(&self, g: &mut Builder, given: Size, needed: i64) -> Result<Size> {
        let length = self.length(g);
        let position = &given + given.less_than(0) * &length;
        let message = "the position {left} is out of the sequence's range";
        g.require_equal(&position, position.lesser(length - needed).greater(0), message)?;
        g.require_at_most(needed, self.length(g), "the sequence is empty")?;
        g.extent(position)
    }

    pub fn at(&self, g: &mut Builder, position: Size) -> Result<Value> {
        let position = self.position(g, position, 1)?;
        if let (Sequence::List(values), Some(position)) = (self, position.fixed()) {
            return Ok(values[position as usize]);
        }
        let Some(layout) = self.layout(g)? else { bail!("the sequence is empty") };
        let row = self.stacked(g, &layout)?.rows(g, position, 1)?;
        let element = row.trimmed(g, None)?;
        g.squeeze(element, 0)
    }

    /// This with `removed` elements from a position on replaced by `added`.
    pub fn splice(&self, g: &mut Builder, position: Size, removed: usize, added: &[Value]) -> Result<Self> {
        let position = self.position(g, position, removed as i64)?;
        if let (Sequence::List(values), Some(position)) = (self, position.fixed())
            && values.len() < MAX_LIST
        {
            let (before, after) = values.split_at(position as usize);
            return Ok(Sequence::List([before, added, &after[removed..]].concat().into()));
        }
        let added = Sequence::List(added.into());
        let Some(layout) = Layout::join(self.layout(g)?, added.layout(g)?)? else {
            bail!("the sequence is empty")
        };
        let (whole, next) = (self.stacked(g, &layout)?, &position + removed);
        let rest = self.length(g) - &next;
        let parts = [whole.rows(g, 0, position)?, added.stacked(g, &layout)?, whole.rows(g, next, rest)?];
        Ok(Sequence::Stack(Stack::chain(g, &parts, &layout)?))
    }

    /// The elements one after another along one of their axes, or along a new one.
    pub fn join(&self, g: &mut Builder, axis: i64, is_new: bool) -> Result<Value> {
        let axis_in = |rank: usize| crate::node::axis(axis, rank + usize::from(is_new));
        let stack = match self {
            Sequence::List(values) => {
                ensure!(!values.is_empty(), "the sequence is empty");
                let axis = axis_in(g.rank(values[0]))?;
                return if is_new { g.stack(values, axis) } else { g.concat(values, axis) };
            }
            Sequence::Stack(stack) => stack,
        };
        let axis = axis_in(stack.layout.sizes.len())?;
        let data = stack.trimmed(g, (!is_new).then_some(axis))?;
        let data = g.move_axis(data, 0, axis)?;
        if is_new {
            return Ok(data);
        }
        let joined = g.merge_axes(data, axis..axis + 2)?;
        if stack.layout.sizes[axis].is_some() {
            return Ok(joined);
        }
        let (places, sizes) =
            (g.iota(g.axis_size(data, axis + 1)?)?, g.slice_axis(stack.shapes, 1, axis, 1)?);
        let is_filled = g.less(places, sizes)?;
        let is_filled = g.along(is_filled, 0, 1)?;
        let filled = g.true_positions(is_filled)?;
        g.take(joined, axis, filled)
    }
}

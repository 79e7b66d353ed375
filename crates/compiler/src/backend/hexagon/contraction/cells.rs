//! A product of bytes, seen as cells that are each multiplied by one matrix.
//!
//! A cell is a row of the result, or where rows are narrower than a vector, a few neighbouring
//! ones. Its depth is the runs of bytes that they read between them.

use precast_graph::{Op, Value, Window};
use precast_tensor::Size;

use crate::backend::hexagon::WORDS;
use crate::codegen::Context;
use crate::index;

pub struct Cells<'a> {
    context: &'a Context<'a>,
    windows: Option<&'a [Window]>,
    pub left: Value,
    pub right: Value,
    /// The result's shape, without its last axis.
    pub rows: &'a [Size],
    /// How many of those axes lead up to the last along which the right operand changes.
    pub batch_axes: usize,
    /// How many matrices lie side by side along the result's last axis, and the columns of each.
    pub groups: usize,
    pub columns: usize,
    /// The sizes that the product sums over, as the right operand has them.
    pub depths: &'a [Size],
    /// The count and the distance in the left operand of each digit of a run's number.
    pub digits: Vec<(Size, Size)>,
    /// How many runs there are, and how many bytes of each one row reads.
    pub runs: usize,
    pub row_run: usize,
    /// How many rows a cell has, and how far apart they start in a run.
    pub height: usize,
    pub spacing: usize,
}

fn count(size: &Size) -> Option<usize> {
    size.fixed().filter(|&count| count > 0).map(|count| count as usize)
}

impl<'a> Cells<'a> {
    /// The cells of `product`, if its depth and its columns are fixed.
    pub fn new(context: &'a Context<'a>, product: Value) -> Option<Self> {
        let (graph, node) = (context.graph, &context.graph[product]);
        let (&[left, right], (_, rows)) = (&node.inputs[..], node.ty.shape.split_last()?) else {
            return None;
        };
        let windows = if let Op::Conv(windows) = &node.op { Some(&windows[..]) } else { None };
        let (columns, leading) = graph[right].ty.shape.split_last()?;
        let (batch, depths) = leading.split_at(if windows.is_some() { 1 } else { leading.len() - 1 });
        let (symbols, probe) = index::probe(&graph[right].ty.shape);
        let read = context.unview(right, &probe).1;
        let changes =
            |&axis: &usize| windows.is_none() && read.iter().any(|index| index.mentions(&symbols[axis]));

        let mut digits = Vec::new();
        for (tap, size) in depths.iter().enumerate() {
            let window = windows.and_then(|windows| windows.get(tap));
            let (axis, dilation) = window.map_or((rows.len(), 1), |window| (tap + 1, window.dilation));
            digits
                .extend((count(size)? > 1).then_some((size.clone(), context.stride(left, axis)? * dilation)));
        }
        let mut row_run = 1;
        while let Some((size, _)) = digits.pop_if(|(_, distance)| distance.is(row_run as i64)) {
            row_run *= count(&size)?;
        }
        Some(Self {
            context,
            windows,
            left,
            right,
            rows,
            batch_axes: (0..batch.len()).rfind(changes).map_or(0, |axis| axis + 1),
            groups: if windows.is_some() { count(&batch[0])? } else { 1 },
            columns: count(columns)?,
            depths,
            runs: count(&digits.iter().map(|(size, _)| size).product())?,
            digits,
            row_run,
            height: 1,
            spacing: 0,
        })
    }

    /// Takes as many rows into a cell as fill a vector, if their runs touch or overlap.
    pub fn join_rows(&mut self) -> Option<()> {
        let axis = self.rows.len().checked_sub(1).filter(|_| self.groups == 1)?;
        let stride = self.windows.and_then(<[_]>::last).map_or(1, |window| window.stride);
        let spacing = count(&(self.context.stride(self.left, axis)? * stride))
            .filter(|&spacing| spacing <= self.row_run)?;
        let length = count(&self.rows[axis])?;
        self.height = (1..=WORDS / self.columns).rfind(|&height| length.is_multiple_of(height))?;
        self.spacing = spacing;
        Some(())
    }

    /// How many bytes a run has.
    pub fn run(&self) -> usize {
        (self.height - 1) * self.spacing + self.row_run
    }

    /// How many sums a cell has.
    pub fn width(&self) -> usize {
        self.height * self.columns
    }

    /// The index of the first element of the left operand that a group reads for a row.
    pub fn left_index(&self, row: &[Size], group: &Size) -> Vec<Size> {
        let mut at = row.to_vec();
        (1..)
            .zip(self.windows.unwrap_or_default())
            .for_each(|(axis, window)| at[axis] = &at[axis] * window.stride);
        at.push(group * &self.depths[self.depths.len() - 1]);
        at
    }

    /// The index of an element of the right operand, in the matrix of a group for a row.
    pub fn right_index(&self, row: &[Size], group: &Size, depth: &[Size], column: &Size) -> Vec<Size> {
        let matrix = if self.windows.is_some() { std::slice::from_ref(group) } else { &row[..row.len() - 1] };
        [matrix, depth, std::slice::from_ref(column)].concat()
    }

    /// How far the run with these digits starts from the first.
    pub fn run_offset(&self, digits: &[Size]) -> Size {
        digits.iter().zip(&self.digits).map(|(digit, (_, distance))| digit * distance).sum()
    }

    pub fn digit_counts(&self) -> Vec<Size> {
        self.digits.iter().map(|(count, _)| count.clone()).collect()
    }
}

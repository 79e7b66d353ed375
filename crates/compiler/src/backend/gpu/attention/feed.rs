//! Brings a head's keys, or its values, into shared memory a slab at a time.

use precast_kernel::{Builder, Value};
use precast_tensor::Size;

use super::Matrix;
use crate::backend::gpu::grid::Item;
use crate::backend::gpu::slab::{Ahead, Along, Slab, Vectors};
use crate::codegen::Frame;

/// The slabs of a matrix, along its rows first.
pub(super) struct Feed<'a> {
    pub matrix: Matrix<'a>,
    pub slab: Slab,
    item: &'a Item,
    ahead: Option<Ahead<'a>>,
}

impl<'a> Feed<'a> {
    pub fn new(
        frame: &mut Frame,
        b: &mut Builder,
        matrix: Matrix<'a>,
        slab: Slab,
        item: &'a Item,
        is_ahead: bool,
    ) -> Self {
        let mut feed = Self { matrix, slab, item, ahead: None };
        feed.ahead = is_ahead.then(|| Ahead::new(b, slab, item, feed.vectors()));
        if let Some(ahead) = &feed.ahead {
            let has_rows = b.size_less(0, feed.matrix.rows);
            b.when(has_rows, |b| ahead.fetch(b, feed.reader(frame, 0.into(), 0.into())));
        }
        feed
    }

    /// The sum runs along a key, and from one value to the next.
    fn vectors(&self) -> Vectors {
        (if self.matrix.is_transposed { Along::Steps } else { Along::Positions }, self.matrix.width)
    }

    /// Loads from the slab that starts at element `first` of row `top`.
    fn reader(
        &self,
        frame: &mut Frame,
        top: Size,
        first: Size,
    ) -> impl FnMut(&mut Builder, Size, Size) -> Value {
        move |b, step, position| {
            let (row, element) = if self.matrix.is_transposed { (position, step) } else { (step, position) };
            self.matrix.load(frame, b, &(&top + row), &(&first + element))
        }
    }

    /// Makes the slab the one that is `down` slabs down the matrix and `along` slabs along it. Each
    /// call must ask for the one after the last. The whole workgroup must get here.
    pub fn advance(&self, frame: &mut Frame, b: &mut Builder, down: &Size, along: &Size) {
        let layout = self.slab.layout;
        let (rows, length) = if self.matrix.is_transposed {
            (layout.positions, layout.steps)
        } else {
            (layout.steps, layout.positions)
        };
        b.barrier();
        match &self.ahead {
            Some(ahead) => ahead.deliver(b),
            None => {
                self.slab.fill(b, self.item, self.vectors(), self.reader(frame, down * rows, along * length))
            }
        }
        b.barrier();
        if let Some(ahead) = &self.ahead {
            let in_a_row = self.matrix.length.ceil_div(length);
            let wraps = b.index((along + 1).floor_div(&in_a_row), 2);
            let along = b.index(along + 1 - &wraps * &in_a_row, in_a_row);
            ahead.fetch(b, self.reader(frame, (down + wraps) * rows, along * length));
        }
    }
}

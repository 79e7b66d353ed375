//! Attention as one kernel, with a softmax that goes a block of keys at a time.

mod blocking;
mod feed;
mod many;
mod single;

use precast_graph as graph;
use precast_kernel::{Builder, Value};
use precast_tensor::Size;

use super::grid::{Clamped, ITEMS, LANES, whole_width};
use super::tile::LONGEST_PLAIN_SUM;
use crate::choices::Chooser;
use crate::codegen::{Context, Frame, Launch, by_count};
use crate::fuse::{Attention, Epilogue};
use crate::index::extended;
use crate::schedule::attention::Heads;
use blocking::Blocking;

/// Up to this many queries get a workgroup each.
const FEW_QUERIES: usize = 3;

/// The dispatches for an attention with its epilogue. Unless `is_tiled`, every query gets a workgroup.
pub fn schedule(
    context: &Context,
    attention: &Attention,
    epilogue: &Epilogue,
    is_tiled: bool,
    chooser: &mut Chooser,
) -> Vec<Launch> {
    let (heads, is_wide) = (Heads::new(context, attention, epilogue), context.machine.is_wide());
    if !is_tiled {
        return vec![single::write(&heads, ITEMS)];
    }
    let has_few = heads.queries.less_than(FEW_QUERIES + 1);
    let mut launches = Vec::new();
    if !has_few.is(0) {
        launches.push(
            single::write(&heads, if is_wide { context.machine.workgroup_items } else { ITEMS })
                .when(&has_few),
        );
    }
    if !has_few.is(1) {
        // Totals take registers, so the usual numbers of keys get a kernel that has none.
        let blocking = Blocking::new(&heads, is_wide, chooser);
        let kernels = by_count(heads.keys, LONGEST_PLAIN_SUM, |is_short| {
            many::write(
                &heads,
                blocking,
                &if is_short { heads.keys.lesser(LONGEST_PLAIN_SUM) } else { heads.keys.clone() },
            )
        });
        launches.extend(kernels.into_iter().map(|launch| launch.when(&(Size::from(1) - &has_few))));
    }
    launches
}

/// One head's queries, keys or values: rows of a fixed length, which are read in vectors.
struct Matrix<'a> {
    value: graph::Value,
    batch: &'a [Size],
    rows: &'a Size,
    length: Size,
    /// Whether the rows are the value's columns, as keys are.
    is_transposed: bool,
    /// The lanes of a vector.
    width: usize,
}

impl<'a> Matrix<'a> {
    /// The queries, the keys and the values of the head whose batch index is `scores` and `result`.
    fn all(heads: &Heads<'a>, frame: &Frame, scores: &'a [Size], result: &'a [Size]) -> [Self; 3] {
        let Heads { attention, queries, keys, depth, width, .. } = *heads;
        [
            (attention.queries, scores, queries, depth, false),
            (attention.keys, scores, keys, depth, true),
            (attention.values, result, keys, width, false),
        ]
        .map(|(value, batch, rows, length, is_transposed)| {
            let is_contiguous = frame.is_contiguous(value, batch.len() + usize::from(!is_transposed));
            let width = if is_contiguous { whole_width(&length.into(), LANES) } else { 1 };
            Self { value, batch, rows, length: length.into(), is_transposed, width }
        })
    }

    /// The vector from `first` of a row, or zeros if that is outside the matrix.
    fn load(&self, frame: &mut Frame, b: &mut Builder, row: &Size, first: &Size) -> Value {
        let (row, part) =
            (Clamped::new(b, self.rows, row, 1), Clamped::new(b, &self.length, first, self.width));
        let at = match self.is_transposed {
            true => extended(self.batch, part.lanes.position(), &row.lanes.first),
            false => extended(self.batch, &row.lanes.first, part.lanes.position()),
        };
        let elements = frame.element(b, self.value, &at, Some(&part.lanes));
        let elements = b.splat(elements, self.width);
        [row, part].iter().fold(elements, |elements, axis| axis.or_zero(b, elements))
    }
}

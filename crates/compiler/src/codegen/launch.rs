//! Dispatches, and the choice between several by a size.

use std::ops::RangeInclusive;

use precast_kernel::Kernel;
use precast_tensor::{Size, Symbol};

use super::storage::Memory;
use crate::choices::Site;

/// A kernel with all that its dispatch needs.
pub struct Launch {
    /// The kernel.
    pub kernel: Kernel,
    /// What it reads and writes, in its order.
    pub bindings: Vec<Memory>,
    /// The kernel's scalars that are no symbols of the program, each with the size that it stands for.
    pub arguments: Vec<(Symbol, Size)>,
    /// How many workgroups run in x, y and z.
    pub grid: [Size; 3],
    /// The scratch memory of each.
    pub scratch_bytes: Size,
    /// It runs only where this is not 0.
    pub condition: Size,
    /// The source nodes that it computes.
    pub nodes: Vec<String>,
    /// Their arithmetic, as the model states it.
    pub flops: Size,
    /// The bytes that it reads and writes.
    pub traffic_bytes: Size,
    /// The choices that shaped it, if there were any.
    pub site: Option<Site>,
}

impl Launch {
    /// The same, run only where `condition` too is not 0.
    pub fn when(self, condition: &Size) -> Self {
        Self { condition: &self.condition * condition, ..self }
    }
}

/// One kernel for a `count` of at most `limit` and another for more, as far as each can happen.
/// `write` is told whether it writes the one for few.
pub fn by_count(count: &Size, limit: usize, mut write: impl FnMut(bool) -> Launch) -> Vec<Launch> {
    by_ranges(count, &[limit], |range| write(*range.end() == limit))
}

/// A kernel for each of the [`ranges`].
pub fn by_ranges(
    count: &Size,
    limits: &[usize],
    mut write: impl FnMut(RangeInclusive<usize>) -> Launch,
) -> Vec<Launch> {
    ranges(count, limits).into_iter().map(|(range, condition)| write(range).when(&condition)).collect()
}

/// Each range of `count` that can happen, with what is not 0 where it does. The ascending `limits` end all but the last.
pub fn ranges(count: &Size, limits: &[usize]) -> Vec<(RangeInclusive<usize>, Size)> {
    let (mut ranges, mut start, mut is_below) = (Vec::new(), 1, Size::from(0));
    for &end in limits.iter().chain(&[usize::MAX]) {
        let is_within = if end == usize::MAX { 1.into() } else { count.less_than(end + 1) };
        let condition = &is_within - is_below;
        if !condition.is(0) {
            ranges.push((start..=end, condition));
        }
        (start, is_below) = (end.saturating_add(1), is_within);
    }
    ranges
}

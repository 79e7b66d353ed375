//! How a kernel slides over an image, which convolutions and pools share.

use precast_graph::{Builder, Operand, Value, Window};
use precast_tensor::Size;

use crate::Result;
use crate::node::Node;

/// How a kernel slides along one axis.
#[derive(Clone)]
pub struct Slide {
    pub window: Window,
    pub taps: usize,
    /// The size of the axis, without padding.
    pub size: Size,
    /// Whether there is a position for every stride, and not only where the whole kernel fits.
    pub is_padded: bool,
}

impl Slide {
    /// The slides down and across, from the padding and strides with which all such options begin.
    pub fn both(node: &Node, sizes: [Size; 2], taps: [usize; 2], dilations: [usize; 2]) -> Result<[Self; 2]> {
        let is_padded = !node.options.flag(0)?;
        let strides = [node.positive(2, 0, "stride")?, node.positive(1, 0, "stride")?];
        Ok([0, 1].map(|axis| {
            let window = Window { stride: strides[axis], dilation: dilations[axis] };
            Self { window, taps: taps[axis], size: sizes[axis].clone(), is_padded }
        }))
    }

    /// The distance from the first tap to just past the last.
    pub fn span(&self) -> usize {
        self.taps.saturating_sub(1) * self.window.dilation + 1
    }

    /// The padding before and after the axis.
    pub fn padding(&self) -> (Size, Size) {
        let last_start = (self.size.ceil_div(self.window.stride) - 1) * self.window.stride;
        let total =
            if self.is_padded { (last_start + self.span() - &self.size).greater(0) } else { 0.into() };
        (total.floor_div(2), &total - total.floor_div(2))
    }
}

/// An image with the padding that these slides read.
pub fn pad(x: Value, slides: &[Slide], fill: impl Into<Operand>, g: &mut Builder) -> Result<Value> {
    let amounts =
        [vec![Default::default()], slides.iter().map(Slide::padding).collect(), vec![Default::default()]];
    g.pad(x, &amounts.concat(), fill)
}

/// Every window of a padded image. The taps are new last axes.
pub fn windows(x: Value, slides: &[Slide], fill: impl Into<Operand>, g: &mut Builder) -> Result<Value> {
    let padded = pad(x, slides, fill, g)?;
    (1..).zip(slides).try_fold(padded, |x, (axis, slide)| g.windows(x, axis, slide.taps, slide.window))
}

/// `x` with `count` elements of `fill` after each element along an axis.
pub fn interleave(
    x: Value,
    axis: usize,
    count: usize,
    fill: impl Into<Operand>,
    g: &mut Builder,
) -> Result<Value> {
    let x = g.unsqueeze(x, axis + 1)?;
    let x = g.pad_axis(x, axis + 1, 0, count, fill)?;
    g.merge_axes(x, axis..axis + 2)
}

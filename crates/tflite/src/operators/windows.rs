//! How a kernel slides over an image, which convolutions and pools share.

use precast_graph::{Builder, Operand, Value, Window};

use crate::Result;
use crate::node::Node;

/// How a kernel slides along one axis.
#[derive(Clone, Copy)]
pub struct Slide {
    pub window: Window,
    pub taps: usize,
    /// The size of the axis, without padding.
    pub size: usize,
    pub positions: usize,
    pub before: usize,
}

impl Slide {
    /// The slides down and across, from the padding and strides with which all such options begin.
    pub fn both(
        node: &Node,
        sizes: [usize; 2],
        taps: [usize; 2],
        dilations: [usize; 2],
    ) -> Result<[Self; 2]> {
        let is_valid = node.options.flag(0)?;
        let strides = [node.positive(2, 0, "stride")?, node.positive(1, 0, "stride")?];
        Ok([0, 1].map(|axis| {
            let (size, window) = (sizes[axis], Window { stride: strides[axis], dilation: dilations[axis] });
            let mut slide = Self { window, taps: taps[axis], size, positions: 0, before: 0 };
            let room = if is_valid { (size + 1).saturating_sub(slide.span()) } else { size };
            slide.positions = room.div_ceil(window.stride);
            Self { before: slide.padding() / 2, ..slide }
        }))
    }

    /// The distance from the first tap to just past the last.
    fn span(self) -> usize {
        self.taps.saturating_sub(1) * self.window.dilation + 1
    }

    fn padding(self) -> usize {
        (self.positions * self.window.stride + self.span()).saturating_sub(self.size + self.window.stride)
    }
}

/// An image with the padding that these slides read.
pub fn pad(x: Value, slides: [Slide; 2], fill: impl Into<Operand>, g: &mut Builder) -> Result<Value> {
    let [down, across] = slides.map(|slide| (slide.before.into(), (slide.padding() - slide.before).into()));
    g.pad(x, &[(0.into(), 0.into()), down, across, (0.into(), 0.into())], fill)
}

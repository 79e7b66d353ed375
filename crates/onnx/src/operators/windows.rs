//! The attributes that say how a kernel slides, which convolutions and pools share.

use precast_graph::{Window, ensure};
use precast_tensor::Size;

use crate::error::Result;
use crate::node::Node;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    Explicit,
    /// An odd element of padding goes at the end.
    SameUpper,
    /// An odd element of padding goes at the start.
    SameLower,
    Valid,
}

impl AutoPad {
    pub fn of(node: &Node) -> Result<Self> {
        use AutoPad::{Explicit, SameLower, SameUpper, Valid};
        let choices =
            [("NOTSET", Explicit), ("SAME_UPPER", SameUpper), ("SAME_LOWER", SameLower), ("VALID", Valid)];
        node.choice("auto_pad", &choices)
    }

    /// `total` elements of padding, shared between the two ends.
    pub fn share(self, total: Size) -> (Size, Size) {
        let half = total.floor_div(2);
        if self == AutoPad::SameUpper { (half.clone(), total - half) } else { (total - &half, half) }
    }
}

/// How a kernel slides along one axis.
#[derive(Clone)]
pub(super) struct Slide {
    pub window: Window,
    pub taps: Size,
    pub before: Size,
    pub after: Size,
}

/// An attribute of `count` integers from `least` to 2^20, which are all `least` by default.
pub(super) fn per_axis(node: &Node, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let values = node.ints(name)?.filter(|values| !values.is_empty()).unwrap_or(vec![least; count]);
    ensure!(values.len() == count, "its attribute {name:?} has {} values, and needs {count}", values.len());
    let fit = values.iter().all(|value| (least..=1 << 20).contains(value));
    ensure!(fit, "its attribute {name:?} is {values:?}, and each must be from {least} to 2^20");
    Ok(values)
}

impl Slide {
    /// The distance from the first tap to just past the last.
    pub fn span(&self) -> Size {
        (&self.taps - 1) * self.window.dilation + 1
    }

    /// The node's strides, dilations and explicit pads, for a kernel of these sizes.
    pub fn explicit(node: &Node, kernel: &[Size]) -> Result<Vec<Slide>> {
        let rank = kernel.len();
        let (strides, dilations) =
            (per_axis(node, "strides", rank, 1)?, per_axis(node, "dilations", rank, 1)?);
        let pads = if AutoPad::of(node)? == AutoPad::Explicit {
            per_axis(node, "pads", 2 * rank, 0)?
        } else {
            vec![0; 2 * rank]
        };
        let slide = |n: usize| Slide {
            window: Window { stride: strides[n] as usize, dilation: dilations[n] as usize },
            taps: kernel[n].clone(),
            before: pads[n].into(),
            after: pads[rank + n].into(),
        };
        Ok((0..rank).map(slide).collect())
    }

    /// As [`explicit`](Self::explicit), with automatic padding worked out for an input of these sizes.
    pub fn over(node: &Node, space: &[Size], kernel: &[Size]) -> Result<Vec<Slide>> {
        ensure!(
            space.len() == kernel.len(),
            "a kernel of {} axes cannot slide over {}",
            kernel.len(),
            space.len()
        );
        let (mut slides, mode) = (Self::explicit(node, kernel)?, AutoPad::of(node)?);
        if matches!(mode, AutoPad::SameUpper | AutoPad::SameLower) {
            for (slide, size) in slides.iter_mut().zip(space) {
                let stride = slide.window.stride;
                (slide.before, slide.after) =
                    mode.share(((size.ceil_div(stride) - 1) * stride + slide.span() - size).greater(0));
            }
        }
        Ok(slides)
    }
}

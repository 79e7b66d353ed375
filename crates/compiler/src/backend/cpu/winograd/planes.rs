//! Sees a 3-D convolution as a 2-D one. Each plane of its result is an image of the batch, and the
//! planes under a window are so many more input channels.

use precast_graph::{Graph, Op, Value, Window};
use precast_tensor::{Size, Tensor, dense_strides};

use crate::index;

/// The axes of a convolution that come before its rows. With two spatial axes a window has one plane.
pub struct Planes {
    /// The result's batch, and its planes if it has any.
    images: Vec<Size>,
    window: Option<Window>,
    /// How many planes a window has.
    pub taps: usize,
    /// How many channels each has.
    pub channels: usize,
}

impl Planes {
    /// Those of `conv`, if it has one group, and 3×3 windows of stride 1 along its last two spatial axes.
    pub fn of(graph: &Graph, conv: Value) -> Option<Self> {
        let (node, unit) = (&graph[conv], Window { stride: 1, dilation: 1 });
        let Op::Conv(windows) = &node.op else { return None };
        let (window, taps, channels) =
            match (windows.strip_suffix(&[unit, unit])?, &graph[node.inputs[1]].ty.fixed_shape()?[..]) {
                ([], &[1, 3, 3, channels, _]) => (None, 1, channels),
                (&[window], &[1, taps @ (1..), 3, 3, channels, _]) => (Some(window), taps, channels),
                _ => return None,
            };
        Some(Self { images: node.ty.shape[..node.ty.rank() - 3].to_vec(), window, taps, channels })
    }

    /// The weights as `[3, 3, taps, channels, outputs]`.
    pub fn weights(&self, weights: &Tensor) -> Tensor {
        if self.taps == 1 {
            return weights.clone();
        }
        let order = [2, 3, 1, 4, 5];
        let strides = index::permute(&dense_strides(weights.shape()), &order);
        weights.strided(index::permute(weights.shape(), &order), 0, &strides)
    }

    /// The index of the result at a row, a column and a channel of an image.
    pub fn result_index(&self, image: &Size, at: [Size; 3]) -> Vec<Size> {
        [&index::unflatten(image, &self.images)[..], &at].concat()
    }

    /// The same of the input, in one plane of that image's window.
    pub fn input_index(&self, image: &Size, tap: &Size, at: [Size; 3]) -> Vec<Size> {
        let mut index = self.result_index(image, at);
        if let Some(window) = self.window {
            index[1] = &index[1] * window.stride + tap * window.dilation;
        }
        index
    }
}

/// The rows, columns and channels of a convolution's input or result.
pub fn image(graph: &Graph, value: Value) -> &[Size; 3] {
    graph[value].ty.shape.last_chunk().expect("an image has three axes")
}

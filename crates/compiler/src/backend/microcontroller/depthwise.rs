//! The tile in which each output channel reads its own input. Neighbouring positions share loads.

use precast_kernel::{Builder, TargetOp, Type, Value};
use precast_tensor::{DType, Size};

use super::layer::Layer;
use super::strip::{Patches, Strip};
use super::tile::{Core, Panel, Shape, Tile, accumulate, integer_bytes, weight_bytes};
use crate::codegen::Context;

/// Three positions' sums and three taps' weights leave Helium a register for a load and a product.
const PIXELS: usize = 3;

/// The most taps in a round of a loop, unless one row has more.
const UNROLL: usize = 9;

pub struct Depthwise<'a> {
    layer: &'a Layer,
    core: Core,
    shape: Shape,
    strip: Strip<'a>,
    weights: DType,
}

impl<'a> Depthwise<'a> {
    pub fn new(context: &Context<'a>, layer: &'a Layer) -> Self {
        let (core, pixels) = (Core::of(context, layer), PIXELS.min(layer.columns));
        let (channels, lanes, weights) = match core {
            Core::Scalar => (1, 1, layer.weight_type()),
            Core::Dsp => (2, 1, DType::I16),
            Core::Helium => (4, 4, DType::I8),
        };
        let strip = Strip::new(context, layer, core, pixels, channels);
        let shape = Shape { pixels, channels, lanes, spread: if strip.is_paired() { 2 } else { 1 } };
        Self { layer, core, shape, strip, weights }
    }

    /// The type in which all of the tile's channels are loaded, where each is of `dtype`.
    fn packed(&self, dtype: DType) -> Type {
        if self.core == Core::Dsp { Type::scalar(DType::I32) } else { Type::vector(dtype, self.shape.lanes) }
    }
}

impl Tile for Depthwise<'_> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn strip(&self) -> &Strip<'_> {
        &self.strip
    }

    fn pack(&self, channels: &[Option<usize>]) -> Vec<u8> {
        let layer = self.layer;
        let mut weights = Vec::new();
        for row_tap in 0..layer.row_taps() {
            for tap in 0..layer.along_row.taps {
                weights.extend(channels.iter().map(|&channel| layer.weight(channel, row_tap, tap, 0)));
            }
        }
        let biases = channels.iter().map(|&channel| layer.bias(channel, self.strip.excess));
        [integer_bytes(layer.sums, biases), weight_bytes(self.weights, &weights)].concat()
    }

    fn sums(
        &self,
        b: &mut Builder,
        (patches, _): (&Patches, &[Value]),
        pixels: usize,
        number: &Size,
        panel: &Panel,
    ) -> Vec<Vec<Value>> {
        let (Shape { channels, lanes, .. }, strip) = (self.shape, &self.strip);
        let (dtype, taps) = (self.layer.sums, self.layer.along_row.taps);
        let biases: Vec<_> =
            (0..channels / lanes).map(|n| panel.load(b, Type::vector(dtype, lanes), n, dtype)).collect();
        let panel = panel.at(channels * dtype.bytes());
        let rows =
            (self.layer.row_taps(), if self.core == Core::Scalar { 1 } else { (UNROLL / taps).max(1) });
        accumulate(b, vec![biases; pixels], rows, |b, row_tap, sums| {
            for cell in 0..(pixels - 1) * strip.advance + taps {
                let address = patches.at(0, row_tap * strip.pitch + number * channels + cell * strip.cell);
                let codes = b.load(self.packed(strip.dtype), patches.array, address);
                let codes = b.convert(codes, dtype);
                for (pixel, sums) in sums.iter_mut().enumerate() {
                    let Some(tap) = cell.checked_sub(pixel * strip.advance).filter(|&tap| tap < taps) else {
                        continue;
                    };
                    let weights = panel.load(b, self.packed(self.weights), row_tap * taps + tap, dtype);
                    for (sum, half) in sums.iter_mut().zip([TargetOp::MulAddLow, TargetOp::MulAddHigh]) {
                        *sum = match self.core {
                            Core::Dsp => b.target_op(half, &[*sum, codes, weights]),
                            _ => b.mul_add(codes, weights, *sum),
                        };
                    }
                }
            }
        })
    }
}

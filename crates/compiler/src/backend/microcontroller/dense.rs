//! Tiles in which every output channel reads the whole patch.

use precast_kernel::{Array, Builder, TargetOp, Type, Value};
use precast_tensor::{DType, Size};

use super::layer::Layer;
use super::strip::{Patches, Strip, widen};
use super::tile::{Core, Panel, Shape, Tile, accumulate, integer_bytes, weight_bytes};
use crate::codegen::Context;

const WORD: Type = Type::scalar(DType::I32);
const BYTES: Type = Type::vector(DType::I8, 16);

/// The most vectors of a patch that stay in registers: half of Helium's eight.
const MOST_HELD: usize = 4;

/// How the DSP tile gets two channels' pairs of weights.
#[derive(Clone, Copy, PartialEq)]
enum Pairs {
    /// A word of halves for each channel.
    Halves,
    /// One word of bytes, which is widened twice.
    Bytes,
    /// One word, each half of which is `first + 256 * second`. It is widened for the first channel
    /// and multiplied as it is for both, so the second's sum must fit in 24 bits.
    Stacked,
}

pub struct Dense<'a> {
    layer: &'a Layer,
    core: Core,
    shape: Shape,
    strip: Strip<'a>,
    weights: DType,
    pairs: Pairs,
}

impl<'a> Dense<'a> {
    pub fn new(context: &Context<'a>, layer: &'a Layer) -> Self {
        let core = Core::of(context, layer);
        // Each fills about the fourteen registers of a Cortex-M. Helium sums only into even ones.
        let (pixels, channels, lanes, granule) = match core {
            Core::Scalar if layer.sums == DType::I64 => (1, 2, 1, 1),
            Core::Scalar => (2, layer.outputs.min(4), 1, 1),
            Core::Dsp => (2, 2, 1, 4),
            Core::Helium => (1, 4, 4, 16),
        };
        let pixels = pixels.min(layer.columns);
        let (shape, strip) =
            (Shape { pixels, channels, lanes, spread: 1 }, Strip::new(context, layer, core, pixels, granule));
        let mut tile = Self { layer, core, shape, strip, weights: layer.weight_type(), pairs: Pairs::Halves };
        if core == Core::Dsp && tile.weights == DType::I8 {
            tile.pairs = if tile.can_stack() { Pairs::Stacked } else { Pairs::Bytes };
        }
        tile
    }

    fn can_stack(&self) -> bool {
        let mut seconds =
            (0..self.layer.biases.len()).filter(|channel| channel % self.layer.outputs % 2 == 1);
        seconds.all(|channel| {
            let leaves_room = |element| self.weight(Some(channel), element) > -128.0;
            self.layer.reach(channel) < f64::from(1 << 23) && (0..self.strip.depth).all(leaves_room)
        })
    }

    /// The weight that meets this element of a patch.
    fn weight(&self, channel: Option<usize>, element: usize) -> f64 {
        self.strip
            .element(element)
            .map_or(0.0, |(row_tap, tap, input)| self.layer.weight(channel, row_tap, tap, input))
    }

    /// The weights by runs of so many elements, and within those by channel.
    fn interleaved(&self, channels: &[Option<usize>], run: usize) -> Vec<f64> {
        let runs = (0..self.strip.depth)
            .step_by(run)
            .flat_map(|first| channels.iter().map(move |&channel| (channel, first)));
        runs.flat_map(|(channel, first)| {
            (first..first + run).map(move |element| self.weight(channel, element))
        })
        .collect()
    }

    fn scalar(&self, b: &mut Builder, patches: &Patches, pixels: usize, panel: &Panel) -> Vec<Vec<Value>> {
        let (dtype, channels) = (self.layer.sums, self.shape.channels);
        let biases: Vec<_> =
            (0..channels).map(|lane| panel.load(b, Type::scalar(dtype), lane, dtype)).collect();
        let weights = panel.at(channels * dtype.bytes());
        // Given several steps, gcc makes all of their loads first, and spills them.
        accumulate(b, vec![biases; pixels], (self.strip.depth, 1), |b, element, sums| {
            let load = |pixel| {
                let code = b.load(Type::scalar(patches.dtype), patches.array, patches.at(pixel, element));
                b.convert(code, dtype)
            };
            let codes: Vec<_> = (0..pixels).map(load).collect();
            for lane in 0..channels {
                let weight = weights.load(b, Type::scalar(self.weights), element * channels + lane, dtype);
                sums.iter_mut()
                    .zip(&codes)
                    .for_each(|(sums, &code)| sums[lane] = b.mul_add(code, weight, sums[lane]));
            }
        })
    }

    fn dsp(&self, b: &mut Builder, patches: &Patches, pixels: usize, panel: &Panel) -> Vec<Vec<Value>> {
        let (biases, weights) = ([0, 1].map(|lane| panel.load(b, WORD, lane, DType::I32)), panel.at(8));
        let mut sums =
            accumulate(b, vec![biases.to_vec(); pixels], (self.strip.depth / 4, 9), |b, step, sums| {
                let pairs = self.weight_pairs(b, &weights, step);
                for (pixel, sums) in sums.iter_mut().enumerate() {
                    let first = patches.at(pixel, step * 4);
                    let codes = match patches.dtype {
                        DType::I16 if patches.is_staged => load_pair(b, patches.array, first),
                        DType::I16 => [0, 2].map(|element| b.load(WORD, patches.array, &first + element)),
                        _ => {
                            let bytes = b.load(WORD, patches.array, first);
                            widen(b, bytes)
                        }
                    };
                    for (codes, pairs) in codes.into_iter().zip(pairs) {
                        sums.iter_mut().zip(pairs).for_each(|(sum, pair)| {
                            *sum = b.target_op(TargetOp::DotI16, &[*sum, codes, pair])
                        });
                    }
                }
            });
        for sums in sums.iter_mut().filter(|_| self.pairs == Pairs::Stacked) {
            let raised = b.sub(sums[1], sums[0]);
            sums[1] = b.shr(raised, 8);
        }
        sums
    }

    /// For each half of a step of four elements, each channel's pair of weights.
    fn weight_pairs(&self, b: &mut Builder, weights: &Panel, step: &Size) -> [[Value; 2]; 2] {
        if self.pairs == Pairs::Halves {
            return [0, 8].map(|half| load_pair(b, weights.array, weights.at(step * 16 + half).offset));
        }
        load_pair(b, weights.array, weights.at(step * 8).offset).map(|word| match self.pairs {
            Pairs::Stacked => [b.target_op(TargetOp::EvenBytes, &[word]), word],
            _ => widen(b, word),
        })
    }

    fn helium(
        &self,
        b: &mut Builder,
        (patches, held): (&Patches, &[Value]),
        panel: &Panel,
    ) -> Vec<Vec<Value>> {
        let (zero, steps) = (b.constant(WORD, 0), self.strip.depth / 16);
        let sums = accumulate(b, vec![vec![zero; 4]], (steps, 9), |b, step, sums| {
            let held = step.fixed().and_then(|step| held.get(step as usize)).copied();
            let codes = held.unwrap_or_else(|| b.load(BYTES, patches.array, patches.at(0, step * 16)));
            for (lane, sum) in sums[0].iter_mut().enumerate() {
                let weights = panel.load(b, BYTES, step * 4 + lane, DType::I8);
                *sum = b.target_op(TargetOp::DotAcross, &[*sum, codes, weights]);
            }
        });
        let sums = b.target_op(TargetOp::Join, &sums[0]);
        let biases = panel.load(b, b.ty(sums), steps * 4, DType::I32);
        vec![vec![b.add(sums, biases)]]
    }
}

impl Tile for Dense<'_> {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn strip(&self) -> &Strip<'_> {
        &self.strip
    }

    fn pack(&self, channels: &[Option<usize>]) -> Vec<u8> {
        let mut biases: Vec<_> =
            channels.iter().map(|&channel| self.layer.bias(channel, self.strip.excess)).collect();
        let weights = match (self.core, self.pairs) {
            (Core::Helium, _) => weight_bytes(self.weights, &self.interleaved(channels, 16)),
            (Core::Dsp, Pairs::Halves) => weight_bytes(self.weights, &self.interleaved(channels, 2)),
            (Core::Dsp, Pairs::Stacked) => {
                biases[1] = biases[0] + 256 * biases[1];
                let weights = self.interleaved(channels, 1);
                integer_bytes(DType::I16, weights.chunks(2).map(|pair| (pair[0] + 256.0 * pair[1]) as i64))
            }
            _ => weight_bytes(self.weights, &self.interleaved(channels, 1)),
        };
        let biases = integer_bytes(self.layer.sums, biases);
        if self.core == Core::Helium { [weights, biases] } else { [biases, weights] }.concat()
    }

    fn hold(&self, b: &mut Builder, patches: &Patches) -> Vec<Value> {
        let steps =
            Some(self.strip.depth / 16).filter(|&steps| self.core == Core::Helium && steps <= MOST_HELD);
        (0..steps.unwrap_or(0)).map(|step| b.load(BYTES, patches.array, patches.at(0, step * 16))).collect()
    }

    fn sums(
        &self,
        b: &mut Builder,
        input: (&Patches, &[Value]),
        pixels: usize,
        _: &Size,
        panel: &Panel,
    ) -> Vec<Vec<Value>> {
        match self.core {
            Core::Scalar => self.scalar(b, input.0, pixels, panel),
            Core::Dsp => self.dsp(b, input.0, pixels, panel),
            Core::Helium => self.helium(b, input, panel),
        }
    }
}

/// Two words that are aligned, in one instruction.
fn load_pair(b: &mut Builder, array: Array, offset: Size) -> [Value; 2] {
    let pair = b.load(Type::vector(DType::I32, 2), array, offset);
    [0, 1].map(|word| b.extract(pair, word))
}

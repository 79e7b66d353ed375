//! Turns a layer's sums into codes, in the few instructions that knowing every multiplier allows.

use precast_graph::{self as graph, Binary, Graph, Map, Op, Rounding};
use precast_kernel::{Builder, TargetOp, Type, Value};
use precast_tensor::DType;

use super::layer::{Known, Layer};
use super::tile::{Panel, integer_bytes};
use crate::pattern::Nodes;

/// A sum no greater than this has room for a rounding and a zero point.
const GREATEST_SUM: f64 = (i32::MAX - (1 << 18)) as f64;

/// A requantisation that rounds twice, a zero point, and the limits of an activation.
#[derive(Clone)]
pub struct Rescale {
    /// Each channel's multiplier, from 2^30 up, and its shift, from -31 to -1.
    scales: Vec<(i64, i64)>,
    zero: i64,
    low: Option<i64>,
    high: Option<i64>,
}

/// A multiplier and a shift, in registers.
pub type Scale = [Value; 2];

impl Rescale {
    /// The one that `chain` begins with, and how many nodes it stands for.
    pub fn of(graph: &Graph, chain: &[graph::Value], layer: &Layer) -> Option<(Self, usize)> {
        let [_, multipliers, shifts] =
            graph.map_operands(*chain.first()?, Map::Requantise(Rounding::Twice))?;
        let [multipliers, shifts] = [multipliers, shifts].map(|each| Known::of(graph, each)?.by_channel());
        let scale = |(channel, scale)| match scale {
            _ if layer.reach(channel) > GREATEST_SUM => None,
            // The least scale that there is gives 0 too.
            (0, _) => Some((1 << 30, -31)),
            (0x4000_0000.., -31..=-1) => Some(scale),
            _ => None,
        };
        let scales = multipliers?.into_iter().zip(shifts?).enumerate().map(scale).collect::<Option<_>>()?;

        let mut length = 1;
        let [zero, low, high] = [Binary::Add, Binary::Max, Binary::Min].map(|op| {
            let node = &graph[*chain.get(length)?];
            let number = graph.uniform(*node.inputs.get(1)?).filter(|number| number.abs() <= 65535.0)?;
            (node.op == Op::Map(Map::Binary(op))).then(|| length += 1)?;
            Some(number as i64)
        });
        Some((Self { scales, zero: zero.unwrap_or(0), low, high }, length))
    }

    fn is_uniform(&self) -> bool {
        self.scales.iter().all(|&scale| scale == self.scales[0])
    }

    /// A shift as a tile of so many `lanes` takes it. A scalar's rounding bit is shifted out apart.
    fn encode(shift: i64, lanes: usize) -> i64 {
        if lanes > 1 { shift } else { -shift - 1 }
    }

    /// The multipliers of these channels, then their shifts.
    pub fn pack(&self, channels: &[Option<usize>], lanes: usize) -> Vec<u8> {
        if self.is_uniform() {
            return Vec::new();
        }
        let scales = || channels.iter().map(|channel| self.scales[channel.unwrap_or(0)]);
        let shifts = integer_bytes(DType::I8, scales().map(|(_, shift)| Self::encode(shift, lanes)));
        [integer_bytes(DType::I32, scales().map(|(multiplier, _)| multiplier)), shifts].concat()
    }

    /// The scale from one `lane` on, of those that were packed for so many `channels`.
    pub fn load(&self, b: &mut Builder, packed: &Panel, ty: Type, (lane, channels): (usize, usize)) -> Scale {
        if self.is_uniform() {
            let (multiplier, shift) = self.scales[0];
            return [multiplier, Self::encode(shift, ty.lanes)].map(|number| b.operand(number, ty));
        }
        let multiplier = packed.load(b, ty, lane / ty.lanes, DType::I32);
        [multiplier, packed.at(4 * channels).load(b, ty.of(DType::I8), lane / ty.lanes, DType::I32)]
    }

    /// The code for `sum`, as an `i32`.
    pub fn apply(&self, b: &mut Builder, sum: Value, [multiplier, shift]: Scale) -> Value {
        let mut steps = b.target_op(TargetOp::MulQ31, &[sum, multiplier]);
        // Ties go away from zero, which matters only where a negative number of steps is kept.
        if self.low.is_none_or(|low| low < self.zero) {
            let sign = b.shr(steps, 31);
            steps = b.add(steps, sign);
        }
        let mut code = if b.ty(sum).lanes > 1 {
            let rounded = b.target_op(TargetOp::RoundingShift, &[steps, shift]);
            b.add(rounded, self.zero)
        } else {
            let halves = b.shr(steps, shift);
            let raised = b.add(halves, 2 * self.zero + 1);
            b.shr(raised, 1)
        };
        if (self.low, self.high) == (Some(-128), Some(127)) {
            return b.target_op(TargetOp::SaturateI8, &[code]);
        }
        code = self.low.map_or(code, |low| b.max(code, low));
        self.high.map_or(code, |high| b.min(code, high))
    }
}

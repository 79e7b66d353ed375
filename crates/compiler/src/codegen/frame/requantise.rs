//! Fixed-point products in kernel IR. What is known of their multipliers and shifts decides how
//! many of the steps they need.

use std::ops::RangeInclusive;

use precast_graph::{self as graph, Binary, Graph, Map, Rounding};
use precast_kernel::Binary::{Shl, Shr};
use precast_kernel::{Builder, TargetOp, Value};
use precast_tensor::{DType, Size};

use crate::codegen::{Frame, Lanes};
use crate::machine::Machine;
use crate::pattern::Nodes;

/// One node of `Map::Requantise`, for one machine.
pub struct Requantise<'a> {
    rounding: Rounding,
    machine: &'a Machine,
    multipliers: RangeInclusive<i32>,
    shifts: RangeInclusive<i32>,
}

/// The least and the greatest that an element of `value` may be.
fn bounds(graph: &Graph, value: graph::Value) -> RangeInclusive<i32> {
    let elements = graph.tensor(graph.viewed(value)).and_then(|tensor| tensor.values::<i32>());
    let known = elements.and_then(|all| Some(*all.iter().min()?..=*all.iter().max()?));
    known.unwrap_or(i32::MIN..=i32::MAX)
}

impl<'a> Requantise<'a> {
    pub fn new(graph: &Graph, node: &graph::Node, rounding: Rounding, machine: &'a Machine) -> Self {
        let [multipliers, shifts] = [1, 2].map(|n| bounds(graph, node.inputs[n]));
        Self { rounding, machine, multipliers, shifts }
    }

    /// The result for these elements of the node's operands.
    pub fn apply(&self, b: &mut Builder, [x, multiplier, shift]: [Value; 3]) -> Value {
        let (&least, &most) = (self.shifts.start(), self.shifts.end());
        let shift = if least < -31 { b.max(shift, -31) } else { shift };
        let shift = if most > 30 { b.min(shift, 30) } else { shift };
        if self.rounding == Rounding::Once {
            return rounded_once(b, x, multiplier, shift);
        }
        let left = b.max(shift, 0);
        let x = if most > 0 { b.binary(Shl, x, left) } else { x };
        let high = self.high_half(b, x, multiplier);
        if least >= 0 {
            high
        } else if most < 0 && *self.multipliers.start() >= 0 {
            self.shift_down(b, high, shift)
        } else {
            let right = b.sub(left, shift);
            shift_magnitude_down(b, high, right)
        }
    }

    /// `x * multiplier / 2^31`, with ties upwards.
    fn high_half(&self, b: &mut Builder, x: Value, multiplier: Value) -> Value {
        let (&least, &most) = (self.multipliers.start(), self.multipliers.end());
        if self.machine.has(TargetOp::MulQ31) && least >= 1 << 30 {
            return b.target_op(TargetOp::MulQ31, &[x, multiplier]);
        }
        if least == 1 << 30 && most == least {
            let lower_half = b.shr(x, 1);
            return b.sub(x, lower_half);
        }
        if self.machine.has(TargetOp::MulHigh) {
            let high = b.target_op(TargetOp::MulHigh, &[x, multiplier]);
            if least > i32::MIN {
                return high;
            }
            let greater = b.max(x, multiplier);
            let wraps = b.equal(greater, i32::MIN);
            return b.select(wraps, i32::MIN, high);
        }
        let [x, multiplier] = [x, multiplier].map(|value| b.convert(value, DType::I64));
        let product = b.mul(x, multiplier);
        let raised = b.add(product, 1 << 30);
        let high = b.shr(raised, 31);
        b.convert(high, DType::I32)
    }

    /// `x * 2^shift` with ties away from zero, for a negative shift and an `x` that is at neither
    /// end of its range.
    fn shift_down(&self, b: &mut Builder, x: Value, shift: Value) -> Value {
        let sign = b.shr(x, 31);
        let lowered = b.add(x, sign);
        if self.machine.has(TargetOp::RoundingShift) {
            return b.target_op(TargetOp::RoundingShift, &[lowered, shift]);
        }
        let all_but_one = b.sub(-1, shift);
        let halves = b.binary(Shr, lowered, all_but_one);
        let raised = b.add(halves, 1);
        b.shr(raised, 1)
    }
}

impl Frame<'_> {
    /// What `wide` equals, if it widens codes that this kernel has just held to their range and narrowed.
    pub(super) fn held_before_narrowing(&self, wide: graph::Value) -> Option<graph::Value> {
        let graph = self.context.graph;
        let [codes] = graph.map_operands(wide, Map::Cast)?;
        let [held] = graph.map_operands(codes, Map::Cast).filter(|_| self.stored(codes).is_none())?;
        let (raised, most) = graph.with_uniform(held, Binary::Min)?;
        let (_, least) = graph.with_uniform(raised, Binary::Max)?;
        let (lowest, highest) = graph[codes].ty.dtype.integer_range()?;
        let fits = [least, most].iter().all(|limit| (lowest as f64..=highest as f64).contains(limit));
        (fits && [held, wide].map(|value| graph[value].ty.dtype) == [DType::I32; 2]).then_some(held)
    }

    /// `max(steps + zero, least)` at `index`, if `value` is that, with requantised steps and a `least`
    /// that hides the negative ones. Both roundings may then go upwards, which makes them one addition.
    pub(super) fn rectified(
        &mut self,
        b: &mut Builder,
        value: graph::Value,
        index: &[Size],
        lanes: Option<&Lanes>,
    ) -> Option<Value> {
        let (graph, machine) = (self.context.graph, self.context.machine);
        let (codes, least) =
            graph.with_uniform(value, Binary::Max).filter(|_| machine.has(TargetOp::MulUpper))?;
        let (steps, zero) = graph.with_uniform(codes, Binary::Add).unwrap_or((codes, 0.0));
        let operands: [_; 3] = graph.map_operands(steps, Map::Requantise(Rounding::Twice))?;
        let Requantise { multipliers, shifts, .. } =
            Requantise::new(graph, &graph[steps], Rounding::Twice, machine);
        // The half that rounds and the zero point must fit beside the product.
        let fits =
            *multipliers.start() >= 0 && *shifts.start() >= -22 && *shifts.end() <= -2 && zero.abs() < 256.0;
        let is_fused = [codes, steps].iter().all(|&part| self.stored(part).is_none());
        (fits && is_fused && least >= zero).then_some(())?;

        self.computed.extend([codes, steps]);
        let [x, multiplier, shift] = operands.map(|operand| self.element(b, operand, index, lanes));
        let (bits, below) = (b.sub(-1, shift), b.sub(-2, shift));
        let (upper, offset) =
            (b.target_op(TargetOp::MulUpper, &[x, multiplier]), b.binary(Shl, 2 * zero as i32 + 1, below));
        let raised = b.add(upper, offset);
        let codes = b.binary(Shr, raised, bits);
        Some(b.max(codes, least as i32))
    }
}

fn rounded_once(b: &mut Builder, x: Value, multiplier: Value, shift: Value) -> Value {
    let bits = b.sub(31, shift);
    let [x, multiplier, bits] = [x, multiplier, bits].map(|value| b.convert(value, DType::I64));
    let (product, unit) = (b.mul(x, multiplier), b.binary(Shl, 1, bits));
    let half = b.binary(Shr, unit, 1);
    let raised = b.add(product, half);
    let rounded = b.binary(Shr, raised, bits);
    b.convert(rounded, DType::I32)
}

/// `x / 2^bits` with ties away from zero. The magnitude is unsigned, so adding a half cannot overflow.
fn shift_magnitude_down(b: &mut Builder, x: Value, bits: Value) -> Value {
    let sign = b.shr(x, 31);
    let [x, sign, bits] = [x, sign, bits].map(|value| b.bitcast(value, DType::U32));
    let signed = |b: &mut Builder, value: Value| {
        let flipped = b.xor(value, sign);
        b.sub(flipped, sign)
    };
    let (magnitude, unit) = (signed(b, x), b.binary(Shl, 1, bits));
    let half = b.binary(Shr, unit, 1);
    let raised = b.add(magnitude, half);
    let rounded = b.binary(Shr, raised, bits);
    let result = signed(b, rounded);
    b.bitcast(result, DType::I32)
}

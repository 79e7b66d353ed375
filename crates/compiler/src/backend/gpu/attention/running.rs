//! The online softmax of one query, in one work-item's registers.

use precast_kernel::{Builder, TargetOp, Type, Value, Variable};
use precast_tensor::DType;

use crate::codegen::summation::Blocks;
use crate::schedule::attention::LEAST_PEAK;

/// What some keys have come to: their greatest logit, the total of their weights, and their values by those weights.
pub type Partial = (Value, Value, Vec<Value>);

/// The same, as further keys are added.
pub struct Running {
    peak: Variable,
    total: Variable,
    pub sums: Vec<Variable>,
    /// A weight is two to the power `factor * (logit - peak)`.
    factor: f64,
}

/// The greater of two logits, or the second if the first is NaN.
pub fn greater(b: &mut Builder, logit: Value, peak: Value) -> Value {
    b.target_op(TargetOp::MaxNumber, &[logit, peak])
}

impl Running {
    /// No keys yet, and so many `parts` of a value, each of type `ty`.
    pub fn new(b: &mut Builder, parts: usize, ty: Type, factor: f64) -> Self {
        let mut variable = |first: f64, ty: Type| {
            let first = b.operand(first, ty);
            b.variable(first)
        };
        let [peak, total] = [LEAST_PEAK, 0.0].map(|first| variable(first, Type::scalar(DType::F32)));
        Self { peak, total, sums: (0..parts).map(|_| variable(0.0, ty)).collect(), factor }
    }

    /// All that grows with the keys.
    pub fn summed(&self) -> impl Iterator<Item = Variable> {
        self.sums.iter().copied().chain([self.total])
    }

    pub fn read(&self, b: &mut Builder) -> Partial {
        (b.read(self.peak), b.read(self.total), self.sums.iter().map(|&sum| b.read(sum)).collect())
    }

    /// The greatest of `logits` and of all before them.
    pub fn greatest(&self, b: &mut Builder, logits: &[Value]) -> Value {
        logits.iter().fold(b.read(self.peak), |peak, &logit| greater(b, logit, peak))
    }

    fn weight(&self, b: &mut Builder, logit: Value, peak: Value) -> Value {
        let below = b.sub(logit, peak);
        let exponent = b.mul(below, self.factor);
        b.target_op(TargetOp::Exp2, &[exponent])
    }

    /// Shrinks all that was summed under the old peak to the new one.
    pub fn raise(&self, b: &mut Builder, blocks: &Blocks, peak: Value) {
        let old = b.read(self.peak);
        let factor = self.weight(b, old, peak);
        b.assign(self.peak, peak);
        self.summed().for_each(|sum| blocks.scale(b, sum, factor));
    }

    /// The weights of `logits`, of which none is above `peak`. They are added to the total.
    pub fn weigh(&self, b: &mut Builder, blocks: &Blocks, peak: Value, logits: &[Value]) -> Vec<Value> {
        self.raise(b, blocks, peak);
        let weights: Vec<Value> = logits.iter().map(|&logit| self.weight(b, logit, peak)).collect();
        b.update(self.total, |b, total| weights.iter().fold(total, |total, &weight| b.add(total, weight)));
        weights
    }

    /// Adds what other keys have come to. A lone key has its logit for a peak, and a total of 1.
    pub fn merge(&self, b: &mut Builder, blocks: &Blocks, partials: &[Partial]) {
        let peak = self.greatest(b, &partials.iter().map(|partial| partial.0).collect::<Vec<_>>());
        self.raise(b, blocks, peak);
        for (own, total, sums) in partials {
            let weight = self.weight(b, *own, peak);
            for (sum, &term) in self.summed().zip(sums.iter().chain([total])) {
                b.update(sum, |b, so_far| b.mul_add(weight, term, so_far));
            }
        }
    }
}

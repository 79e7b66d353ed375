//! Finds which kernel's result, if any, is a value of the graph as imported.
//!
//! The passes keep no record of that, and they reorder axes and change the sign of bytes. So a
//! result is recognised by its elements.

use std::collections::HashMap;

use precast_graph::{Value, tensor_of, to_f64};
use precast_tensor::{DType, Tensor, dense_strides};

use crate::compare::Limits;

/// How far off a result may be, as a share of the value's deviation, however wide the allowances are.
const FURTHEST: f64 = 0.1;

/// The orders of more axes than this are not tried.
const MOST_AXES: usize = 5;

/// How many elements are looked at before a whole tensor is reordered.
const PROBES: usize = 16;

struct Candidate<'a> {
    value: Value,
    tensor: &'a Tensor,
    deviation: f64,
    is_matched: bool,
}

/// The kernels' results.
pub struct Matcher<'a> {
    /// By their number of elements.
    candidates: HashMap<usize, Vec<Candidate<'a>>>,
    tolerance: f64,
}

/// The norm of the finite elements about their mean, which no reordering or change of sign alters.
/// A little of the mean is kept, for a tensor whose elements are all alike.
fn deviation(values: &[f64]) -> f64 {
    let finite = || values.iter().filter(|x| x.is_finite());
    let mean = finite().sum::<f64>() / finite().count().max(1) as f64;
    finite().map(|x| (x - mean).powi(2) + (0.01 * mean).powi(2)).sum::<f64>().sqrt()
}

/// Every order of some axes.
fn orders(axes: &[usize]) -> Vec<Vec<usize>> {
    if !(2..=MOST_AXES).contains(&axes.len()) {
        return vec![axes.to_vec()];
    }
    let starting_with = |&first: &usize| {
        let others: Vec<_> = axes.iter().copied().filter(|&axis| axis != first).collect();
        orders(&others).into_iter().map(move |rest| [vec![first], rest].concat())
    };
    axes.iter().flat_map(starting_with).collect()
}

impl Candidate<'_> {
    /// What to add to its elements to read them as `dtype`.
    fn offset_as(&self, dtype: DType) -> Option<f64> {
        match (self.tensor.dtype(), dtype) {
            (DType::U8, DType::I8) => Some(-128.0),
            (DType::I8, DType::U8) => Some(128.0),
            (own, _) => (own == dtype).then_some(0.0),
        }
    }

    /// It with the type and shape of `like`, in each order of its axes that is within the limits.
    fn readings(&self, like: &Tensor, offset: f64, limits: &Limits) -> Vec<Tensor> {
        let (shape, strides) = (self.tensor.shape(), dense_strides(self.tensor.shape()));
        let passes_probes = |order: &Vec<usize>| {
            (0..PROBES).map(|probe| (probe * 0x9e37_79b1) % like.len()).all(|position| {
                let place = |(rest, at): (usize, isize), &axis: &usize| {
                    (rest / shape[axis], at + (rest % shape[axis]) as isize * strides[axis])
                };
                let element =
                    self.tensor.strided(Vec::new(), order.iter().rfold((position, 0), place).1, &[]);
                limits.hold(position, to_f64(&element)[0] + offset)
            })
        };
        let read = |order: Vec<usize>| {
            let (shape, strides): (Vec<_>, Vec<_>) =
                order.iter().map(|&axis| (shape[axis], strides[axis])).unzip();
            let mut tensor = self.tensor.strided(shape, 0, &strides).reshaped(like.shape().into()).ok()?;
            if offset != 0.0 {
                let codes: Vec<_> = to_f64(&tensor).iter().map(|code| code + offset).collect();
                tensor = tensor_of(like.dtype(), like.shape(), &codes);
            }
            limits.wrong_elements(&tensor).is_none().then_some(tensor)
        };
        let axes: Vec<_> = (0..shape.len()).filter(|&axis| shape[axis] > 1).collect();
        orders(&axes).into_iter().filter(passes_probes).filter_map(read).collect()
    }
}

impl<'a> Matcher<'a> {
    pub fn new(results: &[(Value, &'a Tensor)], tolerance: f64) -> Self {
        let mut candidates = HashMap::<_, Vec<_>>::new();
        for &(value, tensor) in results.iter().filter(|(_, tensor)| !tensor.is_empty()) {
            let candidate =
                Candidate { value, tensor, deviation: deviation(&to_f64(tensor)), is_matched: false };
            candidates.entry(tensor.len()).or_default().push(candidate);
        }
        Self { candidates, tolerance }
    }

    /// The nearest result that rounding could have made of `computed`, laid out as that is.
    pub fn find(&mut self, computed: &Tensor, allowance: Option<&[f64]>) -> Option<Tensor> {
        let (candidates, values) = (self.candidates.get_mut(&computed.len())?, to_f64(computed));
        let (own, mut limits) = (deviation(&values), None);
        let (mut nearest, mut least) = (None, FURTHEST * own);
        let mut equally_near = Vec::new();
        for (number, candidate) in candidates.iter().enumerate() {
            let Some(offset) = candidate.offset_as(computed.dtype()) else { continue };
            // The share of the mean in a deviation differs with the sign of bytes.
            if offset == 0.0 && (candidate.deviation - own).abs() > FURTHEST * own {
                continue;
            }
            let limits = limits.get_or_insert_with(|| {
                Limits::new(computed, self.tolerance, allowance).without_the_step_of_codes()
            });
            for reading in candidate.readings(computed, offset, limits) {
                let gaps = to_f64(&reading)
                    .into_iter()
                    .zip(&values)
                    .map(|(a, b)| a - b)
                    .filter(|gap| gap.is_finite());
                let distance = gaps.map(|gap| gap * gap).sum::<f64>().sqrt();
                if distance < least {
                    equally_near.clear();
                }
                if distance <= least {
                    (nearest, least) = (Some(reading), distance);
                    equally_near.push(number);
                }
            }
        }
        equally_near.into_iter().for_each(|number| candidates[number].is_matched = true);
        nearest
    }

    /// The results that no value has been found to be.
    pub fn unmatched(&self) -> impl Iterator<Item = Value> {
        self.candidates
            .values()
            .flatten()
            .filter(|candidate| !candidate.is_matched)
            .map(|candidate| candidate.value)
    }
}

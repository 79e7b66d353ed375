//! Each kernel against the interpreter, on the graph as the passes left it.

use std::collections::HashMap;

use precast_graph::{Error, Graph, Op, Value};
use precast_tensor::Tensor;

use super::Comparison;
use super::allowance::{Against, Rounding};
use super::reference::Reference;
use crate::Difference;
use crate::compare::Limits;

/// A result that is too far off as a whole is still right if every element is within its allowance
/// for this share of the tolerance. Then sums have cancelled, or a near tie went the other way.
const SHARE_THAT_EXCUSES: f64 = 0.25;

/// Is shown the number of a verdict, the tensor that was found, the expected one and its allowance.
type Compare<'a> = dyn FnMut(usize, &Tensor, &Tensor, Option<&[f64]>) + 'a;

/// The verdicts on the kernels' `results` and then on the model's `outputs`, as far as the interpreter got.
/// It goes on from each kernel's result, so one's error is not counted against the next.
pub fn judge(
    reference: Reference,
    results: &[(Value, &Tensor)],
    outputs: &[(String, Tensor)],
    tolerance: f64,
) -> (Vec<Option<Comparison>>, Result<(), Error>) {
    let positions: HashMap<_, _> = results
        .iter()
        .enumerate()
        .map(|(n, &(value, _))| (value, n))
        .filter(|&(value, _)| !is_partly_written(&reference.model.graph, value))
        .collect();
    let replay = |rounding, compare: &mut Compare| {
        reference.run(rounding, &mut |value, computed, allowance| {
            let result = positions.get(&value).map(|&n| {
                compare(n, results[n].1, computed, allowance);
                results[n].1
            });
            let result = result.filter(|result| result.shape() == computed.shape());
            for n in reference.outputs_of(value, outputs.len()) {
                compare(results.len() + n, &outputs[n].1, result.unwrap_or(computed), allowance);
            }
            result.cloned()
        })
    };

    let mut verdicts = vec![None; results.len() + outputs.len()];
    let mut is_near = vec![true; verdicts.len()];
    let outcome = replay(None, &mut |n, found, expected, _| {
        let verdict = Comparison::new(found, expected, tolerance, &Limits::new(expected, tolerance, None));
        is_near[n] = verdict.difference.is_within(tolerance, found.dtype());
        verdicts[n] = Some(verdict);
    });
    for (near, tolerance) in [(true, tolerance), (false, SHARE_THAT_EXCUSES * tolerance)] {
        let is_doubted = |n: usize, verdict: &Comparison| {
            is_near[n] == near && !verdict.agrees && !matches!(verdict.difference, Difference::Type(_))
        };
        if !verdicts
            .iter()
            .enumerate()
            .any(|(n, verdict)| verdict.as_ref().is_some_and(|it| is_doubted(n, it)))
        {
            continue;
        }
        let rounding = Some(Rounding { tolerance, against: Against::Kernels });
        let mut judge_again = |n: usize, found: &Tensor, expected: &Tensor, allowance: Option<&[f64]>| {
            let Some(verdict) = verdicts[n].as_mut().filter(|verdict| is_doubted(n, verdict)) else { return };
            // An allowance with no bound says only that it is not known.
            let allowance = allowance.filter(|all| near || all.iter().all(|distance| distance.is_finite()));
            verdict.wrong = Limits::new(expected, tolerance, allowance).wrong_elements(found);
            verdict.agrees = verdict.wrong.is_none();
        };
        // It fails where it did before.
        replay(rounding, &mut judge_again).ok();
    }
    (verdicts, outcome)
}

/// Whether a value is the stack of a loop that may end early. Only the part that is then cut from it can be compared.
fn is_partly_written(graph: &Graph, value: Value) -> bool {
    let Op::Result(number) = graph[value].op else { return false };
    matches!(&graph[graph[value].inputs[0]].op, Op::Loop(repeat) if repeat.conditional && number >= repeat.carried)
}

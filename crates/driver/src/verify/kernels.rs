//! Each kernel against the reference interpreter.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use precast_device::Device;
use precast_graph::{Map, Model, Op, Unary, Value, interpret_observed, tensor_of, to_f64};
use precast_tensor::Tensor;

use super::{Comparison, run};
use crate::build::{assemble, find_toolchain, lower_within_limits, package, to_bytes};
use crate::isolate::isolated;
use crate::tune::Winners;
use crate::{Error, Options, Source, compile_cached};

/// A kernel's result against the interpreter's on the same operands.
#[derive(Clone, Debug)]
pub struct KernelComparison {
    /// The kernel's name and its difference.
    pub comparison: Comparison,
    /// The source nodes that it computes.
    pub nodes: Vec<String>,
}

/// Compares every kernel with the interpreter, in the order in which they run. The interpreter goes
/// on from each kernel's own result, so one's error is not counted against the next.
///
/// Keeping every result changes the memory plan, so the ordinary build is run too: the last
/// comparisons are of its outputs.
pub fn verify_kernels(
    source: &Source,
    options: &Options,
    device: &Arc<dyn Device>,
    inputs: &[Tensor],
    tolerance: f64,
) -> Result<Vec<KernelComparison>, Error> {
    let ordinary = run(compile_cached(source, options)?, device, inputs)?;
    let options = &Options { emit: None, ..options.clone() };
    isolated(|| {
        let imported = source.import(options, &[])?;
        let Ok([target]) = <[_; 1]>::try_from(options.distinct_targets()) else {
            return Err(Error::Input("one target can be verified at a time".into()));
        };
        let mut compiled =
            lower_within_limits(&imported, &target, options, Winners::of(&target, options).load(), true)?;
        let (model, observed) = (std::mem::take(&mut compiled.model), std::mem::take(&mut compiled.observed));
        let variant = assemble(find_toolchain(options)?.as_ref(), compiled, target, options)?;
        let results = run(to_bytes(&package(&imported, vec![variant]))?, device, inputs)?;
        let results = observed
            .iter()
            .zip(&results[ordinary.len()..])
            .map(|(kernel, (_, result))| (kernel.value, result));
        let replay = Replay { model: &model, inputs, results: results.collect(), tolerance, options };

        let (mut verdicts, outputs) = replay.judge();
        let is_sound = verdicts.values().all(|verdict| verdict.agrees);
        let outputs = match outputs {
            Err(error) if is_sound => {
                return Err(Error::Internal(format!("the kernels ran, but the interpreter failed: {error}")));
            }
            // A wrong result can be a bad index for what follows, and is the better report.
            outputs => outputs.unwrap_or_default(),
        };
        let kernels = observed.into_iter().filter_map(|kernel| {
            let comparison = Comparison { name: kernel.kernel, ..verdicts.remove(&kernel.value)? };
            Some(KernelComparison { comparison, nodes: kernel.nodes })
        });
        let outputs = ordinary.iter().zip(&outputs).map(|((name, found), reference)| KernelComparison {
            comparison: Comparison::new(&format!("output {name:?}"), found, reference, tolerance),
            nodes: Vec::new(),
        });
        Ok(kernels.chain(outputs).collect())
    })
}

/// The interpreter, going on from each kernel's result and not from its own.
struct Replay<'a> {
    model: &'a Model,
    inputs: &'a [Tensor],
    results: HashMap<Value, &'a Tensor>,
    tolerance: f64,
    options: &'a Options,
}

type Outputs = Result<Vec<Tensor>, precast_graph::Error>;

impl Replay<'_> {
    /// The verdict on each result, and the model's outputs.
    ///
    /// A kernel may round to a whole number on the way, as quantising does, and then go on. A value
    /// that lay within the tolerance of a tie can rightly go either way, and what follows magnifies
    /// that. So a result that seems wrong gets two more references, with all that is rounded moved
    /// down and up by the tolerance, and is judged by how far it lies outside the three.
    fn judge(&self) -> (HashMap<Value, Comparison>, Outputs) {
        let compare = |value: Value, reference: &Tensor| {
            Comparison::new("", self.results[&value], reference, self.tolerance)
        };
        let (mut verdicts, mut doubted) = (HashMap::new(), HashMap::new());
        let outputs = self.interpret(&HashSet::new(), 0.0, &mut |value, reference| {
            let verdict = compare(value, &reference);
            if !verdict.agrees && reference.shape() == self.results[&value].shape() {
                doubted.insert(value, vec![reference]);
            }
            verdicts.insert(value, verdict);
        });
        let rounded = self.rounded_values();
        if doubted.is_empty() || rounded.is_empty() {
            return (verdicts, outputs);
        }
        for nudge in [-self.tolerance, self.tolerance] {
            let mut keep = |value, reference| {
                doubted.get_mut(&value).map_or((), |references| references.push(reference))
            };
            self.interpret(&rounded, nudge, &mut keep).ok();
        }
        for (value, references) in doubted {
            verdicts.insert(value, compare(value, &nearest_between(self.results[&value], &references)));
        }
        (verdicts, outputs)
    }

    /// Shows `observer` the reference for each result. The values in `nudged` are moved by `nudge`
    /// times their root mean square.
    fn interpret(
        &self,
        nudged: &HashSet<Value>,
        nudge: f64,
        observer: &mut dyn FnMut(Value, Tensor),
    ) -> Outputs {
        let mut done = 0;
        interpret_observed(self.model, self.inputs, &mut |value, reference| match self.results.get(&value) {
            Some(&result) => {
                done += 1;
                self.options.progress.report("interpreting", done, self.results.len());
                observer(value, reference.clone());
                if result.shape() == reference.shape() { result.clone() } else { reference }
            }
            None if nudged.contains(&value) => {
                let values = to_f64(&reference);
                let squares: f64 = values.iter().filter(|x| x.is_finite()).map(|x| x * x).sum();
                let shift = nudge * (squares / values.len() as f64).sqrt();
                tensor_of(
                    reference.dtype(),
                    reference.shape(),
                    &values.iter().map(|x| x + shift).collect::<Vec<_>>(),
                )
            }
            None => reference,
        })
    }

    /// The floats that are computed inside a kernel and then rounded to whole numbers.
    fn rounded_values(&self) -> HashSet<Value> {
        let graph = &self.model.graph;
        let rounding = graph.nodes.iter().filter(|node| match node.op {
            Op::Map(Map::Quantise | Map::Unary(Unary::Round | Unary::Floor | Unary::Ceil)) => true,
            Op::Map(Map::Cast) => node.ty.dtype.is_integer(),
            _ => false,
        });
        let is_inner =
            |value: &Value| !matches!(graph[*value].op, Op::Input(_)) && !self.results.contains_key(value);
        rounding
            .map(|node| node.inputs[0])
            .filter(|&value| graph[value].ty.dtype.is_float())
            .filter(is_inner)
            .collect()
    }
}

/// The tensor nearest to `found` whose every element lies in the range that `references` span.
fn nearest_between(found: &Tensor, references: &[Tensor]) -> Tensor {
    let references: Vec<_> = references.iter().map(to_f64).collect();
    let nearest = |(n, element): (usize, f64)| {
        let candidates = references.iter().map(|reference| reference[n]);
        let (least, greatest) =
            (candidates.clone().fold(f64::NAN, f64::min), candidates.fold(f64::NAN, f64::max));
        if least <= greatest && !element.is_nan() { element.clamp(least, greatest) } else { references[0][n] }
    };
    tensor_of(
        found.dtype(),
        found.shape(),
        &to_f64(found).into_iter().enumerate().map(nearest).collect::<Vec<_>>(),
    )
}

#[cfg(test)]
mod tests {
    use precast_graph::{Graph, Node, Type};

    use super::*;

    /// Whether a kernel that gave `result` for `round(x + x)` is judged right.
    fn is_accepted(x: [f32; 2], result: [f32; 2]) -> bool {
        let [x, result] = [x, result].map(|values| Tensor::vector(values.to_vec()));
        let node = |op, inputs: &[u32]| Node {
            op,
            inputs: inputs.iter().map(|&n| Value(n)).collect(),
            ty: Type::from(&x),
            origin: "".into(),
        };
        let nodes = vec![
            node(Op::Input(0), &[]),
            node(Op::Map(Map::Binary(precast_graph::Binary::Add)), &[0, 0]),
            node(Op::Map(Map::Unary(Unary::Round)), &[1]),
        ];
        let graph = Graph { nodes, inputs: vec![Value(0)], outputs: vec![Value(2)] };
        let model = &Model { graph, input_names: vec!["x".into()], ..Model::default() };
        let results = HashMap::from([(Value(2), &result)]);
        let replay = Replay { model, inputs: &[x], results, tolerance: 1e-4, options: &Options::default() };
        replay.judge().0[&Value(2)].agrees
    }

    #[test]
    fn only_a_near_tie_may_round_either_way() {
        assert!(is_accepted([1.25001, 0.6], [3.0, 1.0]));
        assert!(is_accepted([1.25001, 0.6], [2.0, 1.0]));
        assert!(!is_accepted([1.25001, 0.6], [4.0, 1.0]));
        assert!(!is_accepted([1.25001, 0.6], [3.0, 2.0]));
        assert!(!is_accepted([1.25001, 0.6], [f32::NAN, 1.0]));
    }
}

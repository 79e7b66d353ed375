//! Chooses how much of a run's inputs a compile is told, where a model cannot be compiled as it is declared.
//!
//! An input may decide a rank or an axis, a symbolic size may turn out to be a 1 that broadcasts, and sizes
//! of one name may differ. The less that is fixed, the more runs one compile serves. So a [`Specialisation`]
//! starts with nothing fixed, and each [`Need`] of the importer's, or size that a run refuses, takes it one step on.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use precast_graph::Need;
use precast_graph::import::{Declared, Dimension};
use precast_runtime::Input;
use precast_tensor::{DType, Tensor};

use crate::onnx::{optional_inputs, without_initialisers};
use crate::{Error, Options, Source};

/// An integer input with more elements than this is taken to be data, and no list of sizes or axes.
const MOST_SIZES: usize = 8;

/// What a compile is told of a run's inputs. Runs that lead to equal ones share that compile.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Specialisation {
    /// The inputs that replace an initialiser.
    fed: BTreeSet<String>,
    shapes: Shapes,
    values: BTreeMap<String, Tensor>,
}

/// What is known of the shapes, from least to most.
#[derive(Clone, Debug, Default, PartialEq)]
enum Shapes {
    #[default]
    AsDeclared,
    /// The ranks, which sizes are 1, and which sizes of one name are equal.
    Pattern(BTreeMap<String, Vec<Dimension>>),
    Exact(BTreeMap<String, Vec<usize>>),
}

impl Specialisation {
    /// Whether the input of this name is a constant, which runs leave out.
    pub fn fixes(&self, input: &str) -> bool {
        self.values.contains_key(input)
    }

    /// Adds it to `options`, and gives the source to compile with them.
    pub fn apply(&self, source: &Source, options: &mut Options) -> Result<Source, Error> {
        options.constants.extend(self.values.clone());
        match &self.shapes {
            Shapes::AsDeclared => {}
            // The pattern has the values of `dims` in the place of their names.
            Shapes::Pattern(pattern) => (options.declared, options.dims) = (pattern.clone(), BTreeMap::new()),
            Shapes::Exact(shapes) => options.shapes.extend(shapes.clone()),
        }
        if self.fed.is_empty() { Ok(source.clone()) } else { without_initialisers(source, &self.fed) }
    }
}

/// The inputs that a model declares, after what its options fix.
#[derive(Debug, Default)]
pub struct Signature {
    required: Vec<Declared>,
    /// Those that have an initialiser.
    optional: Vec<Declared>,
}

impl Signature {
    /// That of a model under `options`.
    pub fn of(source: &Source, options: &Options) -> Result<Self, Error> {
        let settled = |mut inputs: Vec<Declared>| {
            inputs.retain(|input| !options.constants.contains_key(&input.name));
            for input in &mut inputs {
                if let Some(shape) = options.shapes.get(&input.name) {
                    input.shape = Some(shape.iter().copied().map(Dimension::Fixed).collect());
                }
                for dimension in input.shape.iter_mut().flatten() {
                    if let Dimension::Named(name) = dimension
                        && let Some(&size) = options.dims.get(name)
                    {
                        *dimension = Dimension::Fixed(size);
                    }
                }
            }
            inputs
        };
        Ok(Self {
            required: settled(source.summary(options.signature.as_deref())?.inputs),
            optional: settled(optional_inputs(source)),
        })
    }

    /// Every input that a run may give, with its type unless it is no tensor of numbers.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, Option<DType>)> {
        self.required.iter().chain(&self.optional).map(|input| (&*input.name, input.dtype))
    }

    /// Whether a compile could be told more than is declared.
    pub fn can_vary(&self) -> bool {
        let size =
            |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { Some(*size) } else { None };
        let can_vary = |input: &Declared| {
            let shape: Option<Vec<_>> =
                input.shape.as_ref().and_then(|shape| shape.iter().map(size).collect());
            input.dtype.zip(shape).is_none_or(|(dtype, shape)| may_hold_sizes((dtype, &shape)))
        };
        !self.optional.is_empty() || self.required.iter().any(can_vary)
    }

    /// The least that a compile for `given` can be told.
    pub fn first(&self, given: &[Input]) -> Specialisation {
        let fed = self.optional.iter().filter(|input| find(given, &input.name).is_some());
        Specialisation { fed: fed.map(|input| input.name.clone()).collect(), ..Specialisation::default() }
    }

    /// What to try when `tried` has failed for want of `needs`, unless there is no more to tell.
    pub fn next(
        &self,
        tried: &Specialisation,
        needs: &[Need],
        given: &[Input],
    ) -> Result<Option<Specialisation>, Error> {
        let inputs = self.matched(given)?;
        let is_needed = |input: &&Input| needs.contains(&Need::Values(input.name().into()));
        let needed: Vec<_> =
            given.iter().filter(is_needed).filter(|input| !tried.fixes(input.name())).collect();
        // Knowing the shapes may spare us from fixing data, which would take a compile for every run.
        let is_thrifty =
            tried.shapes != Shapes::AsDeclared || needed.iter().all(|input| may_hold_sizes(input.ty()));
        if !needed.is_empty() && is_thrifty {
            return fixing(tried.clone(), needed).map(Some);
        }
        let with = |shapes| Specialisation { fed: tried.fed.clone(), shapes, values: BTreeMap::new() };
        Ok(Some(match tried.shapes {
            Shapes::AsDeclared => with(Shapes::Pattern(pattern(&inputs))),
            Shapes::Pattern(_) => with(Shapes::Exact(
                given.iter().map(|input| (input.name().into(), input.ty().1.into())).collect(),
            )),
            Shapes::Exact(_) => {
                // Sizes may be computed from any of these.
                let last = fixing(tried.clone(), given.iter().filter(|input| may_hold_sizes(input.ty())))?;
                return Ok((last != *tried).then_some(last));
            }
        }))
    }

    /// Each input's declaration and shape. They are checked here, since a specialisation replaces the declarations.
    fn matched<'a>(&'a self, given: &[Input<'a>]) -> Result<Vec<(&'a Declared, &'a [usize])>, Error> {
        let fed = self.optional.iter().filter(|input| find(given, &input.name).is_some());
        let inputs: Vec<_> = self.required.iter().chain(fed).collect();
        let misnamed = || {
            let takes: Vec<_> = self.required.iter().map(|input| &input.name).collect();
            let given: Vec<_> = given.iter().map(Input::name).collect();
            Error::Input(format!("the model takes the inputs {takes:?}, and is given {given:?}"))
        };
        if inputs.len() != given.len() {
            return Err(misnamed());
        }
        let check = |input: &'a Declared| {
            let (dtype, shape) = find(given, &input.name).ok_or_else(misnamed)?.ty();
            let wrong =
                |what: String| Err(Error::Input(format!("input {:?} has the wrong {what}", input.name)));
            let allows =
                |(dimension, size): (&_, &_)| !matches!(dimension, Dimension::Fixed(fixed) if fixed != size);
            match (input.dtype, &input.shape) {
                (Some(own), _) if own != dtype => {
                    wrong(format!("type: it is {dtype}, and the model takes {own}"))
                }
                (_, Some(own)) if own.len() != shape.len() || !own.iter().zip(shape).all(allows) => {
                    let own: Vec<_> = own.iter().map(spelt).collect();
                    wrong(format!("shape: it is {shape:?}, and the model takes [{}]", own.join(", ")))
                }
                _ => Ok((input, shape)),
            }
        };
        inputs.into_iter().map(check).collect()
    }
}

fn find<'a, 'b>(given: &'b [Input<'a>], name: &str) -> Option<&'b Input<'a>> {
    given.iter().find(|input| input.name() == name)
}

fn may_hold_sizes((dtype, shape): (DType, &[usize])) -> bool {
    !dtype.is_float() && shape.iter().copied().fold(1, usize::saturating_mul) <= MOST_SIZES
}

fn spelt(dimension: &Dimension) -> String {
    match dimension {
        Dimension::Fixed(size) => size.to_string(),
        Dimension::Named(name) => name.clone(),
        Dimension::Open => "?".into(),
    }
}

fn fixing<'a: 'b, 'b>(
    mut known: Specialisation,
    inputs: impl IntoIterator<Item = &'b Input<'a>>,
) -> Result<Specialisation, Error> {
    for input in inputs {
        let refusal = |why: String| Error::Input(format!("input {:?} {why}", input.name()));
        let bytes = input
            .bytes()
            .ok_or_else(|| refusal("is needed for compiling, so it must be on the host".into()))?;
        let (dtype, shape) = input.ty();
        let value = Tensor::from_bytes(dtype, shape.into(), Bytes::copy_from_slice(bytes));
        known
            .values
            .insert(input.name().into(), value.map_err(|error| refusal(format!("is malformed: {error}")))?);
    }
    Ok(known)
}

/// Shapes in which every 1 is fixed, and sizes share a name only if they are equal.
fn pattern(inputs: &[(&Declared, &[usize])]) -> BTreeMap<String, Vec<Dimension>> {
    let mut sizes_of_name = HashMap::<String, Vec<usize>>::new();
    let mut dimension = |input: &Declared, axis: usize, size: usize| {
        let name = match input.shape.as_ref().map(|shape| &shape[axis]) {
            _ if size == 1 => return Dimension::Fixed(1),
            Some(Dimension::Fixed(_)) => return Dimension::Fixed(size),
            Some(Dimension::Named(name)) => name.clone(),
            Some(Dimension::Open) | None => format!("{}.{axis}", input.name),
        };
        let sizes = sizes_of_name.entry(name.clone()).or_default();
        let primes = sizes.iter().position(|&other| other == size).unwrap_or(sizes.len());
        if primes == sizes.len() {
            sizes.push(size);
        }
        Dimension::Named(name + &"'".repeat(primes))
    };
    let shape = |&(input, shape): &(&Declared, &[usize])| {
        (
            input.name.clone(),
            shape.iter().enumerate().map(|(axis, &size)| dimension(input, axis, size)).collect(),
        )
    };
    inputs.iter().map(shape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(inputs: &[(&str, DType)]) -> Signature {
        let declare = |&(name, dtype): &(&str, DType)| {
            let shape = Some(vec![Dimension::Named("n".into())]);
            Declared { name: name.into(), dtype: Some(dtype), shape, quantisation: None }
        };
        Signature { required: inputs.iter().map(declare).collect(), optional: Vec::new() }
    }

    #[test]
    fn refused_sizes_fix_the_pattern_then_the_shapes_then_the_small_integers() {
        let signature = signature(&[("x", DType::F32), ("k", DType::I64)]);
        let given = [Input::from_slice("x", &[3], &[0f32; 3]), Input::from_slice("k", &[2], &[4i64, 5])];
        let next = |tried: &_| signature.next(tried, &[Need::Shapes], &given).unwrap();
        let steps: Vec<_> = std::iter::successors(Some(signature.first(&given)), next).collect();
        let named = |input: &str, size: &str| (input.to_owned(), vec![Dimension::Named(size.into())]);
        assert_eq!(steps[1].shapes, Shapes::Pattern([named("x", "n"), named("k", "n'")].into()));
        assert_eq!(steps[2].shapes, Shapes::Exact([("x".into(), vec![3]), ("k".into(), vec![2])].into()));
        assert_eq!(steps.iter().map(|step| step.values.len()).collect::<Vec<_>>(), [0, 0, 0, 1]);
    }

    #[test]
    fn data_is_fixed_only_when_the_pattern_was_not_enough() {
        let signature = signature(&[("x", DType::F32), ("k", DType::I64)]);
        let given = [Input::from_slice("x", &[2], &[0f32; 2]), Input::from_slice("k", &[2], &[4i64, 5])];
        let next = |tried: &_, input: &str| {
            signature.next(tried, &[Need::Values(input.into())], &given).unwrap().unwrap()
        };
        let axes = next(&signature.first(&given), "k");
        assert!(axes.fixes("k") && axes.shapes == Shapes::AsDeclared);
        let pattern = next(&signature.first(&given), "x");
        assert!(!pattern.fixes("x") && next(&pattern, "x").fixes("x"));
    }
}

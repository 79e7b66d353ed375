//! Builds many small models in one call of the C compiler, and checks each against the interpreter.

use std::cell::LazyCell;

use precast_artifact::{Arch, Artifact, Interface, Target, Variant};
use precast_compiler::{Compiled, Options, compile};
use precast_emit::{BuildOptions, Toolchain};
use precast_graph::{Builder, Error, Model, SymbolSource, Type, Value, interpret, tensor_of, to_f64};
use precast_harness::{Harness, device_name, gpu};
use precast_runtime::{Input, LoadOptions, devices};
use precast_tensor::{DType, Range, Size, Tensor};

pub const EVERY_LEVEL: &[&str] = &["x86-64-v4+vnni", "x86-64-v3", "x86-64", "c99"];

/// Draws an input of the shape that it has in one run.
type Source = Box<dyn Fn(&mut fastrand::Rng, Vec<usize>) -> Tensor>;

/// The values of a model's symbols and inputs.
#[derive(Default)]
struct Feed {
    /// For each symbol, its value in each run.
    symbols: Vec<Vec<i64>>,
    inputs: Vec<Source>,
}

/// One model under construction.
pub struct Case {
    pub b: Builder,
    pub rng: fastrand::Rng,
    feed: Feed,
}

impl Case {
    /// A symbolic size that takes these values in successive runs.
    pub fn symbol(&mut self, values: &[usize]) -> Size {
        self.feed.symbols.push(values.iter().map(|&value| value as i64).collect());
        Size::from(&self.b.symbol(
            format!("n{}", self.feed.symbols.len()),
            Range::Extent,
            SymbolSource::Shape,
        ))
    }

    /// An input whose elements [`random`] draws.
    pub fn input(&mut self, dtype: DType, shape: &[Size]) -> Value {
        self.input_from(dtype, shape, move |rng, shape| random(rng, dtype, shape))
    }

    /// An input whose elements `element` gives, from their positions in row-major order.
    pub fn input_with(
        &mut self,
        dtype: DType,
        shape: &[Size],
        element: impl Fn(&mut fastrand::Rng, usize) -> f64 + 'static,
    ) -> Value {
        self.input_from(dtype, shape, move |rng, shape| {
            let values: Vec<f64> = (0..shape.iter().product()).map(|at| element(rng, at)).collect();
            tensor_of(dtype, shape, &values)
        })
    }

    /// An input that `source` makes whole, given the shape that it has in a run.
    pub fn input_from(
        &mut self,
        dtype: DType,
        shape: &[Size],
        source: impl Fn(&mut fastrand::Rng, Vec<usize>) -> Tensor + 'static,
    ) -> Value {
        self.feed.inputs.push(Box::new(source));
        let name = format!("x{}", self.feed.inputs.len());
        self.b.input(&name, Type { dtype, shape: shape.to_vec() }).unwrap()
    }

    pub fn weights(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let tensor = random(&mut self.rng, dtype, shape.to_vec());
        self.b.constant(tensor)
    }
}

/// A shape of numbers and sizes.
#[macro_export]
macro_rules! shape {
    ($($size:expr),*) => { [$(precast_tensor::Size::from($size)),*] };
}

/// Floats from -1 to 1, bytes over their whole range, and wider integers from -3 to 3.
pub fn random(rng: &mut fastrand::Rng, dtype: DType, shape: Vec<usize>) -> Tensor {
    let mut draw = || match (dtype, dtype.integer_range()) {
        (DType::Bool, _) => f64::from(rng.u8(..4).min(1)),
        (_, Some((least, most))) if dtype.bytes() == 1 => rng.i128(least..=most) as f64,
        (_, Some((least, _))) => rng.i128(least.max(-3)..=3) as f64,
        _ => rng.f64() * 2.0 - 1.0,
    };
    let values: Vec<f64> = (0..shape.iter().product()).map(|_| draw()).collect();
    tensor_of(dtype, shape, &values)
}

#[derive(Default)]
pub struct Suite {
    cases: Vec<(String, Model, Feed)>,
    pub options: Options,
    /// By how much integers may differ: one step for requantised values, and else nothing.
    pub steps: f64,
    /// By what further share of the largest they may differ, where a schedule is asked to round floats.
    pub rounding: f64,
}

impl Suite {
    pub fn add(
        &mut self,
        name: impl Into<String>,
        build: impl FnOnce(&mut Case) -> Result<Vec<Value>, Error>,
    ) {
        let rng = fastrand::Rng::with_seed(self.cases.len() as u64);
        let mut case = Case { b: Builder::importing(), rng, feed: Feed::default() };
        let outputs = build(&mut case).unwrap().into_iter().enumerate();
        let model = case.b.into_model(outputs.map(|(n, value)| (format!("y{n}"), value)).collect());
        self.cases.push((name.into(), model, case.feed));
    }

    pub fn compiled(&self, target: &Target) -> Vec<Compiled> {
        let one = |(name, model, _): &(String, Model, _)| {
            compile(model, target, &self.options, &mut |_, _| {})
                .unwrap_or_else(|error| panic!("{name}: {error}"))
        };
        self.cases.iter().map(one).collect()
    }

    /// Fails unless every case has a kernel whose name starts so.
    pub fn expect_kernel(&self, prefix: &str) {
        self.expect_kernel_on(EVERY_LEVEL[0], prefix);
    }

    pub fn expect_kernel_on(&self, target: &str, prefix: &str) {
        for (compiled, (name, ..)) in self.compiled(&target.parse().unwrap()).iter().zip(&self.cases) {
            let names = &compiled.program.entry_points;
            assert!(names.iter().any(|entry| entry.starts_with(prefix)), "{name} has only {names:?}");
        }
    }

    /// Runs every case for each target. One that this machine cannot run is built portably.
    /// `cargo xtask test` adds two runs in the harness: under the sanitisers, and on aarch64.
    /// With `PRECAST_TEST_DEVICE` they run on that device instead.
    pub fn check(&self, targets: &[&str]) {
        if device_name() != "cpu" {
            return self.check_on(&device_name());
        }
        let mut machines = Vec::new();
        for target in targets.iter().map(|name| name.parse::<Target>().unwrap()) {
            let portable = !target.runs_on(&Target::host());
            machines.push((target, BuildOptions { portable, ..BuildOptions::default() }, false));
        }
        if std::env::var_os("PRECAST_TEST_HARNESS").is_some() {
            machines.push((Target::host(), BuildOptions { sanitise: true, ..BuildOptions::default() }, true));
            machines.push(("aarch64+dotprod".parse().unwrap(), BuildOptions::default(), true));
        }
        self.check_each(machines);
    }

    /// Runs every case for a Hexagon target in plain C, in the harness, which stands in for VTCM.
    /// `cargo xtask test` adds the sanitisers, and a run on the emulated device.
    pub fn check_on_hexagon(&self, target: &str) {
        let (target, sanitise) =
            (target.parse().unwrap(), std::env::var_os("PRECAST_TEST_HARNESS").is_some());
        if sanitise {
            self.check_for(&target, "hexagon-sim");
        }
        self.check_each(vec![(target, BuildOptions { portable: true, sanitise, debug: false }, true)]);
    }

    /// Runs every case for each target, built as the options say, in the harness or on the CPU device.
    fn check_each(&self, machines: Vec<(Target, BuildOptions, bool)>) {
        let mut failures = Vec::new();
        let runs: Vec<_> = self.cases.iter().map(|(_, model, feed)| reference_runs(model, feed)).collect();
        for (target, options, in_harness) in machines {
            let (all, code) = self.built(&target, &options);
            let arch = if options.portable { Target::host().arch } else { target.arch };
            let mut harness = in_harness.then(|| Harness::start(&code, arch, options.sanitise));
            for ((compiled, (case, model, _)), runs) in all.iter().zip(&self.cases).zip(&runs) {
                let loaded = LazyCell::new(|| load(compiled, code.clone(), "cpu"));
                for (inputs, expected) in runs {
                    let named: Vec<_> =
                        model.input_names.iter().zip(inputs).map(|(name, x)| Input::new(name, x)).collect();
                    let outputs = match &mut harness {
                        Some(harness) => harness.run(&compiled.program, &compiled.constants, inputs),
                        None => loaded.run(&named).unwrap(),
                    };
                    let place = format!("{case} on {target} with {inputs:?}");
                    failures.extend(self.faults(&place, &outputs, expected));
                }
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }

    /// Runs every case on another device than the CPU, in the form of code that it likes best.
    pub fn check_on(&self, device: &str) {
        self.check_for(&devices().open(device, &Default::default()).unwrap().attributes().target, device);
    }

    /// A library for a DSP is built for debugging, so that it checks its aligned accesses.
    pub fn check_for(&self, target: &Target, device: &str) {
        let debugging = BuildOptions { debug: true, ..BuildOptions::default() };
        let (all, library) = match target.arch {
            Arch::Gpu => (self.compiled(target), None),
            _ => {
                let (all, code) = self.built(target, &debugging);
                (all, Some(code))
            }
        };
        let mut failures = Vec::new();
        for (compiled, (case, model, feed)) in all.iter().zip(&self.cases) {
            let code = library.clone().unwrap_or_else(|| gpu::build(&compiled.kernels, target));
            let loaded = load(compiled, code, device);
            for (inputs, expected) in reference_runs(model, feed) {
                let named: Vec<_> =
                    model.input_names.iter().zip(&inputs).map(|(name, x)| Input::new(name, x)).collect();
                failures.extend(self.faults(
                    &format!("{case} with {inputs:?}"),
                    &loaded.run(&named).unwrap(),
                    &expected,
                ));
            }
        }
        assert!(failures.is_empty(), "on {device}:\n{}", failures.join("\n"));
    }

    fn faults(&self, place: &str, outputs: &[Tensor], expected: &[Tensor]) -> Vec<String> {
        let faults = outputs
            .iter()
            .zip(expected)
            .filter_map(|(got, expected)| difference(got, expected, self.steps, self.rounding));
        faults.map(|fault| format!("{place}: {fault}")).collect()
    }

    /// Every case, and one library with the kernels of them all.
    fn built(&self, target: &Target, options: &BuildOptions) -> (Vec<Compiled>, Vec<u8>) {
        let mut all = self.compiled(target);
        for (number, compiled) in all.iter_mut().enumerate() {
            for (kernel, entry) in compiled.kernels.iter_mut().zip(&mut compiled.program.entry_points) {
                *entry = format!("case{number}_{entry}");
                kernel.name = entry.clone();
            }
        }
        let kernels: Vec<_> = all.iter().flat_map(|compiled| compiled.kernels.clone()).collect();
        (all, Toolchain::find(None).unwrap().build(&kernels, target, options, |_, _| {}).unwrap().code)
    }
}

fn reference_runs(model: &Model, feed: &Feed) -> Vec<(Vec<Tensor>, Vec<Tensor>)> {
    let mut rng = fastrand::Rng::with_seed(7);
    let run = |number: usize| {
        let values: Vec<i64> = feed.symbols.iter().map(|values| values[number % values.len()]).collect();
        let input = |(&value, source): (&Value, &Source)| {
            let sizes = model.graph[value].ty.shape.iter();
            source(&mut rng, sizes.map(|size| size.evaluate(&values).unwrap() as usize).collect())
        };
        let inputs: Vec<Tensor> = model.graph.inputs.iter().zip(&feed.inputs).map(input).collect();
        let expected = interpret(model, &inputs).unwrap();
        (inputs, expected)
    };
    (0..feed.symbols.iter().map(Vec::len).max().unwrap_or(1)).map(run).collect()
}

fn load(compiled: &Compiled, code: Vec<u8>, device: &str) -> precast_runtime::Model {
    let device = devices().open(device, &Default::default()).unwrap();
    let interface = Interface::of(&compiled.program, Vec::new());
    let variants = vec![Variant::new(
        device.attributes().target.clone(),
        code.into(),
        compiled.program.clone(),
        compiled.constants.clone(),
    )];
    let mut file = Vec::new();
    Artifact { interface, variants }.write(&mut file).unwrap();
    precast_runtime::Model::load(file.into(), device, &LoadOptions::default()).unwrap()
}

/// Integers must be within `steps`. Each float must be within 2e-5 and `rounding` of the largest finite one.
fn difference(got: &Tensor, expected: &Tensor, steps: f64, rounding: f64) -> Option<String> {
    if (got.dtype(), got.shape()) != (expected.dtype(), expected.shape()) {
        return Some(format!("got {got:?}, expected {expected:?}"));
    }
    let (is_float, got, expected) = (got.dtype().is_float(), to_f64(got), to_f64(expected));
    let largest = expected.iter().filter(|x| x.is_finite()).fold(0.0, |most: f64, x| most.max(x.abs()));
    let tolerance = if is_float { (2e-5 + rounding) * largest } else { steps };
    let agrees = |(x, y): (&f64, &f64)| x == y || (x - y).abs() <= tolerance || x.is_nan() && y.is_nan();
    let at = got.iter().zip(&expected).position(|pair| !agrees(pair))?;
    Some(format!("element {at} is {}, expected {}", got[at], expected[at]))
}

//! Builds many small models in one call of the C compiler, and checks each against the interpreter.

use precast_artifact::Target;
use precast_compiler::{Compiled, Options, compile};
use precast_emit::BuildOptions;
use precast_graph::{Builder, Error, Model, SymbolSource, Type, Value, tensor_of, to_f64};
use precast_harness::{Bounded, Latitude, bounds, device_name};
use precast_tensor::{DType, Range, Size, Tensor};

use crate::machine::Machine;

pub const EVERY_LEVEL: &[&str] = &["x86-64-v4+vnni", "x86-64-v3", "x86-64", "c99"];

/// Enough to cut every block of a small test.
const MANY_THREADS: &[usize] = &[29];

/// Draws an input of the shape that it has in one run.
type Source = Box<dyn Fn(&mut fastrand::Rng, Vec<usize>) -> Tensor>;

/// The values of a model's symbols and inputs.
#[derive(Default)]
pub struct Feed {
    /// For each symbol, its value in each run.
    symbols: Vec<Vec<i64>>,
    inputs: Vec<Source>,
}

impl Feed {
    pub fn runs(&self) -> usize {
        self.symbols.iter().map(Vec::len).max().unwrap_or(1)
    }

    /// The inputs for the run of this number.
    pub fn inputs(&self, model: &Model, run: usize, rng: &mut fastrand::Rng) -> Vec<Tensor> {
        let values: Vec<i64> = self.symbols.iter().map(|values| values[run % values.len()]).collect();
        let input = |(&value, source): (&Value, &Source)| {
            let sizes = model.graph[value].ty.shape.iter();
            source(rng, sizes.map(|size| size.evaluate(&values).unwrap() as usize).collect())
        };
        model.graph.inputs.iter().zip(&self.inputs).map(input).collect()
    }
}

/// One model under construction.
pub struct Case {
    pub b: Builder,
    pub rng: fastrand::Rng,
    feed: Feed,
}

impl Case {
    /// The model whose outputs `build` gives.
    pub fn build(seed: u64, build: impl FnOnce(&mut Case) -> Result<Vec<Value>, Error>) -> (Model, Feed) {
        let mut case =
            Case { b: Builder::importing(), rng: fastrand::Rng::with_seed(seed), feed: Feed::default() };
        let outputs = build(&mut case).unwrap().into_iter().enumerate();
        (case.b.into_model(outputs.map(|(n, value)| (format!("y{n}"), value)).collect()), case.feed)
    }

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
        let (model, feed) = Case::build(self.cases.len() as u64, build);
        self.cases.push((name.into(), model, feed));
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.cases.iter().map(|(name, ..)| &**name)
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
        self.check_with_threads(targets, MANY_THREADS);
    }

    /// The same, where a CPU must also give the same bits with the grids for each number of `threads`.
    pub fn check_with_threads(&self, targets: &[&str], threads: &[usize]) {
        if device_name() != "cpu" {
            return self.check_on(&device_name());
        }
        let mut machines: Vec<_> =
            targets.iter().map(|name| Machine::cpu(name.parse().unwrap(), None)).collect();
        if std::env::var_os("PRECAST_TEST_HARNESS").is_some() {
            machines.push(Machine::harness(
                Target::host(),
                BuildOptions { sanitise: true, ..BuildOptions::default() },
            ));
            machines.push(Machine::harness("aarch64+dotprod".parse().unwrap(), BuildOptions::default()));
        }
        self.check_each(&machines, threads);
    }

    /// Runs every case for these CPUs and no other. One of another architecture runs under QEMU.
    pub fn check_only(&self, targets: &[&str]) {
        let machine = |name: &&str| match name.parse::<Target>().unwrap() {
            target if target.arch == Target::host().arch => Machine::cpu(target, None),
            target => Machine::harness(target, BuildOptions::default()),
        };
        self.check_each(&targets.iter().map(machine).collect::<Vec<_>>(), &[2]);
    }

    /// Runs every case for a Hexagon target in plain C, in the harness, which stands in for VTCM.
    /// `cargo xtask test` adds the sanitisers, and a run on the emulated device.
    pub fn check_on_hexagon(&self, target: &str) {
        let (target, sanitise) =
            (target.parse().unwrap(), std::env::var_os("PRECAST_TEST_HARNESS").is_some());
        if sanitise {
            self.check_for(&target, "hexagon-sim");
        }
        self.check_each(
            &[Machine::harness(target, BuildOptions { portable: true, sanitise, debug: false })],
            &[],
        );
    }

    /// Runs every case on another device than the CPU, in the form of code that it likes best.
    pub fn check_on(&self, device: &str) {
        self.check_each(&[Machine::device(device)], &[]);
    }

    pub fn check_for(&self, target: &Target, device: &str) {
        let mut machine = Machine::device(device);
        machine.target = target.clone();
        self.check_each(&[machine], &[]);
    }

    fn check_each(&self, machines: &[Machine], threads: &[usize]) {
        let (mut failures, runs) = (Vec::new(), self.reference_runs());
        for machine in machines {
            let mut built = machine.build(self.compiled(&machine.target));
            for (number, inputs, expected) in &runs {
                let outputs = built.run(*number, inputs);
                let faults = outputs.iter().zip(expected).filter_map(|(got, expected)| {
                    difference(got, &expected.tensor, self.steps, self.rounding)
                        .or_else(|| expected.fault(got))
                });
                let changing =
                    threads.iter().filter(|&&threads| !built.agrees(*number, inputs, threads, &outputs));
                let faults =
                    faults.chain(changing.map(|threads| format!("{threads} threads give other bits")));
                let (case, target) = (&self.cases[*number].0, &machine.target);
                failures.extend(faults.map(|fault| format!("{case} on {target} with {inputs:?}: {fault}")));
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }

    /// For each run, the number of its case, its inputs, and the bounds of its outputs.
    fn reference_runs(&self) -> Vec<(usize, Vec<Tensor>, Vec<Bounded>)> {
        let (latitude, mut runs) =
            (Latitude { terms: self.rounding, is_direct: self.options.direct }, Vec::new());
        for (number, (name, model, feed)) in self.cases.iter().enumerate() {
            let mut rng = fastrand::Rng::with_seed(7);
            for run in 0..feed.runs() {
                let inputs = feed.inputs(model, run, &mut rng);
                let expected =
                    bounds(model, &inputs, latitude).unwrap_or_else(|| panic!("{name} has no bounds"));
                runs.push((number, inputs, expected));
            }
        }
        runs
    }
}

/// Integers must be within `steps`. Each float must be within 2e-5 and `rounding` of the largest finite one.
/// After several products that asks more than the bounds do, which allow for the worst rounding in each.
pub fn difference(got: &Tensor, expected: &Tensor, steps: f64, rounding: f64) -> Option<String> {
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

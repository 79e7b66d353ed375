//! ONNX's own operator cases, through compiled kernels.
//!
//! Every case must pass, unless `onnx_cases.txt` says that it is refused or that it misses the
//! tolerance by rounding alone; and what that list says must be so. `PRECAST_TEST_ONLY` keeps the
//! cases whose names hold one of its words, and `PRECAST_TEST_SHARE` a share of them.
//!
//! `PRECAST_TEST_DEVICE` names another device than the CPU. There no case may be wrong, and of those
//! that the list does not name, 98 % must pass on a GPU and 95 % elsewhere.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{env, fs, thread};

use bytes::Bytes;
use precast_artifact::{Arch, Artifact, Interface, Program, Target, Variant};
use precast_compiler::Compiled;
use precast_device::Device;
use precast_driver::{Difference, Error, Options, Source, match_inputs};
use precast_emit::{BuildOptions, Toolchain};
use precast_graph::import::Dimension;
use precast_graph::{Need, to_f64};
use precast_harness::{Preloaded, device_name, share};
use precast_kernel::Kernel;
use precast_runtime::{Input, LoadOptions, Model};
use precast_tensor::file::{Role, Stored, read_set};
use precast_tensor::{DType, Tensor};

/// Enough that starting the C compiler costs little, and few enough to share out evenly.
const CASES_PER_LIBRARY: usize = 48;

/// A miss is by rounding alone only if the whole tensor is this near, in relative L2 distance, or
/// for a narrower type than `f32`, within one step.
const ROUNDING: f64 = 1e-4;

/// The share of the CPU's passes that another device must match.
fn least_share(target: &Target) -> f64 {
    if target.arch == Arch::Gpu { 0.98 } else { 0.95 }
}

struct Case {
    name: String,
    folder: PathBuf,
    rtol: f64,
    atol: f64,
}

/// How a case failed, in the list's word for it, and the details.
type Failure = (&'static str, String);

fn wrong(details: impl ToString) -> Failure {
    ("wrong", details.to_string())
}

/// A case that the target or the device turns down, with an error.
fn unsupported(details: impl ToString) -> Failure {
    ("unsupported", details.to_string())
}

/// A case compiled but for its kernels.
struct Lowered {
    interface: Interface,
    program: Program,
    constants: Vec<Bytes>,
}

impl Case {
    fn tensors(&self, role: Role) -> Vec<Stored> {
        read_set(&self.folder, role).expect("the case has its tensors")
    }

    /// Adds the case's kernels to `library`, which holds them by fingerprint.
    ///
    /// An input becomes a constant only when the importer says that it decides a rank or an axis.
    fn lower(&self, target: &Target, library: &mut HashMap<String, Kernel>) -> Result<Lowered, Failure> {
        use precast_graph::Need::{Rank, Shape, Values};
        let source = Source::open(&self.folder.join("model.onnx")).map_err(wrong)?;
        let mut options = Options::default();
        let imported = loop {
            let (error, settled) = match source.import(&options, &[]) {
                Ok(imported) => break imported,
                Err(error) => {
                    (error, options.constants.len() + options.shapes.len() + options.declared.len())
                }
            };
            for Stored { name, tensor, .. } in self.tensors(Role::Input) {
                let name = name.unwrap_or_default();
                let is_needed = |need: fn(String) -> Need| error.needs().contains(&need(name.clone()));
                let elements = tensor.elements();
                if is_needed(Values) || is_needed(Rank) && !tensor.dtype().is_number() && tensor.is_empty() {
                    options.constants.insert(name, tensor);
                } else if let (true, Some(elements)) = (is_needed(Rank), elements) {
                    options.declared.insert(name, vec![Dimension::Open; elements[0].shape().len()]);
                } else if is_needed(Rank) || is_needed(Shape) {
                    options.shapes.insert(name, tensor.shape().into());
                }
            }
            if options.constants.len() + options.shapes.len() + options.declared.len() == settled {
                let Error::Import { cause, .. } = error else { return Err(wrong(error)) };
                return Err(("refused", cause.to_string()));
            }
        };
        let compiled =
            precast_compiler::compile(&imported.model, target, &Default::default(), &mut |_, _| {});
        let Compiled { mut program, kernels, constants, .. } = compiled.map_err(wrong)?;
        for (entry_point, mut kernel) in program.entry_points.iter_mut().zip(kernels) {
            kernel.name = format!("k{}", library.len());
            entry_point.clone_from(&library.entry(kernel.fingerprint()).or_insert(kernel).name);
        }
        let interface = precast_driver::interface(&imported, &program);
        Ok(Lowered { interface, program, constants })
    }

    fn run(
        &self,
        Lowered { interface, program, constants }: Lowered,
        code: Bytes,
        device: &Arc<dyn Device>,
    ) -> Result<(), Failure> {
        let mut converted = Ok(());
        let inputs = match_inputs(&interface, self.tensors(Role::Input), Vec::new(), &mut |note| {
            converted = Err(wrong(note))
        });
        let inputs = converted.and(inputs.map_err(wrong))?;
        let mut file = Vec::new();
        let variants = vec![Variant::new(device.attributes().target.clone(), code, program, constants)];
        Artifact { interface, variants }.write(&mut file).map_err(wrong)?;
        let model = Model::load(file.into(), device.clone(), &LoadOptions::default()).map_err(unsupported)?;
        let ports = model.interface().inputs.iter();
        let inputs: Vec<_> =
            ports.zip(&inputs).map(|(port, tensor)| Input::new(&port.name, tensor)).collect();
        let (outputs, expected) = (model.run(&inputs).map_err(wrong)?, self.tensors(Role::Output));
        if outputs.len() != expected.len() {
            return Err(wrong(format!("{} outputs where {} were expected", outputs.len(), expected.len())));
        }
        let failures = outputs
            .iter()
            .zip(&expected)
            .filter_map(|(found, expected)| self.compare(found, &expected.tensor).err());
        failures.max_by_key(|(how, _)| *how == "wrong").map_or(Ok(()), Err)
    }

    /// ONNX's own rule, but that integers must be equal.
    fn compare(&self, found: &Tensor, expected: &Tensor) -> Result<(), Failure> {
        let (difference, dtype) = (Difference::between(found, expected), expected.dtype());
        if !(dtype.is_number() && found.dtype().is_number()) {
            let is_typed_alike = !matches!(difference, Difference::Type(_));
            let [found, expected] = [found, expected].map(|value| value.elements().unwrap_or_default());
            let mut pairs = found.iter().zip(&expected);
            return if is_typed_alike {
                pairs.try_for_each(|(a, b)| self.compare(a, b))
            } else {
                Err(wrong(difference))
            };
        }
        let rtol = if dtype == DType::BF16 { self.rtol.max(1.0 / 64.0) } else { self.rtol };
        let is_close = |a: f64, b: f64| {
            a == b
                || (a.is_nan() && b.is_nan())
                || (dtype.is_float() && b.is_finite() && (a - b).abs() <= self.atol + rtol * b.abs())
        };
        let first_miss =
            to_f64(found).into_iter().zip(to_f64(expected)).enumerate().find(|&(_, (a, b))| !is_close(a, b));
        let details = match (&difference, first_miss) {
            (Difference::Relative(_), None) | (Difference::Steps(0), _) => return Ok(()),
            (Difference::Type(_), _) | (_, None) => difference.to_string(),
            (_, Some((n, (a, b)))) => format!("{difference}; element {n} is {a:e}, not {b:e}"),
        };
        Err((if difference.is_within(ROUNDING, dtype) { "rounding" } else { "wrong" }, details))
    }
}

/// The code of `kernels`, and the device to load it on. A GPU's driver builds it here, once for all cases.
fn build(
    kernels: &[Kernel],
    toolchain: &Toolchain,
    device: &Arc<dyn Device>,
) -> Result<(Bytes, Arc<dyn Device>), Failure> {
    let target = &device.attributes().target;
    if target.arch != Arch::Gpu {
        let library = toolchain.build(kernels, target, &BuildOptions::default(), |_, _| {});
        return Ok((library.map_err(unsupported)?.code.into(), device.clone()));
    }
    let code = precast_harness::gpu::build(kernels, target);
    let device = Preloaded::new(device.clone(), &code, kernels).map_err(unsupported)?;
    Ok((code.into(), Arc::new(device)))
}

/// Builds the kernels of all these cases together, or if that fails, of each half.
fn run_together(cases: &[Case], toolchain: &Toolchain, device: &Arc<dyn Device>) -> Vec<Result<(), Failure>> {
    let target = &device.attributes().target;
    let panicked = |_| Err(wrong("panicked"));
    let mut library = HashMap::new();
    let lower = |case: &Case| {
        catch_unwind(AssertUnwindSafe(|| case.lower(target, &mut library))).unwrap_or_else(panicked)
    };
    let lowered: Vec<_> = cases.iter().map(lower).collect();
    let kernels: Vec<_> = library.into_values().collect();
    match catch_unwind(AssertUnwindSafe(|| build(&kernels, toolchain, device))) {
        Ok(Ok((code, device))) => cases
            .iter()
            .zip(lowered)
            .map(|(case, lowered)| case.run(lowered?, code.clone(), &device))
            .collect(),
        _ if cases.len() > 1 => cases
            .chunks(cases.len().div_ceil(2))
            .flat_map(|half| run_together(half, toolchain, device))
            .collect(),
        Ok(Err(failure)) => vec![Err(failure)],
        Err(_) => vec![Err(wrong("panicked while building the kernels"))],
    }
}

fn cases_in(root: &Path) -> Vec<Case> {
    let index: BTreeMap<String, serde_json::Value> =
        serde_json::from_slice(&fs::read(root.join("index.json")).unwrap()).unwrap();
    let case = |(name, about): (String, serde_json::Value)| {
        let [rtol, atol] = ["rtol", "atol"].map(|key| about[key].as_f64().unwrap());
        about["out_of_scope"].is_null().then(|| Case { folder: root.join(&name), name, rtol, atol })
    };
    index.into_iter().filter_map(case).collect()
}

/// The list's word for each case that it names.
fn listed() -> HashMap<String, String> {
    let list = include_str!("onnx_cases.txt");
    let entry = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [how @ ("refused" | "rounding"), name] => (name.into(), how.into()),
        _ => panic!("{line:?} is not `refused NAME` or `rounding NAME`"),
    };
    list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).map(entry).collect()
}

#[test]
#[ignore = "needs cargo xtask test"]
fn every_case_passes_or_is_listed() {
    let mut cases =
        cases_in(Path::new(&env::var_os("PRECAST_TEST_CASES").expect("PRECAST_TEST_CASES is set")));
    let listed = listed();
    let strays: Vec<_> = listed.keys().filter(|&name| cases.iter().all(|case| case.name != *name)).collect();
    assert!(strays.is_empty(), "the list names cases that do not exist: {strays:?}");
    if let Ok(words) = env::var("PRECAST_TEST_ONLY") {
        cases.retain(|case| words.split([' ', ',']).any(|word| case.name.contains(word)));
    }
    let cases = share(cases);
    assert!(!cases.is_empty(), "no case matches");

    let toolchain = Toolchain::find(None).unwrap();
    let device = precast_runtime::devices().open(&device_name(), &Default::default()).unwrap();
    let (batches, outcomes) = (Mutex::new(cases.chunks(CASES_PER_LIBRARY)), Mutex::new(BTreeMap::new()));
    let next = || batches.lock().unwrap().next();
    let work = || {
        while let Some(batch) = next() {
            let results = run_together(batch, &toolchain, &device);
            outcomes.lock().unwrap().extend(batch.iter().map(|case| &case.name).zip(results));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            thread::Builder::new().stack_size(64 << 20).spawn_scoped(scope, work).unwrap();
        }
    });

    let (mut counts, mut surprises, mut lost) = (BTreeMap::<_, usize>::new(), 0, 0);
    for (name, outcome) in outcomes.into_inner().unwrap() {
        let (how, details) = outcome.err().unwrap_or(("passes", "take it off the list".into()));
        *counts.entry(how).or_default() += 1;
        if listed.get(name).map_or("passes", String::as_str) != how {
            println!("{how} {name}: {}", details.split_whitespace().collect::<Vec<_>>().join(" "));
            surprises += 1;
            lost += usize::from(!listed.contains_key(name));
        }
    }
    println!("{} cases: {counts:?}", cases.len());
    if device_name() == "cpu" {
        assert_eq!(surprises, 0, "cases differ from onnx_cases.txt");
    }
    let expected = cases.iter().filter(|case| !listed.contains_key(&case.name)).count();
    println!("{} of the {expected} that pass on the CPU pass on {}", expected - lost, device_name());
    assert!(!counts.contains_key("wrong"), "some cases are wrong");
    assert!(
        (expected - lost) as f64 >= least_share(&device.attributes().target) * expected as f64,
        "too few cases pass"
    );
}

//! Compiled models against the results that `tools/tflite_cases` records, on the device and for the
//! share of the cases that the environment names.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use precast_driver::{Difference, Options, Source};
use precast_harness::{device_name, share};
use precast_runtime::{Input, Model, devices};
use precast_tensor::Tensor;
use precast_tensor::file::{Role, read_set};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The folder of public models. `cargo xtask test` knows the tests that read it by `public_models` in their names.
pub fn public_models() -> PathBuf {
    env::var_os("PRECAST_TEST_TFLITE_MODELS").expect("PRECAST_TEST_TFLITE_MODELS names a folder").into()
}

#[test]
#[ignore = "needs cargo xtask test"]
fn operators_agree_with_their_oracles() {
    // `cargo xtask card` records them beforehand, for a machine that lacks the oracles.
    match env::var_os("PRECAST_TEST_TFLITE_CASES") {
        Some(folder) => check(Path::new(&folder)),
        None => check_recorded(None),
    }
}

#[test]
#[ignore = "needs PRECAST_TEST_TFLITE_MODELS"]
fn public_models_and_their_intermediate_tensors_agree() {
    check_recorded(Some(&public_models()));
}

fn check_recorded(models: Option<&Path>) {
    let folder = tempfile::tempdir().unwrap();
    let python = env::var_os("PRECAST_TEST_PYTHON").expect("PRECAST_TEST_PYTHON names a Python");
    let mut record = Command::new(python);
    record.args(["-B", "-m", "tools.tflite_cases"]).arg(folder.path()).args(models).current_dir(ROOT);
    let recorded = record.output().unwrap();
    assert!(recorded.status.success(), "{}", String::from_utf8_lossy(&recorded.stderr));
    check(folder.path());
}

fn check(folder: &Path) {
    let mut cases: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    cases.sort();
    let cases = share(cases);
    assert!(!cases.is_empty());
    let faults: Vec<_> = thread::scope(|scope| {
        let halves = cases.chunks(cases.len().div_ceil(2));
        let halves: Vec<_> = halves
            .map(|half| scope.spawn(|| half.iter().flat_map(|case| faults(case)).collect::<Vec<_>>()))
            .collect();
        halves.into_iter().flat_map(|half| half.join().unwrap()).collect()
    });
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Named tensors.
type Set = Vec<(String, Tensor)>;

/// The inputs and the expected outputs of each run.
fn runs(case: &Path) -> Vec<[Set; 2]> {
    let read = |path: PathBuf| {
        let set = path.exists().then(|| read_set(&path, Role::Input).unwrap())?;
        Some(set.into_iter().map(|stored| (stored.name.unwrap(), stored.tensor)).collect())
    };
    let run = |n| {
        Some([read(case.join(format!("inputs-{n}.npz")))?, read(case.join(format!("expected-{n}.npz")))?])
    };
    (0..).map_while(run).collect()
}

fn named<'a>(set: &'a Set, name: &str) -> &'a Tensor {
    &set.iter().find(|(own, _)| own == name).unwrap_or_else(|| panic!("there is no {name:?}")).1
}

/// Integers must be equal, and floats within 1e-4.
fn differences(how: &str, found: &Set, expected: &Set) -> Vec<String> {
    let differs =
        |(name, expected): &(String, Tensor)| match Difference::between(named(found, name), expected) {
            Difference::Steps(0) | Difference::Relative(..=1e-4) => None,
            difference => Some(format!("{how}: {name} is {difference}")),
        };
    expected.iter().filter_map(differs).collect()
}

/// What goes wrong in one session, which is reset at the end and then repeats the first run.
fn faults(case: &Path) -> Vec<String> {
    let (name, runs) = (case.file_name().unwrap().display(), runs(case));
    let source = Source::open(&case.join("model.tflite")).unwrap();
    let device = devices().open(&device_name(), &Default::default()).unwrap();
    let options = Options { targets: vec![device.attributes().target.clone()], ..Options::default() };
    let artifact = match precast_driver::compile(&source, &options) {
        Ok(artifact) => artifact,
        Err(error) => return vec![format!("{name}: {error}")],
    };
    let mut bytes = Vec::new();
    artifact.write(&mut bytes).unwrap();
    let model = Model::load(bytes.into(), device, &Default::default());
    let mut session = model.unwrap().session().unwrap();
    for (number, [inputs, expected]) in runs.iter().chain(&runs[..1]).enumerate() {
        if number == runs.len() {
            session.reset();
        }
        let inputs: Vec<_> = inputs.iter().map(|(name, tensor)| Input::new(name, tensor)).collect();
        let names = artifact.interface.outputs.iter().map(|output| output.name.clone());
        let found = names.zip(session.run(&inputs).unwrap()).collect();
        let faults = differences(&format!("{name}, run {number}"), &found, expected);
        if !faults.is_empty() {
            return faults;
        }
    }
    // The public models would keep the interpreter busy for minutes.
    if source.bytes().len() > 1 << 16 {
        return Vec::new();
    }
    let (model, [inputs, expected]) = (source.import(&Options::default(), &[]).unwrap().model, &runs[0]);
    let inputs: Vec<_> =
        model.input_names[..inputs.len()].iter().map(|name| named(inputs, name).clone()).collect();
    let found = model.output_names.iter().cloned().zip(precast_graph::interpret(&model, &inputs).unwrap());
    differences(&format!("{name}, interpreted"), &found.collect(), expected)
}

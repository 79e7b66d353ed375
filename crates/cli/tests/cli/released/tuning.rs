//! The release's tuning result is found in its cache, and decides the schedules.

use precast_compiler::Choices;
use precast_driver::{Options, Source};
use precast_tensor::file::read_tensor;
use serde_json::Value;

use super::{assert_agrees, runs, sandbox};
use crate::sandbox::Sandbox;

const TARGET: &str = "x86-64-v3";

fn table(sandbox: &Sandbox) -> Value {
    let [name] = &sandbox.list("cache")[..] else { panic!("the cache holds one file") };
    serde_json::from_slice(&sandbox.read(&format!("cache/{name}"))).unwrap()
}

#[test]
fn every_stored_choice_is_still_one_that_its_site_can_make() {
    let sandbox = sandbox();
    let choices: Choices = serde_json::from_value(table(&sandbox)["choices"].take()).unwrap();
    let constants = [("shape".into(), read_tensor(&sandbox.path("layers/shape.npy")).unwrap())].into();
    let source = Source::open(&sandbox.path("layers/model.onnx")).unwrap();
    let model = source.import(&Options { constants, ..Options::default() }, &[]).unwrap().model;
    let options = precast_compiler::Options { choices: choices.clone(), ..Default::default() };
    let sites =
        precast_compiler::compile(&model, &TARGET.parse().unwrap(), &options, &mut |_, _| {}).unwrap().sites;
    assert!(!choices.is_empty());
    for (key, stored) in choices {
        let site = sites.iter().find(|site| site.key == key).expect(&key);
        for (name, value) in stored {
            assert!(
                site.knobs.iter().any(|knob| (knob.name, knob.chosen) == (&name, value)),
                "{name} of {site:?}"
            );
        }
    }
}

/// Results are kept by the CPU's name. QEMU reads a file from its `-L` folder where that has it, so
/// there the CPU has the name of the one that was tuned, and AVX2.
#[test]
#[ignore = "needs cargo xtask test"]
fn it_is_found_on_a_cpu_of_the_same_name() {
    let (sandbox, model) = (sandbox(), "layers/model.onnx --const shape=layers/shape.npy");
    let scope = table(&sandbox)["scope"].as_str().unwrap().to_owned();
    sandbox.ok("mkdir -p root/proc");
    let on = |cpu: &str, arguments: &str| {
        sandbox.write("root/proc/cpuinfo", format!("model name\t: {cpu}\n"));
        sandbox.ok(&format!("qemu-x86_64 -cpu Haswell -L \"$PWD/root\" precast {arguments}"));
    };
    let tuned_cpu = scope.strip_prefix(&format!("{TARGET} on ")).unwrap();
    on(
        tuned_cpu,
        &format!("run {model} --target {TARGET} --inputs layers/inputs-0.npz -o y.npy --emit tuned"),
    );
    assert_agrees(&read_tensor(&sandbox.path("y.npy")).unwrap(), &runs(&sandbox, "layers")[0].1[0].1, "y");
    on("Another CPU", &format!("compile {model} --target {TARGET} -o a.precast --emit untuned"));
    assert!(sandbox.read("tuned/kernels.ir") != sandbox.read("untuned/kernels.ir"));
}

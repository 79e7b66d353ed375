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

/// The release knew no name for an Arm processor under Linux, and kept its results under the architecture's.
#[test]
#[ignore = "needs cargo xtask test"]
fn a_result_for_an_unnamed_cpu_is_found_once_the_cpu_has_a_name() {
    let (sandbox, model) = (sandbox(), "layers/model.onnx --const shape=layers/shape.npy");
    let name = format!("cache/{}", sandbox.list("cache")[0]);
    let compile = |emit: &str| {
        sandbox.ok(
            "mkdir -p root/proc && printf 'CPU implementer : 0x41\\nCPU part : 0xd0c\\n' > root/proc/cpuinfo",
        );
        let arguments = format!("compile {model} --target {TARGET} -o a.precast --emit {emit}");
        sandbox.ok(&format!("qemu-x86_64 -cpu Haswell -L \"$PWD/root\" precast {arguments}"));
        sandbox.read(&format!("{emit}/kernels.ir"))
    };
    let untuned = compile("untuned");
    // The hash of "tuning 1 for x86-64-v3 on x86-64 processor".
    sandbox.ok(&format!("mv {name} cache/71ceba4cb613b514316c02cd037bba29.cached"));
    assert!(compile("tuned") != untuned);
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

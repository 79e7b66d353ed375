//! The choice of a variant.

use std::sync::Arc;

use precast_artifact::Variant;
use precast_runtime::{LoadError, LoadOptions, Model};

use crate::discrete::Discrete;
use crate::programs::*;

/// The variant that a machine chooses among `targets`, of which those on Arm are for another system.
fn choice(targets: &[&str], machine: &str, forced: Option<&str>) -> Result<String, String> {
    let variant = |name: &&str| {
        let variant = layers().variant(name.parse().unwrap());
        if name.starts_with("aarch64") { Variant { os: "plan9".to_owned(), ..variant } } else { variant }
    };
    let mut device = Discrete::default();
    device.attributes.target = machine.parse().unwrap();
    let options = LoadOptions { variant: forced.map(|name| name.parse().unwrap()), ..LoadOptions::default() };
    let model = Model::load(file(targets.iter().map(variant).collect()), Arc::new(device), &options);
    model.map(|model| model.variant().name.clone()).map_err(|error| error.to_string())
}

#[test]
fn the_best_variant_that_runs_is_chosen_unless_another_is_forced() {
    let fleet = ["x86-64-v3", "x86-64-v4+vnni", "aarch64", "x86-64", "x86-64-v4"];
    for machine in ["x86-64", "x86-64-v3", "x86-64-v4", "x86-64-v4+vnni"] {
        assert_eq!(choice(&fleet, machine, None).unwrap(), machine);
    }
    assert_eq!(choice(&fleet, "x86-64-v4+bf16", None).unwrap(), "x86-64-v4");
    assert_eq!(choice(&fleet, "x86-64-v4", Some("x86-64-v3")).unwrap(), "x86-64-v3");
}

#[test]
fn a_variant_that_cannot_run_is_refused_with_the_reason() {
    assert_eq!(
        choice(&["x86-64-v4+vnni", "aarch64"], "x86-64-v3", None).unwrap_err(),
        "the device \"cpu\" (x86-64-v3) cannot run this artifact:\n  \
         its variant x86-64-v4+vnni needs AVX-512, AVX-512 VNNI, which this processor lacks\n  \
         its variant aarch64 is for the aarch64 architecture, not x86-64\n\
         compile the model with `--target x86-64-v3`, or with `--target portable` for mixed machines"
    );
    assert!(choice(&["spirv"], "x86-64", None).unwrap_err().contains("with `--device`"));
    assert!(choice(&["aarch64"], "aarch64", None).unwrap_err().contains("is for plan9, not "));
    assert!(
        choice(&["x86-64", "x86-64-v3"], "x86-64", Some("x86-64-v3")).unwrap_err().contains("needs AVX2")
    );
    assert!(choice(&["x86-64"], "x86-64-v4", Some("x86-64-v3")).unwrap_err().ends_with("it has: x86-64"));
}

#[test]
fn code_that_does_not_load_is_an_error() {
    let variant =
        Variant { code: "not a library".into(), ..layers().variant(precast_artifact::Target::host()) };
    let device = precast_runtime::devices().open("cpu", &Default::default()).unwrap();
    assert!(matches!(
        Model::load(file(vec![variant]), device, &LoadOptions::default()),
        Err(LoadError::Device(_))
    ));
}

#[test]
fn code_for_a_later_kernel_abi_is_passed_over_or_refused() {
    let known = layers().variant("x86-64".parse().unwrap());
    let later = Variant { abi: 7, ..layers().variant("x86-64-v3".parse().unwrap()) };
    let load = |variants| {
        let mut device = Discrete::default();
        device.attributes.target = later.target.clone();
        Model::load(file(variants), Arc::new(device), &LoadOptions::default())
    };
    assert_eq!(load(vec![later.clone(), known]).unwrap().variant().name, "x86-64");
    assert_eq!(
        load(vec![later.clone()]).unwrap_err().to_string(),
        "the device \"cpu\" (x86-64-v3) cannot run this artifact:\n  \
         its variant x86-64-v3 needs version 7 of the kernel ABI, and this precast has version 1\n\
         upgrade precast, or compile the model again with this one"
    );
}

//! Chooses the variant of an artifact that a device will run.

use precast_artifact::{CodeFormat, Feature, Target, VariantSummary, check_kernel_abi};
use precast_device::Attributes;

use crate::LoadError;

/// Why the device cannot run a variant, if it cannot.
fn obstacle(variant: &VariantSummary, device: &Attributes) -> Option<String> {
    let Some(target) = &variant.target else {
        return Some("is for a target that this version of precast does not know".to_owned());
    };
    let Some(format) = variant.format else {
        return Some("has code of a form that this version of precast does not know".to_owned());
    };
    // This machine's CPU may run instructions that its own target has no use for.
    let is_host = device.shares_host_memory && device.target == Target::host();
    let machine = if is_host { &Target::detected() } else { &device.target };
    let missing: Vec<_> = target.missing_on(machine).iter().map(ToString::to_string).collect();
    if target.arch != device.target.arch {
        Some(format!("is for the {} architecture, not {}", target.arch, device.target.arch))
    } else if let Some(os) = variant.required_os().filter(|&os| os != device.os) {
        Some(format!("is for {}, not {}", os.escape_debug(), device.os))
    } else if !missing.is_empty() {
        Some(format!("needs {}, which this processor lacks", missing.join(", ")))
    } else if !device.code_formats.contains(&format) {
        Some(format!("is {format}, which this device does not load"))
    } else {
        check_kernel_abi(variant.abi).err()
    }
}

/// The position of the variant for `wanted`, or else of the one that uses most of the device.
pub fn choose_variant(
    variants: &[VariantSummary],
    device: &Attributes,
    wanted: Option<&Target>,
) -> Result<usize, LoadError> {
    Ok(ranked_variants(variants, device, wanted)?[0])
}

/// The positions of all that would do, from the best. There is at least one.
pub(crate) fn ranked_variants(
    variants: &[VariantSummary],
    device: &Attributes,
    wanted: Option<&Target>,
) -> Result<Vec<usize>, LoadError> {
    let is_wanted = |variant: &VariantSummary| wanted.is_none() || variant.target.as_ref() == wanted;
    let candidates: Vec<_> = variants.iter().filter(|variant| is_wanted(variant)).collect();
    if let (Some(wanted), []) = (wanted, &candidates[..]) {
        let names: Vec<_> = variants.iter().map(|variant| variant.name.escape_debug().to_string()).collect();
        let message = format!("the artifact has no variant for {wanted}; it has: {}", names.join(", "));
        return Err(LoadError::NoVariant(message));
    }
    let runnable =
        (0..variants.len()).filter(|&n| is_wanted(&variants[n]) && obstacle(&variants[n], device).is_none());
    let mut runnable: Vec<_> = runnable.collect();
    runnable.sort_by_key(|&n| variants[n].target.as_ref().map(|target| target.rank(&device.target)));
    if runnable.is_empty() { Err(LoadError::NoVariant(refusal(&candidates, device))) } else { Ok(runnable) }
}

/// What each of the variants lacks, and what to do.
fn refusal(variants: &[&VariantSummary], device: &Attributes) -> String {
    let Attributes { name, target: own, .. } = device;
    let is_linked = variants.iter().any(|variant| variant.format == Some(CodeFormat::Linked));
    if is_linked && !device.code_formats.contains(&CodeFormat::Linked) {
        return "this is the data of a static library, and has no kernels\n\
                help: link the library into a program and call `precast_model_load_static`, \
                or compile the model with `-o` for an artifact that runs by itself"
            .to_owned();
    }
    let explain = |variant: &&VariantSummary| {
        Some(format!("\n  its variant {} {}", variant.name.escape_debug(), obstacle(variant, device)?))
    };
    let targets = || variants.iter().filter_map(|variant| variant.target.as_ref());
    let is_newer =
        |variant: &&VariantSummary| variant.format.is_none() || check_kernel_abi(variant.abi).is_err();
    let advice = if variants.iter().any(is_newer) {
        "upgrade precast, or compile the model again with this one".to_owned()
    } else if targets().any(|target| target.missing_on(own) == [Feature::F64]) {
        "the model computes in f64: export it in f32, or use a device that has f64".to_owned()
    } else if own.is_cpu() && targets().any(|target| !target.is_cpu()) {
        format!("name one that can with `--device`, or compile the model with `--target {own}`")
    } else if own.is_cpu() {
        format!("compile the model with `--target {own}`, or with `--target portable` for mixed machines")
    } else {
        format!("compile the model with `--target {own}`")
    };
    let reasons: String = variants.iter().filter_map(explain).collect();
    format!("the device {name:?} ({own}) cannot run this artifact:{reasons}\n{advice}")
}

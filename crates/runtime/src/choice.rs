//! Chooses the variant of an artifact that a device will run.

use precast_artifact::{Feature, Target, VariantSummary};
use precast_device::Attributes;

use crate::LoadError;

/// Why the device cannot run a variant, if it cannot.
fn obstacle(variant: &VariantSummary, device: &Attributes) -> Option<String> {
    let Some(target) = &variant.target else {
        return Some("is for a target that this version of precast does not know".to_owned());
    };
    let missing: Vec<_> = target.missing_on(&device.target).iter().map(ToString::to_string).collect();
    if target.arch != device.target.arch {
        Some(format!("is for the {} architecture, not {}", target.arch, device.target.arch))
    } else if variant.os != device.os {
        Some(format!("is for {}, not {}", variant.os.escape_debug(), device.os))
    } else {
        (!missing.is_empty()).then(|| format!("needs {}, which this processor lacks", missing.join(", ")))
    }
}

/// The position of the variant for `wanted`, or else of the one that uses most of the device.
pub fn choose_variant(
    variants: &[VariantSummary],
    device: &Attributes,
    wanted: Option<&Target>,
) -> Result<usize, LoadError> {
    let candidates = || {
        variants
            .iter()
            .enumerate()
            .filter(|(_, variant)| wanted.is_none() || variant.target.as_ref() == wanted)
    };
    if let (Some(wanted), None) = (wanted, candidates().next()) {
        let names: Vec<_> = variants.iter().map(|variant| variant.name.escape_debug().to_string()).collect();
        let message = format!("the artifact has no variant for {wanted}; it has: {}", names.join(", "));
        return Err(LoadError::NoVariant(message));
    }
    let runnable = candidates().filter(|(_, variant)| obstacle(variant, device).is_none());
    let best =
        runnable.rev().max_by_key(|(_, variant)| variant.target.as_ref().map(|target| target.features.len()));
    best.map(|(n, _)| n).ok_or_else(|| {
        let explain = |(_, variant): (usize, &VariantSummary)| {
            Some(format!("\n  its variant {} {}", variant.name.escape_debug(), obstacle(variant, device)?))
        };
        let lacks_only_f64 = |(_, variant): (usize, &VariantSummary)| {
            variant.target.as_ref().is_some_and(|target| target.missing_on(&device.target) == [Feature::F64])
        };
        let advice = match candidates().any(lacks_only_f64) {
            true => "the model computes in f64: export it in f32, or use a device that has f64".to_owned(),
            false => format!(
                "compile the model with `--target {}`, or with `--target portable` for mixed machines",
                device.target
            ),
        };
        LoadError::NoVariant(format!(
            "the device {:?} ({}) cannot run this artifact:{}\n{advice}",
            device.name,
            device.target,
            candidates().filter_map(explain).collect::<String>(),
        ))
    })
}

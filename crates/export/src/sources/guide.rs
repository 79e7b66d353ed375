//! The README and the CMake file.

use precast_artifact::Feature;

use super::{Tensor, lines};
use crate::Export;
use crate::folder::File;

const SET_SEED: &str = "Each run draws new random numbers. Unless every boot should draw the same sequence, call\n\
                        `@name@_set_seed(pools, seed)` once, with a number from the board's generator or clock.\n\n";

/// Describes an export whose other files are `files`.
pub fn guide(export: &Export, files: &[File]) -> Vec<File> {
    let (plan, target) = (&export.plan, export.model.target);
    let mut memory = lines(plan.pools.iter().enumerate(), |(n, bytes)| {
        format!("| RAM | `{}` | {bytes} |", export.pool_name(n))
    });
    memory += &lines(plan.constant_pools.iter().enumerate(), |(n, bytes)| {
        format!("| flash | `{}` | {} |", export.constant_pool_name(n), bytes.len())
    });
    let tensors = lines(export.tensors().iter().flatten(), |Tensor { side, index, declared, .. }| {
        let coding = declared.quantisation.map_or(String::new(), |coding| coding.to_string());
        let name = declared.name.escape_debug().to_string().replace(['`', '|'], "?");
        format!("| {side} {index} | `{name}` | `{declared}` | {coding} |")
    });
    let flags = match (target.has(Feature::Helium), target.has(Feature::Dsp)) {
        (true, _) => {
            "Build with `-O2 -mcpu=cortex-m55 -mfloat-abi=hard`. Without Helium it falls back to plain, slow C."
        }
        (_, true) => {
            "Build with `-O2 -mcpu=cortex-m4` or `-mcpu=cortex-m7`. Without the DSP instructions it falls back to plain, slow C."
        }
        _ => "Build with `-O2`, for any little-endian processor of 32 bits or more.",
    };
    let readme = export.fill(
        include_str!("../templates/README.md"),
        &[
            ("target", target),
            ("ram", &export.ram_bytes()),
            ("flash", &export.constant_bytes()),
            ("kernels", &export.model.kernels.len()),
            ("memory", &memory),
            ("tensors", &tensors),
            ("flags", &flags),
            ("set_seed", &export.if_random(SET_SEED)),
        ],
    );
    let sources = files
        .iter()
        .map(|(name, _)| name.as_str())
        .filter(|name| name.ends_with(".c") && !name.contains('/'));
    let cmake = export.fill(
        include_str!("../templates/CMakeLists.txt"),
        &[("sources", &sources.collect::<Vec<_>>().join(" "))],
    );
    vec![("README.md".into(), readme), ("CMakeLists.txt".into(), cmake)]
}

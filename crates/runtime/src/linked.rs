//! Pairs the data of a static library with its kernels, which are part of the program.

use precast_artifact::{ArtifactFile, CodeFormat, Variant};
use precast_cpu::{CpuDriver, StaticTable};
use precast_device::{Attributes, Driver, Kernel};

use crate::LoadError;

/// What `device` can run of `file`, which must be the data that was compiled with `table`.
pub(crate) fn attributes(
    table: &StaticTable,
    file: &ArtifactFile,
    device: &Attributes,
) -> Result<Attributes, LoadError> {
    if device.name != CpuDriver.kind() {
        let message =
            format!("a static library runs on this program's own CPU, and not on {:?}", device.name);
        return Err(LoadError::NoVariant(message));
    } else if file.checksum() != table.data_checksum() {
        return Err(LoadError::Mismatched);
    }
    Ok(Attributes { code_formats: vec![CodeFormat::Linked], ..device.clone() })
}

/// A kernel for each of the variant's entry points.
pub(crate) fn kernels(table: &StaticTable, variant: &Variant) -> Result<Vec<Kernel>, LoadError> {
    table.kernels(&variant.code).ok_or(LoadError::Mismatched)
}

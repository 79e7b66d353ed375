//! From a model to a folder that a program links.

use std::path::Path;

use precast_artifact::Target;
use precast_export::StaticLibrary;

use crate::build::build_for_writing;
use crate::export::write_folder;
use crate::{Error, Files, Options, Source};

/// Compiles a model and writes it into `folder`, which a failure leaves as it was. Gives its variants' targets.
pub fn compile_static_library(
    source: &Source,
    options: &Options,
    name: &str,
    folder: &Path,
) -> Result<Vec<Target>, Error> {
    if let Some(target) = options.distinct_targets().iter().find(|target| !target.is_cpu()) {
        return Err(Error::Input(format!(
            "a static library holds kernels for x86-64 and aarch64 CPUs, and not for {target}\n\
             help: for a GPU or a DSP, write an artifact; for a microcontroller, use `precast export-c`"
        )));
    }
    let library = StaticLibrary::named(name)?;
    Files::of(source, options).exporting(folder).check()?;
    let (artifact, readers) = build_for_writing(source, options)?;
    write_folder(&library.folder(&artifact)?, folder, &readers, options)?;
    Ok(artifact.variants.into_iter().map(|variant| variant.target).collect())
}

//! From a model to an artifact: import once, then compile and build for each target.

use std::path::Path;

use precast_access::Readers;
use precast_artifact::{Arch, Artifact, Target, Variant};
use precast_compiler::Choices;
use precast_emit::Error::UnknownFeature;
use precast_emit::Toolchain;
use precast_tensor::file::Replacement;

use crate::isolate::isolated;
use crate::stages::{assemble_for, find_toolchain, lower_within_limits, package};
use crate::tune::{Winners, tunable_target, tune};
use crate::{Error, Files, Imported, Options, Source};

/// Compiles a model and replaces the file at `out`, which a failure leaves as it was. Gives its variants' targets.
pub fn compile_to_file(source: &Source, options: &Options, out: &Path) -> Result<Vec<Target>, Error> {
    Files::of(source, options).writing([out]).check()?;
    // Better to learn of a missing folder now than after the work. A pipe must be opened only once.
    if out.is_dir() || !out.exists() {
        Replacement::of(out).map_err(Error::writing(out))?;
    }
    let (artifact, readers) = build_for_writing(source, options)?;
    let mut file = Replacement::for_readers(out, &readers).map_err(Error::writing(out))?;
    artifact.write(&mut file).and_then(|()| file.commit()).map_err(Error::writing(out))?;
    Ok(artifact.variants.into_iter().map(|variant| variant.target).collect())
}

/// A model's artifact, and who may read it.
pub(crate) fn build_for_writing(source: &Source, options: &Options) -> Result<(Artifact, Readers), Error> {
    let (artifact, readers) = source.checked(isolated(|| {
        let imported = source.import(options, &[])?;
        Ok((build(&imported, options)?, imported.readers))
    }))?;
    options.note_unmet_precision(&options.distinct_targets());
    if source.is_tflite() {
        options.note_other_signatures(&artifact.interface.metadata);
    }
    options.progress.report("writing", 0, 0);
    Ok((artifact, readers))
}

/// Compiles a model.
pub fn compile(source: &Source, options: &Options) -> Result<Artifact, Error> {
    source.checked(isolated(|| build(&source.import(options, &[])?, options)))
}

pub(crate) fn build(imported: &Imported, options: &Options) -> Result<Artifact, Error> {
    build_with(imported, options, find_toolchain(options)?.as_ref()).map(|(artifact, _)| artifact)
}

/// The artifact, and for each target the tuning results that went into it.
pub(crate) fn build_with(
    imported: &Imported,
    options: &Options,
    toolchain: Option<&Toolchain>,
) -> Result<(Artifact, Vec<Choices>), Error> {
    if let Some(target) = options.targets.iter().find(|target| target.arch == Arch::Microcontroller) {
        return Err(Error::Input(format!("{target} runs no artifact; `precast export-c` writes C for it")));
    }
    let tuned = match &options.tuning {
        Some(tuning) => Some((tunable_target(options)?, tuning)),
        None => None,
    };
    let (mut variants, mut used) = (Vec::<Variant>::new(), Vec::new());
    for target in options.distinct_targets() {
        let choices = match &tuned {
            Some((tuned, tuning)) if *tuned == target => tune(imported, &target, toolchain, options, tuning)?,
            _ => Winners::of(&target, options).load(),
        };
        used.push(choices.clone());
        let others: Vec<_> = variants.iter().flat_map(|variant| variant.constants.clone()).collect();
        let compiled = lower_within_limits(imported, &target, options, choices, false, &others)?;
        match assemble_for(toolchain, compiled, target.clone(), options, &imported.readers) {
            Err(Error::Toolchain(UnknownFeature { program, feature, .. }))
                if is_of_portable(&target, options) =>
            {
                options.note(&format!(
                    "{target} is left out, since {} or its assembler is too old for {feature}; \
                     such processors will run a slower variant",
                    program.display()
                ));
            }
            variant => variants.push(variant?),
        }
    }
    Ok((package(imported, variants), used))
}

/// Whether `target` is one of `portable`, and the others are there to serve its machines.
fn is_of_portable(target: &Target, options: &Options) -> bool {
    let portable = Target::portable(target.arch);
    portable.contains(target) && portable.iter().all(|other| options.targets.contains(other))
}

//! Compiling, and its options.

use std::time::Duration;

use precast::{CompileOptions, LoadOptions, Target};

use crate::boundary::{Out, Result, Status, Text, array, bad_argument, free, guarded, make, needed};
use crate::device::Device;
use crate::model::Model;
use crate::tensor::DlTensor;

/// Changes the options, which a failure leaves as they were.
fn change(
    options: Option<&mut CompileOptions>,
    how: impl FnOnce(CompileOptions) -> Result<CompileOptions>,
) -> Status {
    guarded(|| {
        let options = needed(options, "options")?;
        *options = how(options.clone())?;
        Ok(())
    })
}

fn size(size: impl TryInto<i32>) -> Result<usize> {
    let size = size.try_into().ok().and_then(|size| size.try_into().ok());
    size.ok_or_else(|| bad_argument(format!("a size must be from 0 to {}", i32::MAX)))
}

#[unsafe(no_mangle)]
extern "C" fn precast_options_new(options: Out<CompileOptions>) -> Status {
    make(options, || Ok(CompileOptions::new()))
}

#[unsafe(no_mangle)]
extern "C" fn precast_options_free(options: Option<Box<CompileOptions>>) {
    free(options);
}

#[unsafe(no_mangle)]
extern "C" fn precast_options_set(options: Option<&mut CompileOptions>, name: Text, value: Text) -> Status {
    change(options, |options| {
        let name = name.needed("name")?;
        let (text, path) = (|| value.needed("value"), || value.needed_path("value"));
        let must_be = |what| bad_argument(format!("the option {name:?} must be {what}"));
        let switch = || text()?.parse().map_err(|_| must_be("\"true\" or \"false\""));
        Ok(match name {
            "target" => options.targets(Target::named(text()?)?),
            "signature" => options.signature(text()?),
            "output" => options.output(text()?),
            "feed" => options.feed(text()?),
            "precision" => options.precision(text()?.parse()?),
            "calibrate" => options.calibrate_path(path()?)?,
            "keep_float" => options.keep_float(text()?),
            "direct" => options.direct(switch()?),
            "debug" => options.debug(switch()?),
            "tune" => {
                let budget =
                    text()?.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                options.tune(budget.ok_or_else(|| must_be("a number of seconds"))?)
            }
            "vtcm" => {
                let bytes = text()?.parse().ok().filter(|&bytes| bytes <= 1 << 30);
                options.vtcm(bytes.ok_or_else(|| must_be("a number of bytes, up to 2^30"))?)
            }
            "functions" => options.functions_file(path()?)?,
            "cc" => options.cc(path()?),
            "linker" => options.linker(path()?),
            "emit" => options.emit(path()?),
            _ => {
                let known = "target, signature, output, feed, functions, precision, calibrate, keep_float, direct, debug, tune, vtcm, cc, linker and emit";
                return Err(bad_argument(format!("there is no option {name:?}; there are {known}")));
            }
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_options_dim(options: Option<&mut CompileOptions>, name: Text, value: usize) -> Status {
    change(options, |options| Ok(options.dim(name.needed("name")?, size(value)?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_options_shape(
    options: Option<&mut CompileOptions>,
    input: Text,
    shape: *const i64,
    rank: usize,
) -> Status {
    change(options, |options| {
        // SAFETY: the caller's promise.
        let shape = unsafe { array(shape, rank, "shape") }?.iter().copied().map(size);
        Ok(options.shape(input.needed("input")?, shape.collect::<Result<Vec<_>>>()?))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_options_constant(
    options: Option<&mut CompileOptions>,
    input: Text,
    value: Option<&DlTensor>,
) -> Status {
    change(options, |options| {
        // SAFETY: the caller's promise.
        let value = unsafe { needed(value, "value")?.copy() }?;
        Ok(options.constant(input.needed("input")?, value))
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_compile(path: Text, out: Text, target: Text) -> Status {
    guarded(|| {
        let target = if target.bytes().is_some() { target.needed("target")? } else { "host" };
        compile(path, out, &CompileOptions::new().targets(Target::named(target)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_compile_with(path: Text, out: Text, options: Option<&CompileOptions>) -> Status {
    guarded(|| compile(path, out, needed(options, "options")?))
}

fn compile(path: Text, out: Text, options: &CompileOptions) -> Result {
    Ok(precast::compile(path.needed_path("path")?, out.needed_path("out")?, options)?)
}

#[unsafe(no_mangle)]
extern "C" fn precast_compile_static_library(
    path: Text,
    folder: Text,
    name: Text,
    options: Option<&CompileOptions>,
) -> Status {
    guarded(|| {
        let (path, folder) = (path.needed_path("path")?, folder.needed_path("folder")?);
        Ok(precast::compile_static_library(path, folder, name.needed("name")?, needed(options, "options")?)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn precast_model_load_with(
    path: Text,
    device: Option<&Device>,
    options: Option<&CompileOptions>,
    model: Out<Model>,
) -> Status {
    make(model, || {
        let path = path.needed_path("path")?;
        // A source is never run as an artifact, but is kept in memory, as a model that is loaded by its path is not.
        load(device, options, |load| match load.is_artifact(path) {
            true => precast::Model::from_source(&precast::Source::open(path)?, &load),
            false => precast::Model::load_with(path, &load),
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn precast_model_load_bytes_with(
    bytes: *const u8,
    size: usize,
    device: Option<&Device>,
    options: Option<&CompileOptions>,
    model: Out<Model>,
) -> Status {
    make(model, || {
        // SAFETY: the caller's promise.
        let bytes = unsafe { array(bytes, size, "bytes") }?;
        load(device, options, |load| precast::Model::from_bytes(bytes, &load))
    })
}

fn load(
    device: Option<&Device>,
    options: Option<&CompileOptions>,
    how: impl FnOnce(LoadOptions) -> precast::Result<precast::Model>,
) -> Result<Model> {
    let options = needed(options, "options")?.clone();
    Model::new(device, |load| how(load.compile(options)))
}

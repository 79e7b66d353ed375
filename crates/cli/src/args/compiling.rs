//! The options for compiling, which every command that is given a model takes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use precast::{CompileOptions, Precision, Target, TensorSet};

use super::values::{constant, dim, once_each, seconds, shape};
use crate::terminal;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Compiling")]
pub struct Compiling {
    /// Compile for T: host, portable (any CPU of this architecture), x86-64, x86-64-v3, x86-64-v4 or
    /// aarch64, with features as in x86-64-v4+vnni or aarch64+dotprod+i8mm; cuda-sm75, -sm80, -sm90, spirv or opencl
    /// for GPUs; hexagon-v66, -v68, -v69 or -v73 for a DSP. Repeat it for several variants [default: host]
    #[arg(long = "target", value_name = "T", value_parser = targets)]
    targets: Vec<Targets>,
    /// Compile this signature of a TFLite model, and use its names for inputs and outputs
    #[arg(long, value_name = "KEY")]
    signature: Option<String>,
    /// Compute only this output or inner tensor, or a slice of it, as in 'logits[:, -1:]'. A * stands for any text,
    /// as in 'present.*'. Repeat it for several
    #[arg(long = "output", value_name = "TENSOR")]
    outputs: Vec<OsString>,
    /// Fix a named dynamic dimension, as in batch=1
    #[arg(long = "dim", value_name = "NAME=N", value_parser = dim)]
    dims: Vec<(String, usize)>,
    /// Fix an input's shape, as in image=1x3x224x224
    #[arg(long = "shape", value_name = "INPUT=SHAPE", value_parser = shape)]
    shapes: Vec<(String, Vec<usize>)>,
    /// Fix an input's value, from a .npy or .pb file
    #[arg(long = "const", value_name = "INPUT=TENSOR", value_parser = constant)]
    constants: Vec<(String, PathBuf)>,
    /// Turn this input, which has an initialiser, into one that every run supplies. Only an artifact needs this
    #[arg(long = "feed", value_name = "INPUT")]
    fed: Vec<String>,
    /// Read the definitions of custom operators from a file of ONNX functions. Repeat it for several files
    #[arg(long, value_name = "FILE")]
    functions: Vec<PathBuf>,
    /// The precision of matrix multiplications and convolutions. f16 is faster on GPUs, tf32 on NVIDIA GPUs, and
    /// bf16 on NVIDIA GPUs and on CPUs with +bf16. int8 and int4 quantise the model, for any target
    #[arg(long, value_name = "P", default_value = "f32")]
    #[arg(value_parser = PossibleValuesParser::new(["f32", "tf32", "bf16", "f16", "int8", "int4"]).try_map(|name| name.parse::<Precision>()))]
    precision: Precision,
    /// Calibrate quantisation on typical inputs: a folder with a file for each sample, or one file with the
    /// samples stacked along the first axis
    #[arg(long, value_name = "SAMPLES")]
    calibrate: Option<PathBuf>,
    /// Leave this node in float when quantising. Repeat it for several nodes
    #[arg(long, value_name = "NODE")]
    keep_float: Vec<String>,
    /// Do not use Winograd's method for 3×3 convolutions. They are then slower, but the artifact is smaller
    #[arg(long)]
    direct: bool,
    /// First spend this long searching for faster schedules on the device. Later compiles reuse the results
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    tune: Option<Duration>,
    /// The C compiler [default: $PRECAST_CC, else gcc, cc, clang or zig]
    #[arg(long, value_name = "PROGRAM")]
    cc: Option<PathBuf>,
    /// The linker for Hexagon [default: $HEXAGON_TOOLCHAIN/bin/hexagon-link, else lld]
    #[arg(long, value_name = "PROGRAM")]
    linker: Option<PathBuf>,
    /// How much VTCM a Hexagon target may use [default: the least that a chip of its architecture has]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(..=1 << 30))]
    vtcm: Option<u32>,
    /// Print each link command
    #[arg(short, long)]
    verbose: bool,
    /// Write the IR after each pass, and the generated code, into DIR
    #[arg(long, value_name = "DIR")]
    emit: Option<PathBuf>,
    /// Keep kernel names and source lines for gdb and perf. On Hexagon, also check alignment
    #[arg(long)]
    debug: bool,
}

/// What one `--target` stands for.
#[derive(Clone, PartialEq)]
struct Targets(Vec<Target>);

fn targets(text: &str) -> Result<Targets, precast::Error> {
    Target::named(text).map(Targets)
}

impl Compiling {
    /// The path that `-o` has `given`. Without that flag, a lone `--output` is its long form if `is_path` says so.
    pub fn destination(&mut self, given: Option<PathBuf>, is_path: impl Fn(&str) -> bool) -> Option<PathBuf> {
        let is_long_form = matches!(&self.outputs[..], [lone] if is_path(&lone.to_string_lossy()));
        given.or_else(|| self.outputs.pop_if(|_| is_long_form).map(Into::into))
    }

    /// The same for a command that must have one, and takes any name that is not plainly a slice or a pattern.
    pub fn required_destination(&mut self, given: Option<PathBuf>) -> PathBuf {
        self.destination(given, |text| !text.ends_with([']', '*'])).unwrap_or_else(|| {
            let message = "--output chooses tensors here, so -o must say where to write\n";
            clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, message).exit()
        })
    }

    /// The options, tuning on `inputs` if there are any.
    pub fn options(&self, inputs: Option<&TensorSet>) -> Result<CompileOptions> {
        let mut options = CompileOptions::new()
            .targets(self.targets.iter().flat_map(|targets| targets.0.clone()))
            .precision(self.precision)
            .direct(self.direct)
            .debug(self.debug)
            .verbose(self.verbose)
            .notes(terminal::note)
            .progress(terminal::progress);
        if let Some(signature) = &self.signature {
            options = options.signature(signature);
        }
        options =
            self.outputs.iter().fold(options, |options, tensor| options.output(tensor.to_string_lossy()));
        for (name, size) in once_each("--dim", &self.dims)? {
            options = options.dim(name, *size);
        }
        for (input, shape) in once_each("--shape", &self.shapes)? {
            options = options.shape(input, shape.clone());
        }
        for (input, path) in once_each("--const", &self.constants)? {
            options = options.constant_file(input, path)?;
        }
        options = self.fed.iter().fold(options, CompileOptions::feed);
        options = self.functions.iter().try_fold(options, CompileOptions::functions_file)?;
        if let Some(samples) = &self.calibrate {
            options = options.calibrate_path(samples)?;
        }
        options = self.keep_float.iter().fold(options, CompileOptions::keep_float);
        if let Some(budget) = self.tune {
            options = match inputs {
                Some(inputs) => options.tune_on(budget, inputs.clone()),
                None => options.tune(budget),
            };
        }
        if let Some(program) = &self.cc {
            options = options.cc(program);
        }
        if let Some(program) = &self.linker {
            options = options.linker(program);
        }
        if let Some(bytes) = self.vtcm {
            options = options.vtcm(bytes);
        }
        if let Some(folder) = &self.emit {
            options = options.emit(folder);
        }
        Ok(options)
    }

    /// Refuses the options that can no longer change anything, if `file` is already compiled.
    /// Sizes still have a use where they shape `seeded` inputs.
    pub fn check_use_on(&self, file: &Path, is_artifact: bool, seeded: bool) -> Result<()> {
        let (dims, shapes) =
            if seeded { (self.dims.clone(), self.shapes.clone()) } else { Default::default() };
        ensure!(
            *self == Self { dims, shapes, ..Self::default() } || !is_artifact,
            "{} is already compiled, so options for compiling can have no effect\n\
             help: give the model itself, or leave them out; --variant chooses among an artifact's targets",
            file.display()
        );
        Ok(())
    }
}

//! The options for compiling, which every command that is given a model takes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use precast::{CompileOptions, Precision, Target, Tensor};
use precast_artifact::{Arch, Extent, Feature, Interface};
use precast_driver::Files;

use super::values::{constant, dim, once_each, seconds, shape};
use crate::terminal;

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Compiling")]
pub struct Compiling {
    /// Compile for T: host, portable (any CPU of this architecture), x86-64, x86-64-v3, x86-64-v4 or
    /// aarch64, with features as in x86-64-v4+vnni; spirv or opencl for GPUs; hexagon-v66, -v68, -v69 or
    /// -v73 for a DSP. Repeat it for several variants [default: host]
    #[arg(long = "target", value_name = "T", value_parser = targets)]
    targets: Vec<Targets>,
    /// Fix a named size, as in batch=1
    #[arg(long = "dim", value_name = "NAME=N", value_parser = dim)]
    dims: Vec<(String, usize)>,
    /// Fix an input's shape, as in image=1x3x224x224
    #[arg(long = "shape", value_name = "INPUT=SHAPE", value_parser = shape)]
    shapes: Vec<(String, Vec<usize>)>,
    /// Fix an input's value, from a .npy or .pb file
    #[arg(long = "const", value_name = "INPUT=TENSOR", value_parser = constant)]
    constants: Vec<(String, PathBuf)>,
    /// The least precision that products may have. bf16 is faster where the target has +bf16, and f16 on GPUs
    #[arg(long, value_name = "P", value_enum, default_value_t)]
    precision: Width,
    /// Do without Winograd's method, which makes 3×3 convolutions faster and their weights larger
    #[arg(long)]
    direct: bool,
    /// First measure other schedules on the device for this long. Later compiles reuse the winners
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    tune: Option<Duration>,
    /// The C compiler [default: $PRECAST_CC, else gcc, cc or clang]
    #[arg(long, value_name = "PROGRAM")]
    cc: Option<PathBuf>,
    /// The linker for Hexagon [default: $HEXAGON_TOOLCHAIN/bin/hexagon-link, else lld]
    #[arg(long, value_name = "PROGRAM")]
    linker: Option<PathBuf>,
    /// How much VTCM a Hexagon target may use [default: all that its architecture has]
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(..=1 << 30))]
    vtcm: Option<u32>,
    /// Show the linker, the library and its objects
    #[arg(short, long)]
    verbose: bool,
    /// Write the IR after each pass, and the generated code, into DIR
    #[arg(long, value_name = "DIR")]
    emit: Option<PathBuf>,
    /// Keep kernel names and source lines for gdb and perf. On Hexagon, also check alignment
    #[arg(long)]
    debug: bool,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Width {
    #[default]
    F32,
    Bf16,
    F16,
}

/// What one `--target` stands for.
#[derive(Clone, PartialEq)]
struct Targets(Vec<Target>);

fn targets(text: &str) -> Result<Targets, precast::Error> {
    Target::named(text).map(Targets)
}

impl Compiling {
    pub fn options(&self) -> Result<CompileOptions> {
        let mut options = self.options_without_constants()?;
        for (input, path) in once_each("--const", &self.constants)? {
            options = options.constant(input, Tensor::read(path)?);
            options.as_mut().keep_as_private_as(path);
        }
        Ok(options)
    }

    /// The files that compiling or loading `model` reads and writes.
    pub fn files(&self, model: &Path) -> Result<Files> {
        let files = Files::new(Some(model), self.options_without_constants()?.as_ref());
        Ok(files.reading(self.constants.iter().map(|(_, path)| path), "the value of a --const"))
    }

    fn options_without_constants(&self) -> Result<CompileOptions> {
        let targets = self.targets.iter().flat_map(|targets| targets.0.clone());
        let mut options = CompileOptions::new().targets(targets).direct(self.direct).debug(self.debug);
        options = options.precision(match self.precision {
            Width::F32 => Precision::F32,
            Width::Bf16 => Precision::Bf16,
            Width::F16 => Precision::F16,
        });
        for (name, size) in once_each("--dim", &self.dims)? {
            options = options.dim(name, *size);
        }
        for (input, shape) in once_each("--shape", &self.shapes)? {
            options = options.shape(input, shape.clone());
        }
        options = self.tune.into_iter().fold(options, CompileOptions::tune);
        options = self.cc.iter().fold(options, CompileOptions::cc);
        options = self.linker.iter().fold(options, CompileOptions::linker);
        options = self.vtcm.into_iter().fold(options, CompileOptions::vtcm);
        options = self.emit.iter().fold(options, CompileOptions::emit);
        options.as_mut().notes = Some(terminal::note);
        options.as_mut().verbose = self.verbose;
        Ok(options.progress(terminal::progress))
    }

    /// Whether products are asked for in a narrower type than f32.
    pub fn wants_narrow_products(&self) -> bool {
        self.precision != Width::F32
    }

    /// Says so if such a type was asked for and none of `targets` has it.
    pub fn note_unmet_precision<'a>(&self, targets: impl IntoIterator<Item = &'a precast_artifact::Target>) {
        let mut targets = targets.into_iter();
        terminal::note(match self.precision {
            Width::Bf16 if !targets.any(|target| target.has(Feature::Bf16)) => {
                "--precision bf16 changes nothing: it needs a target with +bf16, such as x86-64-v4+vnni+bf16"
            }
            Width::F16 if !targets.any(|target| target.arch == Arch::Gpu) => {
                "--precision f16 changes nothing: it needs a GPU's target, spirv or opencl"
            }
            _ => return,
        });
    }

    /// Whether the targets are left to this machine's CPU.
    pub fn is_for_host(&self) -> bool {
        self.targets.iter().all(|targets| targets.0 == [Target::host()])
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

    /// Says which of the sizes for seeded inputs name nothing in an artifact, which no importer has seen to.
    pub fn note_idle_sizes(&self, interface: &Interface) {
        let extents: Vec<_> = interface.inputs.iter().flat_map(|input| &input.shape).collect();
        for (name, _) in &self.dims {
            if !extents.contains(&&Extent::Named(name.clone())) {
                terminal::note(&format!(
                    "--dim {name} changes nothing: the artifact has no symbolic size of that name"
                ));
            }
        }
        for (name, _) in &self.shapes {
            if !interface.inputs.iter().any(|input| input.name == *name) {
                terminal::note(&format!(
                    "--shape {name} changes nothing: the artifact has no input of that name"
                ));
            }
        }
    }
}

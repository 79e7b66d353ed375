//! The options that several commands share.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use precast::{CompileOptions, LoadOptions, Model, Precision, Target, Tensor};
use precast_artifact::{Arch, Feature, Interface};
use precast_driver::{Source, match_inputs, seeded_inputs};
use precast_tensor::MAX_EXTENT;
use precast_tensor::file::{Role, Stored, read_set, read_tensor};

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
    /// Do without Winograd and Strassen, which mix neighbouring values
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

impl Compiling {
    pub fn options(&self) -> Result<CompileOptions> {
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
        for (input, path) in once_each("--const", &self.constants)? {
            options = options.constant(input, Tensor::read(path)?);
        }
        options = self.tune.into_iter().fold(options, CompileOptions::tune);
        options.as_mut().notes = Some(terminal::note);
        options = self.cc.iter().fold(options, CompileOptions::cc);
        options = self.linker.iter().fold(options, CompileOptions::linker);
        options = self.vtcm.into_iter().fold(options, CompileOptions::vtcm);
        options.as_mut().verbose = self.verbose;
        options = self.emit.iter().fold(options, CompileOptions::emit);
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
    pub fn check_use_on(&self, file: &Path, seeded: bool) -> Result<()> {
        let (dims, shapes) =
            if seeded { (self.dims.clone(), self.shapes.clone()) } else { Default::default() };
        ensure!(
            *self == Self { dims, shapes, ..Self::default() } || !is_artifact(file),
            "{} is already compiled, so options for compiling can have no effect\n\
             help: give the model itself, or leave them out; --variant chooses among an artifact's targets",
            file.display()
        );
        Ok(())
    }
}

/// A pipe can be read only once, so it is taken to be a model.
pub fn is_artifact(file: &Path) -> bool {
    file.is_file() && Source::open(file).is_ok_and(|source| source.is_artifact())
}

/// The pairs by name, unless one name has two values.
pub fn once_each<'a, T: PartialEq>(flag: &str, pairs: &'a [(String, T)]) -> Result<BTreeMap<&'a str, &'a T>> {
    let mut values = BTreeMap::new();
    for (name, value) in pairs {
        if values.insert(name.as_str(), value).is_some_and(|earlier| earlier != value) {
            bail!("{flag} gives {name:?} two values");
        }
    }
    Ok(values)
}

#[derive(clap::Args)]
pub struct DeviceChoice {
    /// The device, as `precast devices` names it, or remote://HOST:PORT/DEVICE [default: cpu]
    #[arg(long = "device", value_name = "D")]
    name: Option<String>,
    /// The folder of keys for a remote device
    #[arg(long, value_name = "DIR")]
    keys: Option<PathBuf>,
    /// How many threads to use [default: as many as the process may run]
    #[arg(long, value_name = "N", value_parser = threads)]
    threads: Option<NonZeroUsize>,
}

impl DeviceChoice {
    pub fn is_given(&self) -> bool {
        self.name.is_some()
    }

    pub fn options(&self) -> LoadOptions {
        let options = LoadOptions::new().threads(self.threads.map_or(0, NonZeroUsize::get));
        self.keys.iter().fold(self.name.iter().fold(options, LoadOptions::device), LoadOptions::keys)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Running")]
pub struct Running {
    /// The inputs: a .npz or .safetensors file keyed by name, or a folder of input_N.pb
    #[arg(long = "inputs", value_name = "SET")]
    set: Option<PathBuf>,
    /// One input, from a .npy or .pb file. INPUT= may be left out where the model has only one
    #[arg(short = 'i', long = "input", value_name = "INPUT=TENSOR")]
    tensors: Vec<String>,
    #[command(flatten)]
    device: DeviceChoice,
    /// Use the variant for this target, and not the best one that the device can run
    #[arg(long, value_name = "T")]
    variant: Option<Target>,
}

/// The tensors that the command line names.
pub struct Given {
    set: Vec<Stored>,
    named: Vec<Stored>,
}

impl Running {
    /// Loads a file, which is compiled if it is a model.
    pub fn load(&self, file: &Path, given: &Given, compiling: &Compiling) -> Result<Model> {
        let mut compile = compiling.options()?;
        if let Some(tuning) = &mut compile.as_mut().tuning {
            tuning.inputs = self.has_inputs().then(|| (given.set.clone(), given.named.clone()));
        }
        let options = self.variant.iter().cloned().fold(self.device.options(), LoadOptions::variant);
        let model = Model::load_with(file, &options.compile(compile))?;
        terminal::end_progress();
        compiling.note_unmet_precision(&model.as_ref().variant().target);
        Ok(model)
    }

    pub fn has_inputs(&self) -> bool {
        self.set.is_some() || !self.tensors.is_empty()
    }

    /// Reads the inputs' files. This comes before compiling, so that a slip costs no wait.
    pub fn read_inputs(&self) -> Result<Given> {
        let set = self.set.as_ref().map(|path| read_set(path, Role::Input)).transpose()?.unwrap_or_default();
        let read = |text: &String| {
            let (name, path) = named_file(text);
            Ok(Stored { name: name.map(str::to_owned), position: None, tensor: read_tensor(path)? })
        };
        Ok(Given { set, named: self.tensors.iter().map(read).collect::<Result<_>>()? })
    }

    /// The inputs that were given, or if none was, random ones.
    pub fn given_or_seeded(
        &self,
        given: Given,
        interface: &Interface,
        compiling: &Compiling,
    ) -> Result<Vec<Tensor>> {
        if self.has_inputs() {
            return given.matched(interface);
        }
        let tensors = seeded_inputs(interface, compiling.options()?.as_ref(), &mut |text| {
            terminal::note(&format!("{text}; --inputs gives real ones"))
        })?;
        Ok(tensors.into_iter().map(Tensor::from).collect())
    }
}

impl Given {
    /// The tensor for each input, in order.
    pub fn matched(self, interface: &Interface) -> Result<Vec<Tensor>> {
        let tensors = match_inputs(interface, self.set, self.named, &mut |text| terminal::note(&text))?;
        Ok(tensors.into_iter().map(Tensor::from).collect())
    }
}

/// Each of the model's inputs with its tensor.
pub fn lend<'a>(model: &'a Model, tensors: &'a [Tensor]) -> Vec<precast::Input<'a>> {
    model.inputs().iter().zip(tensors).map(|(port, tensor)| precast::Input::new(&port.name, tensor)).collect()
}

/// Splits `NAME=FILE`. Either may hold an `=` of its own, so the file that exists decides.
fn named_file(text: &str) -> (Option<&str>, &Path) {
    let splits = text.match_indices('=').map(|(at, _)| (Some(&text[..at]), Path::new(&text[at + 1..])));
    let readings: Vec<_> = splits.chain([(None, Path::new(text))]).collect();
    *readings.iter().find(|(_, path)| path.exists()).unwrap_or(&readings[0])
}

fn targets(text: &str) -> Result<Targets, precast::Error> {
    Target::named(text).map(Targets)
}

fn size(text: &str) -> Result<usize, String> {
    let size = text.trim().parse().ok().filter(|&size| size <= MAX_EXTENT as usize);
    size.ok_or_else(|| format!("`{text}` is not a size from 0 to {MAX_EXTENT}"))
}

fn dim(text: &str) -> Result<(String, usize), String> {
    let (name, value) = text.rsplit_once('=').ok_or("write it as NAME=N, as in batch=1")?;
    Ok((name.into(), size(value)?))
}

fn shape(text: &str) -> Result<(String, Vec<usize>), String> {
    let (input, sizes) = text.rsplit_once('=').ok_or("write it as INPUT=SHAPE, as in image=1x3x224x224")?;
    // Shapes are often pasted from Python or from `inspect`.
    let sizes = sizes.trim_matches(['[', ']', '(', ')']).split_terminator(['x', 'X', '×', ',']);
    Ok((input.into(), sizes.map(size).collect::<Result<_, _>>()?))
}

fn constant(text: &str) -> Result<(String, PathBuf), &'static str> {
    let (input, path) = named_file(text);
    Ok((input.ok_or("write it as INPUT=TENSOR, as in axes=axes.npy")?.into(), path.into()))
}

fn threads(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse()
        .ok()
        .filter(|threads: &NonZeroUsize| threads.get() <= 1024)
        .ok_or("it must be a number from 1 to 1024")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    Duration::try_from_secs_f64(amount(text)?).map_err(|_| "that is too long")
}

/// A number that is finite and not negative.
pub fn amount(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or("it must be a number, 0 or more")
}

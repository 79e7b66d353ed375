//! Compiling a model to a file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use precast_driver::{Options, Progress, Source, Tuning};

use crate::{Error, Result, Target, Tensor};

/// Compiles the ONNX or TFLite model at `model` into an artifact at `out`. This needs a C compiler; running
/// the artifact does not. A failure leaves the file at `out` as it was.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))?;
/// # let folder = tempfile::tempdir()?;
/// # let out = folder.path().join("digits.precast");
/// use precast::{CompileOptions, Dim, Model, Target};
///
/// let options = CompileOptions::new().targets(Target::portable()).dim("batch", 1);
/// precast::compile("model.onnx", &out, &options)?;
/// assert_eq!(Model::load(&out)?.inputs()[0].shape[0], Dim::Fixed(1));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn compile(model: impl AsRef<Path>, out: impl AsRef<Path>, options: &CompileOptions) -> Result<()> {
    Source::open(model.as_ref())
        .and_then(|source| precast_driver::compile_to_file(&source, &options.0, out.as_ref()))
        .map_err(Error::driver)
}

/// Links all later code for Hexagon with `link`, unless [`CompileOptions::linker`] names a program.
///
/// `link` is given the file to write, the objects, and the flags that a linker like `ld` would take.
/// It is called twice for a variant: for the emulator's program, and then for the library. `name`
/// shows in messages, and is all that the compile cache knows of `link`.
///
/// ```
/// use std::{io, process::Command};
///
/// precast::register_linker("eld", |output, objects, flags| {
///     let status = Command::new("ld.eld").args(flags).arg("-o").arg(output).args(objects).status()?;
///     if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
/// });
/// ```
pub fn register_linker(
    name: impl Into<String>,
    link: impl Fn(&Path, &[PathBuf], &[&str]) -> io::Result<()> + Send + Sync + 'static,
) {
    precast_driver::register_linker(name.into(), Arc::new(link));
}

/// The least precision that the operands of matrix products and convolutions may have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// As the model has them.
    #[default]
    F32,
    /// `bf16`, in the variants whose targets have instructions for it. Sums stay in `f32`.
    Bf16,
    /// `f16`, in the variants for GPUs. Sums stay in `f32`.
    F16,
}

/// How to compile a model. By default it is for this machine, with its sizes left symbolic.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct CompileOptions(pub(crate) Options);

impl CompileOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a variant for each target. Loading takes the best one that the device can run.
    pub fn targets(mut self, targets: impl IntoIterator<Item = Target>) -> Self {
        self.0.targets.extend(targets.into_iter().map(|target| target.0));
        self
    }

    /// Fixes the size that the model calls `name`.
    pub fn dim(mut self, name: impl Into<String>, size: usize) -> Self {
        self.0.dims.insert(name.into(), size);
        self
    }

    /// Fixes the whole shape of an input.
    pub fn shape(mut self, input: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.0.shapes.insert(input.into(), shape.into());
        self
    }

    /// Fixes the value of an input, which runs then leave out. An input that decides a rank or an
    /// axis needs this.
    pub fn constant(mut self, input: impl Into<String>, value: Tensor) -> Self {
        self.0.constants.insert(input.into(), value.0);
        self
    }

    /// Trades accuracy for speed.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.0.precision = match precision {
            Precision::F32 => precast_driver::Precision::F32,
            Precision::Bf16 => precast_driver::Precision::Bf16,
            Precision::F16 => precast_driver::Precision::F16,
        };
        self
    }

    /// Does without Winograd's method, which makes 3×3 convolutions faster and their weights larger.
    pub fn direct(mut self, direct: bool) -> Self {
        self.0.direct = direct;
        self
    }

    /// First spends up to `budget` measuring other schedules on this machine, on random inputs. The
    /// winners are kept in the compile cache, where every later compile finds them.
    pub fn tune(mut self, budget: Duration) -> Self {
        self.0.tuning = Some(Tuning { budget, inputs: None });
        self
    }

    /// Keeps kernel names and source lines for debuggers and profilers.
    pub fn debug(mut self, debug: bool) -> Self {
        self.0.debug = debug;
        self
    }

    /// Uses this C compiler, and not the one that `PRECAST_CC` names or the PATH has.
    pub fn cc(mut self, program: impl Into<PathBuf>) -> Self {
        self.0.cc = Some(program.into());
        self
    }

    /// Links code for Hexagon with this program, and not with lld or the SDK's linker.
    pub fn linker(mut self, program: impl Into<PathBuf>) -> Self {
        self.0.linker = Some(program.into());
        self
    }

    /// Lets code for Hexagon use this much VTCM, and not all that its architecture has.
    pub fn vtcm(mut self, bytes: u32) -> Self {
        self.0.vtcm = Some(bytes);
        self
    }

    /// Writes the IR after each pass, and the generated code, into a folder.
    pub fn emit(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.emit = Some(folder.into());
        self
    }

    /// Tells `listener` what is being done, how many of its parts are finished, and how many there
    /// are, or 0 if it has none.
    pub fn progress(mut self, listener: impl Fn(&str, usize, usize) + Send + Sync + 'static) -> Self {
        self.0.progress = Progress::new(listener);
        self
    }
}

#[doc(hidden)]
impl AsRef<Options> for CompileOptions {
    fn as_ref(&self) -> &Options {
        &self.0
    }
}

#[doc(hidden)]
impl AsMut<Options> for CompileOptions {
    fn as_mut(&mut self) -> &mut Options {
        &mut self.0
    }
}

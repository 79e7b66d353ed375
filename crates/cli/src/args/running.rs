//! The options for running: the device, the variant and the inputs.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use precast::{CompileOptions, Files, Input, LoadOptions, Target, Tensor, TensorSet};

use super::compiling::Compiling;
use super::values::{named_file, threads};

#[derive(clap::Args)]
pub struct DeviceChoice {
    /// The device, as `precast devices` names it, or remote://HOST:PORT/DEVICE [default: cpu]
    #[arg(long = "device", value_name = "D")]
    name: Option<String>,
    /// The folder of keys for a remote device
    #[arg(long, value_name = "DIR")]
    keys: Option<PathBuf>,
    /// The most threads for one run [default: one for each physical core that the process may use]
    #[arg(long, value_name = "N", value_parser = threads)]
    threads: Option<NonZeroUsize>,
}

impl DeviceChoice {
    pub fn is_given(&self) -> bool {
        self.name.is_some()
    }

    pub fn options(&self) -> LoadOptions {
        let mut options = LoadOptions::new().threads(self.threads.map_or(0, NonZeroUsize::get));
        if let Some(name) = &self.name {
            options = options.device(name);
        }
        if let Some(keys) = &self.keys {
            options = options.keys(keys);
        }
        options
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
    /// Seed the model's random operators [default: a new seed every time, or 0 for verify]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Run the file as an artifact, even if it is not named NAME.precast or another user could have
    /// written it. An artifact is native code, so say this only of one that you trust
    #[arg(long)]
    artifact: bool,
}

/// What the command line says of a run.
pub struct Job {
    /// The tensors that it names, if it names any.
    pub inputs: Option<TensorSet>,
    pub compile: CompileOptions,
    pub load: LoadOptions,
    /// The model, the inputs and all else that is read, for the command to add its outputs to.
    pub files: Files,
}

impl Running {
    /// Reads the inputs' files. This comes before compiling, so that a slip costs no wait.
    pub fn job(&self, model: &Path, compiling: &Compiling) -> Result<Job> {
        let mut inputs = self.set.as_ref().map(TensorSet::read_inputs).transpose()?;
        for (name, path) in self.tensors.iter().map(|text| named_file(text)) {
            inputs = Some(inputs.unwrap_or_default().with(name, Tensor::read(path)?));
        }
        let compile = compiling.options(inputs.as_ref())?;
        let mut load = self.device.options().artifact(self.artifact).compile(compile.clone());
        if let Some(variant) = &self.variant {
            load = load.variant(variant.clone());
        }
        if let Some(seed) = self.seed {
            load = load.seed(seed);
        }
        let read = self.tensors.iter().map(|text| named_file(text).1).chain(self.set.as_deref());
        let files = read.fold(Files::new(model, &load), Files::inputs);
        Ok(Job { inputs, compile, load, files })
    }
}

/// Named tensors as a run's inputs.
pub fn lend(tensors: &[(String, Tensor)]) -> Vec<Input<'_>> {
    tensors.iter().map(|(name, tensor)| Input::new(name, tensor)).collect()
}

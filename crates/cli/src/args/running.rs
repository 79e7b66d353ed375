//! The options for running: the device, the variant and the inputs.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::Result;
use precast::{LoadOptions, Model, Target, Tensor};
use precast_artifact::{Interface, is_artifact_name};
use precast_driver::{Files, Source, match_inputs, seeded_inputs};
use precast_tensor::file::{Role, Stored, read_set, read_tensor};

use super::Compiling;
use super::values::{named_file, threads};
use crate::terminal;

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

    /// `files`, and the keys.
    pub fn add_files(&self, files: Files) -> Files {
        let (is_key, what) =
            (|name: &str| name.ends_with(".key") || name.ends_with(".crt"), "one of the keys");
        let clients = self.keys.as_ref().map(|keys| keys.join("clients"));
        files.reading_in(self.keys.as_deref(), is_key, what).reading_in(clients.as_deref(), is_key, what)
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
    /// Make the numbers that the model's random operators draw repeatable [default: new ones every time]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Run the file as an artifact, though it is not named NAME.precast or another user could have
    /// written it. An artifact is native code, so say this only of one that you trust
    #[arg(long)]
    artifact: bool,
}

/// The tensors that the command line names.
pub struct Given {
    set: Vec<Stored>,
    named: Vec<Stored>,
}

impl Running {
    /// `files`, and the inputs and the keys.
    pub fn add_files(&self, files: Files) -> Files {
        let (tensors, what) = (self.tensors.iter().map(|text| named_file(text).1), "an input of the run");
        let is_input = |name: &str| Role::Input.position(name).is_some();
        self.device.add_files(files).reading(tensors, what).reading_in(self.set.as_deref(), is_input, what)
    }

    /// Whether [`load`](Self::load) takes `file` to be an artifact.
    pub fn is_artifact(&self, file: &Path) -> bool {
        self.artifact || is_artifact_name(file)
    }

    /// Loads a file, which is compiled if it is a model.
    pub fn load(&self, file: &Path, given: &Given, compiling: &Compiling) -> Result<Model> {
        self.load_by(|options| Model::load_with(file, &options.artifact(self.artifact)), given, compiling)
    }

    /// The same for a model that has been read already.
    pub fn load_source(&self, source: &Source, given: &Given, compiling: &Compiling) -> Result<Model> {
        self.load_by(|options| Model::from_source(source, &options), given, compiling)
    }

    fn load_by(
        &self,
        load: impl FnOnce(LoadOptions) -> precast::Result<Model>,
        given: &Given,
        compiling: &Compiling,
    ) -> Result<Model> {
        let mut compile = compiling.options()?;
        if let Some(tuning) = &mut compile.as_mut().tuning {
            tuning.inputs = self.has_inputs().then(|| (given.set.clone(), given.named.clone()));
        }
        let options = self.variant.iter().cloned().fold(self.device.options(), LoadOptions::variant);
        let model = load(options.compile(compile))?;
        if let Some(seed) = self.seed {
            model.set_seed(seed);
        }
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

//! A loaded model, which any number of threads can run at once.

use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use precast_artifact::{ArtifactFile, Interface, Program, Target, VariantSummary};
use precast_device::{Cancellation, Device, DeviceError};
use precast_tensor::Tensor;

use crate::executable::{Executable, load_kernels};
use crate::idle::IdleSessions;
use crate::{
    DeviceTensor, Input, LoadError, RandomSequence, RunError, Session, StaticTable, WritableTensor, choice,
    linked,
};

/// How to load a model.
#[derive(Clone, Debug, Default)]
pub struct LoadOptions {
    /// The variant to use, in place of the best one that the device can run.
    pub variant: Option<Target>,
    /// How many threads may check the weights. By default, as many as this process can run.
    pub threads: Option<NonZeroUsize>,
    /// A sequence to share with other models, in place of one of its own.
    pub sequence: Option<Arc<RandomSequence>>,
    /// The kernels, if the artifact is the data of a static library.
    pub table: Option<&'static StaticTable>,
}

/// A model on a device.
pub struct Model {
    executable: Arc<Executable>,
    variant: VariantSummary,
    sequence: Arc<RandomSequence>,
    idle: IdleSessions,
}

impl Model {
    /// Loads an artifact, using its weights where they lie if the device can.
    ///
    /// An artifact holds native code: load only those that you would run as a program.
    pub fn load(artifact: Bytes, device: Arc<dyn Device>, options: &LoadOptions) -> Result<Self, LoadError> {
        Self::load_file(&ArtifactFile::parse(artifact)?, device, options)
    }

    /// The same, reading only the variant that is chosen. The model makes no later use of `file`.
    pub fn load_file(
        file: &ArtifactFile,
        device: Arc<dyn Device>,
        options: &LoadOptions,
    ) -> Result<Self, LoadError> {
        Self::load_as(file, device, options, |_| file.interface().clone())
    }

    /// Loads an artifact as a model whose inputs and outputs are those of its program: codes for strings, and the
    /// parts of each sequence and optional.
    pub fn load_parts(file: &ArtifactFile, device: Arc<dyn Device>) -> Result<Self, LoadError> {
        Self::load_as(file, device, &LoadOptions::default(), |program| Interface::of(program, Vec::new()))
    }

    fn load_as(
        file: &ArtifactFile,
        device: Arc<dyn Device>,
        options: &LoadOptions,
        interface: impl Fn(&Program) -> Interface,
    ) -> Result<Self, LoadError> {
        let attributes = match options.table {
            Some(table) => &linked::attributes(table, file, device.attributes())?,
            None => device.attributes(),
        };
        let ranked = choice::ranked_variants(&file.variants(), attributes, options.variant.as_ref())?;
        let load = |chosen| Self::load_variant(file, chosen, device.clone(), options, &interface);
        // Only its driver can tell whether a device has room for each kernel.
        ranked[1..].iter().fold(load(ranked[0]), |outcome, &next| match outcome {
            Err(LoadError::Device(DeviceError::BeyondLimits { .. })) => load(next),
            outcome => outcome,
        })
    }

    fn load_variant(
        file: &ArtifactFile,
        chosen: usize,
        device: Arc<dyn Device>,
        options: &LoadOptions,
        interface: impl Fn(&Program) -> Interface,
    ) -> Result<Self, LoadError> {
        let threads = options.threads.or_else(|| std::thread::available_parallelism().ok());
        let variant = file.variant(chosen, threads.map_or(1, NonZeroUsize::get))?;
        let plan = file.plan(chosen, &variant.program)?;
        let idle = IdleSessions::new(device.attributes().memory_bytes);
        let kernels = match options.table {
            Some(table) => linked::kernels(table, &variant)?,
            None => load_kernels(&*device, &variant)?,
        };
        Ok(Self {
            executable: Arc::new(Executable::new(
                device,
                interface(&variant.program),
                variant,
                kernels,
                plan,
            )?),
            variant: file.variants().swap_remove(chosen),
            sequence: options.sequence.clone().unwrap_or_default(),
            idle,
        })
    }

    /// Its metadata, inputs and outputs.
    pub fn interface(&self) -> &Interface {
        &self.executable.interface
    }

    /// The variant that was chosen.
    pub fn variant(&self) -> &VariantSummary {
        &self.variant
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Arc<dyn Device> {
        &self.executable.device
    }

    /// Makes the next run, in any of its sessions, the first of this seed's.
    pub fn set_seed(&self, seed: u64) {
        self.sequence.set_seed(seed);
    }

    /// A new session, which may outlive the model.
    pub fn session(&self) -> Result<Session, RunError> {
        Session::new(self.executable.clone(), self.sequence.clone())
    }

    /// Runs the model from its initial state, and returns its outputs in order.
    pub fn run(&self, inputs: &[Input<'_>]) -> Result<Vec<Tensor>, RunError> {
        self.run_as(inputs, None)
    }

    /// [`run`](Self::run), with the outputs as any type that a [`WritableTensor`] can become.
    pub fn run_as<T: From<WritableTensor>>(
        &self,
        inputs: &[Input<'_>],
        cancellation: Option<&Cancellation>,
    ) -> Result<Vec<T>, RunError> {
        self.in_session(|session| session.run_as(inputs, cancellation))
    }

    /// [`run_as`](Self::run_as), with the outputs left on the device.
    pub fn run_on_device(
        &self,
        inputs: &[Input<'_>],
        cancellation: Option<&Cancellation>,
    ) -> Result<Vec<DeviceTensor>, RunError> {
        self.in_session(|session| session.run_on_device(inputs, cancellation))
    }

    /// Does a run in one of its idle sessions, from the initial state.
    fn in_session<T>(&self, run: impl FnOnce(&mut Session) -> Result<T, RunError>) -> Result<T, RunError> {
        let mut session = self.idle.take().map_or_else(|| self.session().map(Box::new), Ok)?;
        session.reset();
        let outputs = run(&mut session);
        self.idle.put(session);
        outputs
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Model({} on {})", self.variant.name, self.device().attributes().name)
    }
}

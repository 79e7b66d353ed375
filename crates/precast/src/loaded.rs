//! One compile of a model, on its device.

use std::time::{Duration, Instant};

use precast_artifact::ArtifactFile;
use precast_runtime::LoadError;
use precast_tensor::file::Contents;

#[cfg(feature = "compiler")]
use crate::Source;
use crate::{Device, LoadOptions, Result};

#[derive(Debug)]
pub(crate) struct Loaded {
    pub model: precast_runtime::Model,
    /// How long loading took, leaving out compiling and the search of the cache.
    pub time: Duration,
}

impl Loaded {
    /// `opening` is the time that the device took to open.
    pub(crate) fn new(
        artifact: Contents,
        Device(device): &Device,
        options: &LoadOptions,
        opening: Duration,
    ) -> Result<Self, LoadError> {
        let (start, threads) = (Instant::now(), options.threads);
        let file = ArtifactFile::open(artifact.length(), move |range| artifact.part(range, threads))?;
        let variant = options.variant.clone().map(|variant| variant.0);
        let (sequence, table) = (options.sequence.clone(), options.table);
        let how = precast_runtime::LoadOptions { variant, threads, sequence, table };
        let model = precast_runtime::Model::load_file(&file, device.clone(), &how)?;
        if let Some(seed) = options.seed {
            model.set_seed(seed);
        }
        Ok(Self { model, time: opening + start.elapsed() })
    }

    /// Compiles a model through the cache.
    #[cfg(feature = "compiler")]
    pub(crate) fn compile(
        source: &Source,
        device: &Device,
        options: &LoadOptions,
        opening: Duration,
    ) -> Result<Self> {
        let load = |artifact| Self::new(artifact, device, options, opening);
        let compile = |how: &_| precast_driver::load_cached(&source.0, how, load);
        let how = options.compile_for(device)?;
        let loaded = match options.variant {
            Some(_) => compile(&how),
            None => precast_driver::narrowing_workgroups(&how, compile),
        };
        loaded.map_err(|error| source.error(error))
    }
}

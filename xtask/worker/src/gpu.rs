//! precast on a GPU device, with other choices of schedule than its own.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use precast::{LoadOptions, Model};
use precast_artifact::{Artifact, Interface, Target, Variant};
use precast_compiler::{Compiled, Options, Site, compile};
use precast_driver::{Imported, Source};
use precast_emit::gpu::Module;

use crate::Job;
use crate::orders::answer;

/// A model, to be compiled for one device in several ways.
pub struct Subject<'a> {
    imported: Imported,
    device: &'a str,
    target: Target,
}

impl<'a> Subject<'a> {
    pub fn new(device: &'a str, job: &Job) -> Result<Self> {
        let imported = Source::open(Path::new(&job.model))?.import(&Default::default(), &[])?;
        let target =
            precast_runtime::devices().open(device, &Default::default())?.attributes().target.clone();
        Ok(Self { imported, device, target })
    }

    pub fn compile(&self, options: &Options) -> Result<Compiled> {
        Ok(compile(&self.imported.model, &self.target, options, &mut |_, _| {})?)
    }

    pub fn load(&self, compiled: Compiled) -> Result<Model> {
        let module = Module::new(&compiled.kernels, &self.target);
        let interface = Interface::of(&compiled.program, Vec::new());
        let variants =
            vec![Variant::new(module.target, module.code.into(), compiled.program, compiled.constants)];
        let mut file = Vec::new();
        Artifact { interface, variants }.write(&mut file)?;
        Ok(Model::from_bytes(file, &LoadOptions::new().artifact(true).device(self.device))?)
    }
}

/// Compiles the job's model for `device`, with its tiles or with the lowering that they replace, and
/// answers orders.
pub fn serve(device: &str, is_tiled: bool, job: &Job) -> Result<()> {
    let (subject, mut options) = (Subject::new(device, job)?, Options::default());
    let mut compiled = subject.compile(&options)?;
    if !is_tiled {
        let untiled = |site: Site| (site.key, [("tiled".to_owned(), 0)].into());
        options.choices = compiled.sites.into_iter().map(untiled).collect();
        compiled = subject.compile(&options)?;
    }
    let (inputs, start) = (job.inputs(), Instant::now());
    let mut session = subject.load(compiled)?.session()?;
    answer(start, || Ok(session.run(&inputs)?), |outputs| Ok(outputs.clone()))
}

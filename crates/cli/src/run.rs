//! `precast run` runs a model once.

use std::path::PathBuf;

use anyhow::Result;
use precast_driver::Files;
use precast_tensor::Tensor;
use precast_tensor::file::{Role, check_set, check_set_name, names_folder, write_set};

use crate::args::{Compiling, Running, lend};
use crate::summary::summary;
use crate::terminal;

/// Run a model once, and show or save its outputs
#[derive(clap::Args)]
pub struct Args {
    /// An artifact named NAME.precast, or an ONNX or TFLite model, which is compiled through the cache
    file: PathBuf,
    /// Save the outputs: as .npz or .safetensors, as a folder of output_N.pb if SET ends in /, or a
    /// lone output as .npy or .pb [default: print a summary]
    #[arg(short, long, value_name = "SET")]
    output: Option<PathBuf>,
    #[command(flatten)]
    running: Running,
    #[command(flatten)]
    compiling: Compiling,
}

impl Args {
    pub fn files(&self) -> Result<Files> {
        let files = self.running.add_files(self.compiling.files(&self.file)?);
        Ok(match &self.output {
            Some(folder) if names_folder(folder) => {
                files.writing_in(folder, |name| Role::Output.position(name).is_some())
            }
            output => files.writing(output),
        })
    }
}

pub fn run(Args { file, output, running, compiling }: Args) -> Result<()> {
    compiling.check_use_on(&file, running.is_artifact(&file), false)?;
    output.iter().try_for_each(|path| check_set_name(path))?;
    let given = running.read_inputs()?;
    let model = running.load(&file, &given, &compiling)?;
    output.iter().try_for_each(|path| check_set(path, Role::Output, model.outputs().len()))?;
    let inputs = given.matched(model.as_ref().interface())?;
    let tensors: Vec<Tensor> = model.run(&lend(&model, &inputs))?.into_iter().map(Into::into).collect();

    let outputs: Vec<_> = model.outputs().iter().map(|port| port.name.as_str()).zip(&tensors).collect();
    match output {
        Some(path) => Ok(write_set(&path, Role::Output, &outputs)?),
        None => {
            terminal::print(&outputs.iter().map(|(name, tensor)| summary(name, tensor)).collect::<String>())
        }
    }
}

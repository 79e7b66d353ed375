//! `precast inspect` describes a model or an artifact. It only reads: no code from the file is loaded.

use std::path::PathBuf;

use anyhow::Result;
use precast::{Files, LoadOptions, Source};

use crate::args::Compiling;
use crate::terminal;

/// Show the inputs, outputs and metadata of a model or an artifact, without running anything in it
///
/// A model is compiled only for --html or an option for compiling, and is then shown as its artifact.
#[derive(clap::Args)]
pub struct Args {
    /// An artifact or an ONNX or TFLite model
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write a web page with the memory plan and the kernels, at the sizes that --dim and --shape say
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    compiling: Compiling,
}

pub fn inspect(Args { file, json, html, compiling }: Args) -> Result<()> {
    let options = compiling.options(None)?;
    let load = LoadOptions::new().compile(options.clone());
    if let Some(out) = &html {
        Files::new(&file, &load).writing(out).check()?;
    }
    let mut source = Source::open(&file)?;
    compiling.check_use_on(&file, source.is_artifact(), html.is_some())?;
    if !source.is_artifact() && (html.is_some() || compiling != Compiling::default()) {
        source = source.compiled(&load)?;
    }
    let inspection = source.inspect()?;
    if let Some(out) = html {
        source.write_page(out, &options)?;
    }
    if json {
        terminal::print_verbatim(&inspection.to_json())
    } else {
        terminal::print(&inspection.to_string())
    }
}

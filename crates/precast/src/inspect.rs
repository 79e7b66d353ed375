//! Describing a model or an artifact, without running anything in it.

use std::fmt;
use std::path::Path;

use precast_driver::report;

use crate::{CompileOptions, Result, Source};

/// The inputs, outputs and metadata of a model or an artifact, with its operators or its variants. It
/// displays as `precast inspect` prints it.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))?;
/// let inspection = precast::Source::open("model.onnx")?.inspect()?;
/// assert!(inspection.to_string().contains("image  f32[batch, 1, 8, 8]"));
/// assert!(inspection.to_json().contains("\"operators\""));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Inspection(report::Inspection);

impl Source {
    /// Describes it as it is, and checks every checksum of an artifact.
    pub fn inspect(&self) -> Result<Inspection> {
        report::Inspection::of(&self.0).map(Inspection).map_err(|error| self.error(error))
    }

    /// Writes the web page of `precast inspect --html`, for the sizes in `options`. A model is first compiled with
    /// them, through the cache.
    pub fn write_page(&self, out: impl AsRef<Path>, options: &CompileOptions) -> Result<()> {
        let artifact = if self.is_artifact() { self.clone() } else { self.compiled_with(&options.0)? };
        report::write_page(&artifact.0, &options.0, out.as_ref()).map_err(|error| self.error(error))
    }
}

impl Inspection {
    /// The object that `precast inspect --json` prints.
    pub fn to_json(&self) -> String {
        format!("{:#}", self.0.json())
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text())
    }
}

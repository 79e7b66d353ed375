//! Where a run's time goes.

use std::fmt;
use std::path::{Path, PathBuf};

use precast_driver::{Files, Options, Specialisation, report};

use crate::{Error, Input, LoadOptions, Model, Result, RunOptions, Source};

/// Each kernel's median time and speed, the slowest first. It displays as the table of `precast bench --profile`.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))?;
/// use precast::{Input, Model, Tensor};
///
/// let (model, image) = (Model::load("model.onnx")?, Tensor::read("seven.npy")?);
/// let profile = model.profile(&[Input::new("image", &image)], 15)?;
/// assert!(profile.to_string().contains("GFLOP/s") && profile.to_json().contains("\"nodes\""));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Profile {
    report: report::Profile,
    /// The file that the model came from.
    path: Option<PathBuf>,
    /// What the compile that ran was told of the inputs.
    known: Specialisation,
}

impl Model {
    /// Warms a new session with one run, and then times the steps of `runs` more, or of one if that is 0.
    pub fn profile(&self, inputs: &[Input<'_>], runs: usize) -> Result<Profile> {
        self.profile_with(inputs, runs, &RunOptions::new())
    }

    /// [`profile`](Self::profile), with options for its runs.
    pub fn profile_with(&self, inputs: &[Input<'_>], runs: usize, options: &RunOptions) -> Result<Profile> {
        self.search(inputs, options, |loaded, known, inputs| {
            let report = report::Profile::take(
                &loaded.model,
                Input::inner(inputs),
                runs,
                options.cancellation.as_ref(),
            );
            Ok(Profile {
                report: report.map_err(Error::driver)?,
                path: self.path.clone(),
                known: known.clone(),
            })
        })
    }
}

impl Profile {
    /// The list that `precast bench --profile --json` prints as `kernels`.
    pub fn to_json(&self) -> String {
        format!("{:#}", self.report.json())
    }

    /// Writes the steps of the median run as a trace that Perfetto opens.
    pub fn write_trace(&self, out: impl AsRef<Path>) -> Result<()> {
        let files = Files::new(self.path.as_deref(), &Options::default()).writing([&out]);
        files.check().and_then(|()| self.report.write_trace(out.as_ref())).map_err(Error::driver)
    }

    /// Measures the device's limits, and writes the web page of `precast bench --html`. A loaded model keeps no
    /// steps, so this needs the source and the options that it was loaded with.
    pub fn write_page(&self, out: impl AsRef<Path>, source: &Source, options: &LoadOptions) -> Result<()> {
        let mut options =
            Options { emit: None, tuning: None, ..options.compile_for(&options.open_device()?)? };
        self.known.apply(&mut options);
        let artifact = if source.is_artifact() { source.clone() } else { source.compiled_with(&options)? };
        report::write_measured_page(&artifact.0, &options, &self.report, out.as_ref())
            .map_err(|error| source.error(error))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.report.text())
    }
}

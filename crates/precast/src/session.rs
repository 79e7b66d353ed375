//! One caller's memory and state, kept from run to run.

use std::time::Duration;

use precast_runtime::WritableTensor;

use crate::{Error, Input, Output, Result, Tensor};

/// The memory and state for one run at a time. It can be used again after a run has failed.
#[derive(Debug)]
pub struct Session(pub(crate) precast_runtime::Session);

impl Session {
    /// Runs the model, and returns its outputs in order, but for those that are
    /// [fed back](Self::feed_back).
    pub fn run(&mut self, inputs: &[Input<'_>]) -> Result<Vec<Tensor>> {
        Ok(self.0.run(Input::inner(inputs)).map_err(Error::run)?.into_iter().map(Tensor).collect())
    }

    /// Runs the model into the caller's memory. Outputs that are given no room are dropped. With
    /// the same sizes as the run before, this allocates nothing.
    ///
    /// ```
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))?;
    /// use precast::{Input, Model, Output, Tensor};
    ///
    /// let mut session = Model::load("model.onnx")?.session()?;
    /// let (images, mut digits) = (Tensor::read("zero-to-nine.npy")?, [0i64; 16]);
    /// session.run_into(&[Input::new("image", &images)], &mut [Output::from_slice("digit", &mut digits)])?;
    /// assert_eq!(session.output_shape("digit"), Some(&[10][..]));
    /// assert_eq!(digits[..10], [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn run_into(&mut self, inputs: &[Input<'_>], outputs: &mut [Output<'_>]) -> Result<()> {
        self.0.run_into(Input::inner(inputs), Output::inner(outputs)).map_err(Error::run)
    }

    /// The shape that an output had in the last run. There is none before the first, or after one that
    /// failed before the shape was known.
    pub fn output_shape(&self, output: &str) -> Option<&[usize]> {
        self.0.output_shape(output)
    }

    /// From now on keeps the output of each `(output, input)` pair in the session, with no copy, as
    /// the next run's input. Give such an input only to set its value: in the first run, and after
    /// a [reset](Self::reset). These pairs replace any earlier ones.
    ///
    /// With a `capacity`, an output that is its input with more appended, as a key/value cache is,
    /// grows in place up to that size along its growing axis.
    ///
    /// ```
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/tests/models"))?;
    /// use precast::{Input, Model};
    ///
    /// // `present` is `past` with `new` appended, and `total` is the sum of `present`.
    /// let mut session = Model::load("cache.onnx")?.session()?;
    /// session.feed_back(&[("present", "past")], Some(1024))?;
    /// let nothing = Input::from_slice::<f32>("past", &[1, 0], &[]);
    /// session.run(&[nothing, Input::from_slice("new", &[1, 2], &[1f32, 2.0])])?;
    /// let outputs = session.run(&[Input::from_slice("new", &[1, 1], &[4f32])])?;
    /// assert_eq!(*outputs[0].values::<f32>()?, [7.0]);
    /// assert_eq!(*session.held("present")?.values::<f32>()?, [1.0, 2.0, 4.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn feed_back(&mut self, pairs: &[(&str, &str)], capacity: Option<usize>) -> Result<()> {
        self.0.feed_back(pairs, capacity).map_err(Error::run)
    }

    /// A copy of the value that the session holds of an output that is fed back.
    pub fn held(&mut self, output: &str) -> Result<Tensor> {
        self.0.held(output).map(Tensor).map_err(Error::run)
    }

    /// Restores the model's initial state, and forgets the values that were fed back.
    pub fn reset(&mut self) {
        self.0.reset();
    }

    /// How many bytes the last run planned for its intermediate tensors.
    pub fn arena_bytes(&self) -> usize {
        self.0.arena_bytes()
    }

    /// Runs the model once, drops its outputs, and returns what ran, in order.
    pub fn profile(&mut self, inputs: &[Input<'_>]) -> Result<Vec<ProfileEntry>> {
        let entry = |entry: precast_runtime::ProfileEntry| {
            let precast_runtime::ProfileEntry { nodes, start, duration, flops, bytes, workgroups, .. } =
                entry;
            ProfileEntry { kernel: entry.entry_point, nodes, start, duration, flops, bytes, workgroups }
        };
        Ok(self.0.profile(Input::inner(inputs)).map_err(Error::run)?.into_iter().map(entry).collect())
    }
}

/// One step of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileEntry {
    /// The kernel's name, or `copy` or `fill`.
    pub kernel: String,
    /// The model's nodes that it computes.
    pub nodes: Vec<String>,
    /// When it began, from the start of the first step.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// The arithmetic of its nodes as the model states them, with a multiply-add as two.
    pub flops: u64,
    /// The bytes that it must read and write at least once.
    pub bytes: u64,
    /// How many workgroups shared its work. No more threads than that can help with it.
    pub workgroups: u64,
}

#[doc(hidden)]
impl Session {
    pub fn run_writable(&mut self, inputs: &[Input<'_>]) -> Result<Vec<WritableTensor>> {
        self.0.run_as(Input::inner(inputs)).map_err(Error::run)
    }

    pub fn held_writable(&mut self, output: &str) -> Result<WritableTensor> {
        self.0.held_writable(output).map_err(Error::run)
    }
}

#[doc(hidden)]
impl AsRef<precast_runtime::Session> for Session {
    fn as_ref(&self) -> &precast_runtime::Session {
        &self.0
    }
}

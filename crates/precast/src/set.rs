//! Sets of tensors, as people store and name them.

use std::fmt;
use std::path::Path;

use precast_driver::report::summary;
use precast_tensor::file::{Role, Stored, read_set, write_set};

use crate::{Error, ErrorKind, Result, Tensor};

/// Tensors that are known by name or by position. It displays as `precast run` prints its outputs.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))?;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("outputs.npz");
/// use precast::{Tensor, TensorSet};
///
/// TensorSet::new().with(Some("digit"), Tensor::new([2], vec![4i64, 2])?).write_outputs(&path)?;
/// assert_eq!(TensorSet::read_outputs(&path)?.to_string(), "digit: i64[2]\n  4  2\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TensorSet {
    pub(crate) read: Vec<Stored>,
    pub(crate) added: Vec<Stored>,
}

impl TensorSet {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a `.npz` or `.safetensors` file, a file of one tensor, or a folder's `input_N.pb`.
    pub fn read_inputs(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref(), Role::Input)
    }

    /// The same, with a folder's `output_N.pb`.
    pub fn read_outputs(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(path.as_ref(), Role::Output)
    }

    fn read(path: &Path, role: Role) -> Result<Self> {
        let read = read_set(path, role).map_err(|error| Error::new(ErrorKind::Io, error))?;
        Ok(Self { read, added: Vec::new() })
    }

    /// Adds a tensor. As an input it takes the place of one that was read, and needs no name if the model has
    /// only one.
    pub fn with(mut self, name: Option<&str>, tensor: Tensor) -> Self {
        self.added.push(Stored { name: name.map(str::to_owned), position: None, tensor: tensor.0 });
        self
    }

    /// Writes a `.npz` or `.safetensors` file, a lone tensor as `.npy` or `.pb`, or if `path` ends in `/`, a
    /// folder of `output_N.pb`. A failure leaves what was there.
    pub fn write_outputs(&self, path: impl AsRef<Path>) -> Result<()> {
        let named: Vec<_> = self.named().collect();
        write_set(path.as_ref(), Role::Output, &named).map_err(|error| Error::new(ErrorKind::Io, error))
    }

    pub(crate) fn all(&self) -> Vec<Stored> {
        [&self.read[..], &self.added].concat()
    }

    fn named(&self) -> impl Iterator<Item = (&str, &precast_tensor::Tensor)> {
        self.read
            .iter()
            .chain(&self.added)
            .map(|stored| (stored.name.as_deref().unwrap_or("arr_0"), &stored.tensor))
    }
}

impl fmt::Display for TensorSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named().try_for_each(|(name, tensor)| f.write_str(&summary(name, tensor)))
    }
}

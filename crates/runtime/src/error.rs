//! Why a model cannot be loaded or run.

use precast_artifact::{FormatError, Misfit};
use precast_device::DeviceError;

/// Why an artifact cannot be loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// The file is not a whole artifact that this version reads.
    #[error(transparent)]
    Format(#[from] FormatError),
    /// The device can run none of its variants, or not the one asked for.
    #[error("{0}")]
    NoVariant(String),
    /// The files of a static library are not all from one compile.
    #[error(
        "the static library's kernels and data are not from the same compile; \
         write its folder again, and rebuild the program with all of the new files"
    )]
    Mismatched,
    /// The device refused its code or its constants.
    #[error(transparent)]
    Device(#[from] DeviceError),
}

/// Why a run failed. The session can be used again after any of these.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The inputs or outputs given are not those that the model takes.
    #[error("{0}")]
    Argument(String),
    /// The inputs have sizes that the model cannot work with.
    #[error("{0}")]
    Size(String),
    /// A tensor holds an index that is out of range for the node that uses it.
    #[error("an index is out of range in {}; check the values of the inputs", name_nodes(nodes))]
    IndexOutOfRange {
        /// The source nodes that the kernel computes.
        nodes: Vec<String>,
    },
    /// Its [`Cancellation`](precast_device::Cancellation) stopped it.
    #[error("the run was cancelled")]
    Cancelled,
    /// The device failed, or has too little memory.
    #[error(transparent)]
    Device(#[from] DeviceError),
}

impl From<Misfit> for RunError {
    fn from(misfit: Misfit) -> Self {
        match misfit {
            Misfit::Value(message) => Self::Argument(message),
            Misfit::Sizes(message) => Self::Size(message),
        }
    }
}

/// `node "a"`, or `nodes "a", "b"`.
pub(crate) fn name_nodes(nodes: &[String]) -> String {
    const MOST: usize = 8;
    match nodes {
        [] => "the model".to_owned(),
        [node] => format!("node {node:?}"),
        _ if nodes.len() <= MOST => format!("nodes {}", quote(nodes)),
        _ => format!("nodes {} and {} more", quote(&nodes[..MOST]), nodes.len() - MOST),
    }
}

/// `"a", "b"`.
pub(crate) fn quote(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    names.into_iter().map(|name| format!("{:?}", name.as_ref())).collect::<Vec<_>>().join(", ")
}

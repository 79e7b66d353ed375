//! Why a model could not be exported.

use std::io;
use std::path::PathBuf;

/// Why a model could not be exported.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    /// A name or a pool that was asked for cannot be used.
    #[error("{0}")]
    Option(String),
    /// The size of a tensor is known only as the model runs.
    #[error(
        "the size of what {layer} gives depends on the data, and exported C has no heap to put it in\n\
         help: if the value of an input decides it, fix that with --const INPUT=TENSOR"
    )]
    Unbounded { layer: String },
    /// The workspace pools are too small.
    #[error(
        "the model needs at least {needed} bytes of RAM in one pool, and does not fit {pools}; its peak is at {layer}\n\
         help: a tensor cannot be split between pools, and the largest takes {largest} bytes"
    )]
    Workspace { needed: usize, pools: String, layer: String, largest: usize },
    /// The constant pools are too small.
    #[error(
        "the model needs {needed} bytes for constants, and does not fit {pools}\n\
         help: a layer's weights cannot be split between pools, and those of {layer} take {largest} bytes"
    )]
    Constants { needed: usize, pools: String, layer: String, largest: usize },
    /// The C compiler has built kernels that need a dynamic loader.
    #[error(
        "the kernels for {target} cannot go into a static library: {reason}\n\
         help: use a C compiler that adds no instrumentation to them"
    )]
    Unlinkable { target: String, reason: String },
    /// The compiled program is not valid.
    #[error(transparent)]
    Invalid(io::Error),
    /// A file that would be replaced is not from an export.
    #[error("{} is in the way, and no export wrote it; move it, or name another folder", path.display())]
    InTheWay { path: PathBuf },
    /// The system refused to write.
    #[error("cannot write {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

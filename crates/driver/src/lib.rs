//! What needs both the compiler and the runtime, or the disk: taking a model from its file to an
//! artifact, the compile cache, tuning, matching users' tensors to inputs, and `verify`.

mod build;
mod cached;
mod compare;
mod dump;
mod error;
mod export;
mod external;
mod files;
mod inputs;
mod isolate;
mod limits;
mod options;
mod recognise;
mod seeded;
mod source;
mod tune;
mod verify;

pub use build::{compile, compile_to_file};
pub use cached::{compile_cached, load_cached};
pub use compare::{Difference, WrongElements};
pub use error::Error;
pub use export::{Footprint, export_c};
pub use files::Files;
pub use inputs::{match_inputs, type_of};
pub use limits::Limits;
pub use options::{Options, Progress};
pub use precast_compiler::Precision;
pub use precast_emit::register_linker;
pub use precast_export::{Error as ExportError, Options as ExportOptions, Pool};
pub use seeded::{seeded_inputs, seeded_shapes};
pub use source::{Imported, Source};
pub use tune::Tuning;
pub use verify::{Comparison, Verification, verify, verify_outputs};

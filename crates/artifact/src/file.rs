//! The layout of a `.precast` file, which `docs/artifact.md` specifies. Version 1 stays readable.

mod checksum;
mod read;
mod write;

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Interface, InvalidProgram};
pub use read::{ArtifactFile, VariantSummary};

/// The version of the format that is written. [Version 1](crate::version1) is read too.
pub const FORMAT_VERSION: u32 = 2;

/// The first byte is not ASCII, so that no text file begins this way.
const MAGIC: [u8; 8] = *b"\x89PRECAST";

/// The magic number, the version, the number of sections, the file's length and a checksum.
const HEADER_BYTES: usize = 32;

/// A section's offset, length and checksum.
const ENTRY_BYTES: usize = 24;

/// The alignment of the first constant: the largest page size in common use on 64-bit Arm.
const PAGE_BYTES: usize = 16 << 10;

/// Whether a file that begins with these bytes claims to be an artifact.
pub fn is_artifact(start: &[u8]) -> bool {
    start.starts_with(&MAGIC)
}

/// Whether a file is named as an artifact.
pub fn is_artifact_name(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "precast")
}

/// Why a file cannot be read as an artifact.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FormatError {
    /// It does not begin with the magic number.
    #[error("this is not a precast artifact; `precast compile` makes one from a model")]
    NotAnArtifact,
    /// A later precast wrote it.
    #[error(
        "the artifact is in format version {0}, newer than this precast reads ({FORMAT_VERSION}); \
         upgrade precast, or compile the model again with this one"
    )]
    Newer(u32),
    /// Its end is missing.
    #[error("the artifact is cut off after {has} of its {needs} bytes; copy or compile it again")]
    CutOff {
        /// Its length.
        has: u64,
        /// The length that it should have, or at least have.
        needs: u64,
    },
    /// The system could not give its bytes.
    #[error("the artifact cannot be read: {0}")]
    Unreadable(String),
    /// Its bytes are not those that were written, or make no sense.
    #[error("the artifact is damaged: {0}; copy or compile it again")]
    Damaged(String),
    /// A part is as it was written, but says something that this version does not know.
    #[error("the artifact's {0}; upgrade precast, or compile the model again with this one")]
    Unknown(String),
}

impl From<InvalidProgram> for FormatError {
    fn from(error: InvalidProgram) -> Self {
        Self::Damaged(error.0)
    }
}

/// An entry in the table of sections.
#[derive(Clone, Copy, Debug)]
struct Section {
    offset: usize,
    length: usize,
    checksum: u64,
}

/// The last section, which says what the others are.
#[derive(Debug, Serialize, Deserialize)]
struct Manifest {
    interface: Interface,
    variants: Vec<VariantEntry>,
}

/// A variant, with the number of a section in place of each of its parts.
#[derive(Debug, Serialize, Deserialize)]
struct VariantEntry {
    target: String,
    os: String,
    code: usize,
    /// Version 1 has neither of these.
    #[serde(default)]
    format: String,
    #[serde(default)]
    abi: u32,
    program: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    fallbacks: Vec<usize>,
    plan: Option<usize>,
    sources: Vec<(String, usize)>,
    constants: Vec<usize>,
}

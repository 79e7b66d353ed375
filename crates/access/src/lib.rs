//! Who can read the files that precast writes, and who could have written those that it runs.
//!
//! `docs/trust.md` gives the rules as users meet them.

mod linux;
mod readers;
mod writers;

pub use readers::Readers;
pub use writers::{Untrusted, check_file, check_path, temporary_folders};

//! Who can read the files that precast writes, and who could have written those that it runs.
//!
//! `docs/trust.md` gives the rules as users meet them.

mod readers;
mod temporary;
mod writers;

pub use readers::Readers;
pub use temporary::{PrivateFolder, lasting_private_folder, private_folder_in, temporary_folders};
pub use writers::{Untrusted, check_file, check_path};

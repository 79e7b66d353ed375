//! What precast has found, as text, as JSON and as a web page.

mod inspection;
mod page;
mod profile;
mod tensors;
mod text;
mod verdict;

use std::io::Write;
use std::path::Path;

pub use inspection::Inspection;
pub use page::{write_measured_page, write_page};
use precast_tensor::file::Replacement;
pub use profile::Profile;
pub use tensors::summary;
pub use verdict::Verdict;

use crate::Error;

/// Replaces the file at `path`, which a failure leaves as it was.
fn write(path: &Path, text: &str) -> Result<(), Error> {
    let mut file = Replacement::of(path).map_err(Error::writing(path))?;
    file.write_all(text.as_bytes()).and_then(|()| file.commit()).map_err(Error::writing(path))
}

//! A temporary folder that goes away even if this process is killed.

use std::io;
use std::path::{Path, PathBuf};

use precast_access::PrivateFolder;
use precast_os::programs::Janitor;

pub struct Scratch {
    // Dropped first, so that there is no moment at which the folder is left to nobody.
    folder: PrivateFolder,
    _janitor: Option<Janitor>,
}

impl Scratch {
    /// The folder that it is made in.
    pub fn parent() -> PathBuf {
        precast_access::temporary_folders().next().unwrap_or_else(std::env::temp_dir)
    }

    /// Its sources show the model, and its library will be run, so no other user may enter it.
    pub fn new() -> io::Result<Self> {
        let parent = precast_access::temporary_folders().next();
        let parent = parent.ok_or_else(|| io::Error::other("other users could replace files in it"))?;
        let folder = precast_access::private_folder_in(&parent, "precast-")?;
        Ok(Self { _janitor: Janitor::start(folder.path()).ok(), folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

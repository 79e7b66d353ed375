//! A temporary folder that goes away even if this process is killed.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

/// Waits for its input to end, as it does when this process does. A compiler that has outlived this
/// process may add a file while the folder is being emptied, and so the second attempt.
const JANITOR: &str = r#"trap '' HUP INT TERM; read -r _; rm -rf -- "$0" || { sleep 1; rm -rf -- "$0"; }"#;

pub struct Scratch {
    // Dropped first, so that there is no moment at which the folder is left to nobody.
    folder: TempDir,
    _janitor: Option<Janitor>,
}

/// A shell that removes the folder after this process. A library cannot catch its host's signals,
/// and nothing can catch SIGKILL.
struct Janitor(Child);

impl Scratch {
    /// The folder that it is made in.
    pub fn parent() -> PathBuf {
        precast_access::temporary_folders().next().unwrap_or_else(std::env::temp_dir)
    }

    /// Its sources show the model, and its library will be run, so no other user may enter it.
    pub fn new() -> io::Result<Self> {
        let parent = precast_access::temporary_folders().next();
        let parent = parent.ok_or_else(|| io::Error::other("other users could replace files in it"))?;
        let private = Permissions::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("precast-").permissions(private).tempdir_in(parent)?;
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", JANITOR]).arg(folder.path()).env("PATH", "/usr/bin:/bin");
        // In a group of its own, it is spared what is sent to this one's.
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self { _janitor: shell.spawn().ok().map(Janitor), folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

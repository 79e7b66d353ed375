//! A temporary folder that goes away even if this process is killed.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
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
    pub fn new() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix("precast-").tempdir()?;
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

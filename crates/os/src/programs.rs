//! Finds and starts other programs.

#[cfg_attr(unix, path = "programs/unix.rs")]
#[cfg_attr(windows, path = "programs/windows.rs")]
mod system;

use std::fs::Metadata;
use std::path::{self, Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, io};

/// The variable that names the folder for temporary files.
pub const TEMPORARY_FOLDER_VARIABLE: &str = if cfg!(windows) { "TMP" } else { "TMPDIR" };

/// What a user of this system types to install the tools that build kernels.
pub struct Installation {
    /// A C compiler that builds ELF for this machine.
    pub compiler: &'static str,
    /// One that builds it for any machine.
    pub clang_and_lld: &'static str,
    /// A linker for any machine.
    pub lld: &'static str,
}

/// This system's.
pub const INSTALLATION: Installation = if cfg!(windows) {
    const ZIG: &str = "`winget install zig.zig`";
    Installation { compiler: ZIG, clang_and_lld: ZIG, lld: "`winget install LLVM.LLVM`" }
} else if cfg!(target_vendor = "apple") {
    const ZIG: &str = "`brew install zig`";
    Installation { compiler: ZIG, clang_and_lld: ZIG, lld: "`brew install lld`" }
} else {
    Installation {
        compiler: "`apt install gcc`, `dnf install gcc`",
        clang_and_lld: "`apt install clang-22 lld-22`",
        lld: "`apt install lld-22`",
    }
};

/// The first program of this name on the PATH, as a path that means the same in any folder.
pub fn on_path(name: impl AsRef<Path>) -> Option<PathBuf> {
    let found = env::split_paths(&env::var_os("PATH")?).find_map(|folder| at(&folder.join(&name)));
    path::absolute(found?).ok()
}

/// The file that a shell would take `program` to be. On Windows it may lack an extension that PATHEXT lists.
pub fn at(program: &Path) -> Option<PathBuf> {
    system::spellings(program).into_iter().find(|path| path.is_file())
}

/// Whether this is a file whose permissions let it be run.
pub fn is_executable(file: &Metadata) -> bool {
    file.is_file() && system::permits_running(file)
}

/// A command that runs `program` and opens no window.
pub fn command(program: &Path) -> Command {
    system::command(program)
}

/// A shell that removes a folder once this process has ended, unless this is dropped first. A library
/// cannot catch its host's signals, and nothing can catch a kill.
pub struct Janitor(Child);

impl Janitor {
    /// Starts one for `folder`, which is an absolute path.
    pub fn start(folder: &Path) -> io::Result<Self> {
        // It waits for its input to end, as that does when this process does.
        let mut shell = system::janitor(folder);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_program_is_found_without_its_extension() {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join(format!("ld.lld{}", env::consts::EXE_SUFFIX));
        fs::write(&program, "").unwrap();
        assert_eq!(at(&folder.path().join("ld.lld")).as_ref(), Some(&program));
        assert_eq!(at(&program).as_ref(), Some(&program));
        assert_eq!((at(&folder.path().join("ld")), at(folder.path())), (None, None));
    }

    #[test]
    fn a_janitor_removes_its_folder_and_no_other_when_its_input_ends() {
        let parent = tempfile::tempdir().unwrap();
        let [folder, other] = ["a & $b (c)", "a"].map(|name| parent.path().join(name));
        for folder in [&folder, &other] {
            fs::create_dir(folder).and_then(|()| fs::write(folder.join("file"), "")).unwrap();
        }
        drop(Janitor::start(&other).unwrap());
        // Waiting closes the input.
        Janitor::start(&folder).unwrap().0.wait().unwrap();
        assert!(!folder.exists() && other.join("file").exists());
    }
}

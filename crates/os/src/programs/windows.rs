//! Windows: PATHEXT, consoles and `cmd`.

use std::env;
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::windows::ffi::OsStringExt;
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use windows_sys::Win32::Foundation::MAX_PATH;
use windows_sys::Win32::System::Console::GetConsoleCP;
use windows_sys::Win32::System::SystemInformation::GetSystemDirectoryW;
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

/// The extensions of what can be started. PATHEXT lists scripts too, which only a shell can open.
const RUNNABLE: &str = ".com;.exe;.bat;.cmd";

/// A folder cannot be removed while a program that has outlived this process works in it, and so the
/// attempts. A variable between `!` is put in after the line has been parsed, so its text stays text.
const JANITOR: &str = r#"/d /e:on /v:on /s /c "set /p LINE= & for /l %n in (1,1,60) do (rmdir /s /q "!FOLDER!" & if exist "!FOLDER!" timeout /t 1 <con)""#;

pub fn spellings(program: &Path) -> Vec<PathBuf> {
    let is_runnable = |extension: &&str| RUNNABLE.split(';').any(|known| known == *extension);
    let name = program.to_string_lossy().to_ascii_lowercase();
    if RUNNABLE.split(';').any(|extension| name.ends_with(extension)) {
        return vec![program.to_owned()];
    }
    let listed = env::var("PATHEXT").unwrap_or_else(|_| RUNNABLE.to_owned()).to_ascii_lowercase();
    let with = |extension: &str| OsString::from_iter([program.as_os_str(), extension.as_ref()]).into();
    listed.split(';').filter(is_runnable).map(with).collect()
}

pub fn permits_running(_: &Metadata) -> bool {
    true
}

pub fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    // A child shares this process's console, and so its Ctrl-C. If there is none, it would open its own.
    // SAFETY: this call has no conditions.
    if unsafe { GetConsoleCP() } == 0 {
        command.creation_flags(CREATE_NO_WINDOW);
    }
    command
}

pub fn janitor(folder: &Path) -> Command {
    let mut buffer = [0; MAX_PATH as usize];
    // SAFETY: the buffer is as long as is said.
    let length = unsafe { GetSystemDirectoryW(buffer.as_mut_ptr(), MAX_PATH) }.min(MAX_PATH);
    let system = PathBuf::from(OsString::from_wide(&buffer[..length as usize]));
    let mut shell = Command::new(system.join("cmd.exe"));
    shell.raw_arg(JANITOR).env("FOLDER", folder).env("PATH", &system).current_dir(&system);
    // With a hidden console of its own, it is spared this one's Ctrl-C and closing.
    shell.creation_flags(CREATE_NO_WINDOW);
    shell
}

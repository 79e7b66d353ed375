//! Runs the clang inside Zig. `zig cc` has its own names for CPUs, adds flags, and must write a cache.
//! That clang does none of this, and needs only to be told where its headers are.

use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Stdio;

use precast_os::{files, programs};

pub fn is_zig(program: &Path) -> bool {
    program
        .file_name()
        .is_some_and(|name| name.eq_ignore_ascii_case(format!("zig{}", env::consts::EXE_SUFFIX)))
}

/// The arguments after which `zig` is clang.
pub fn clang_arguments(zig: &Path) -> Option<Vec<OsString>> {
    let headers = headers_beside(zig).or_else(|| reported_headers(zig))?;
    Some(vec!["clang".into(), "-nostdinc".into(), "-isystem".into(), headers.into()])
}

fn headers_beside(zig: &Path) -> Option<PathBuf> {
    let zig = files::canonicalize(zig).unwrap_or_else(|_| zig.into());
    let folders = ["lib/include", "../lib/zig/include"].map(|folder| zig.with_file_name(folder));
    folders.into_iter().find(|folder| folder.join("stdint.h").is_file())
}

/// What many package managers put on the PATH is a launcher, which is far from the headers.
fn reported_headers(zig: &Path) -> Option<PathBuf> {
    let mut command = programs::command(zig);
    // It writes no cache, but refuses to answer if it cannot name one.
    command.arg("env").env("ZIG_GLOBAL_CACHE_DIR", env::temp_dir()).stdin(Stdio::null());
    let folder = library_folder(&String::from_utf8_lossy(&command.output().ok()?.stdout))?;
    path::absolute(Path::new(&folder).join("include")).ok()
}

/// The string `lib_dir` in what `zig env` prints, which is JSON up to Zig 0.14, and Zig's own notation since.
fn library_folder(report: &str) -> Option<String> {
    let (_, value) = report.split_once("lib_dir")?.1.split_once([':', '='])?;
    let (mut quoted, mut folder) = (value.trim_start().strip_prefix('"')?.bytes(), Vec::new());
    loop {
        folder.push(match quoted.next()? {
            b'"' => return String::from_utf8(folder).ok(),
            b'\\' => match quoted.next()? {
                b'x' => {
                    u8::from_str_radix(str::from_utf8(&[quoted.next()?, quoted.next()?]).ok()?, 16).ok()?
                }
                escaped => escaped,
            },
            byte => byte,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_folder_is_read_in_both_notations() {
        let json = r#"{ "zig_exe": "zig", "lib_dir": "C:\\Users\\Zoë\\lib", "std_dir": "std" }"#;
        let zon = r#".{ .zig_exe = "zig", .lib_dir = "C:\\Users\\Zo\xc3\xab\\lib", .std_dir = "std" }"#;
        for report in [json, zon] {
            assert_eq!(library_folder(report).unwrap(), r"C:\Users\Zoë\lib");
        }
        assert_eq!(["", "error: no", r#".lib_dir = "cut"#].map(library_folder), [None, None, None]);
    }
}

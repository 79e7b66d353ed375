//! The folders in which each system has programs keep their caches and temporary files.

use std::env;
use std::path::PathBuf;

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// This user's folder for caches, if there is one.
pub fn caches() -> Option<PathBuf> {
    variable("XDG_CACHE_HOME").or_else(|| {
        if cfg!(windows) {
            variable("LOCALAPPDATA")
        } else if cfg!(target_vendor = "apple") {
            Some(variable("HOME")?.join("Library/Caches"))
        } else {
            android_app_caches().or_else(|| Some(variable("HOME")?.join(".cache")))
        }
    })
}

/// The folders for temporary files, best first. Some may be missing.
pub fn temporary() -> Vec<PathBuf> {
    let folders = if cfg!(windows) {
        vec![Some(env::temp_dir()), variable("LOCALAPPDATA").map(|folder| folder.join("Temp"))]
    } else if cfg!(target_os = "android") {
        vec![variable("TMPDIR"), android_app_caches(), Some("/data/local/tmp".into())]
    } else if cfg!(target_vendor = "apple") {
        vec![Some(env::temp_dir()), Some("/var/tmp".into())]
    } else {
        vec![Some(env::temp_dir()), Some("/dev/shm".into()), Some("/var/tmp".into())]
    };
    folders.into_iter().flatten().collect()
}

/// What `Context.getCacheDir` gives in Java, if this process is an app's. It then has its package's name.
#[cfg(target_os = "android")]
fn android_app_caches() -> Option<PathBuf> {
    const IDS_PER_PROFILE: u32 = 100_000;
    let command = std::fs::read_to_string("/proc/self/cmdline").ok()?;
    let package =
        command.split(['\0', ':']).next().filter(|name| name.contains('.') && !name.contains('/'))?;
    let profile = rustix::process::geteuid().as_raw() / IDS_PER_PROFILE;
    Some(PathBuf::from(format!("/data/user/{profile}/{package}/cache"))).filter(|folder| folder.is_dir())
}

#[cfg(not(target_os = "android"))]
fn android_app_caches() -> Option<PathBuf> {
    None
}

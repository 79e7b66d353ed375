//! Runs a test in a process of its own, and looks into a test driver from there.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::process::{Command, Output};
use std::sync::{Arc, LazyLock};
use std::{env, thread};

use libloading::Library;
use precast_device::{Device, Driver, OpenOptions};
use precast_level_zero::LevelZeroDriver;

const CHILD_VARIABLE: &str = "PRECAST_TEST_CHILD";

pub static DRIVER: LazyLock<LevelZeroDriver> = LazyLock::new(LevelZeroDriver::default);

/// `level-zero:N`.
pub fn open(n: usize) -> Arc<dyn Device> {
    DRIVER.open(&format!("level-zero:{n}"), &OpenOptions::default()).unwrap()
}

/// Runs the calling test again in a process with these variables and an empty cache, and gives what
/// that printed. In that process it runs `test`, and gives nothing.
pub fn child(variables: &[(&str, &str)], test: impl FnOnce()) -> Option<Output> {
    if env::var_os(CHILD_VARIABLE).is_some() {
        test();
        return None;
    }
    let (cache, name) = (tempfile::tempdir().unwrap(), thread::current().name().unwrap().to_owned());
    let mut again = Command::new(env::current_exe().unwrap());
    again.args([&name, "--exact", "--include-ignored", "--nocapture"]).envs(variables.iter().copied());
    let output = again.env(CHILD_VARIABLE, "1").env("PRECAST_CACHE", cache.path()).output().unwrap();
    assert!(printed(&output).contains("running 1 test"), "{}", printed(&output));
    Some(output)
}

pub fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// As [`child`], which must succeed. The test driver fails a process that leaks or breaks a rule.
pub fn alone(variables: &[(&str, &str)], test: impl FnOnce()) {
    if let Some(output) = child(variables, test) {
        assert!(output.status.success(), "{}: {}", output.status, printed(&output));
    }
}

/// A test driver, by the functions that it exports for tests.
pub struct Probe {
    prefix: &'static str,
    library: LazyLock<Library>,
}

pub static ZE: Probe = Probe {
    prefix: "ze",
    library: LazyLock::new(|| {
        let path = env::var_os("ZE_ENABLE_ALT_DRIVERS").expect("the tests need `cargo xtask gpu-env`");
        // SAFETY: it is the project's own.
        unsafe { Library::new(path) }.unwrap()
    }),
};

pub static CUDA: Probe = Probe {
    prefix: "cuda",
    // SAFETY: it is the project's own, or else NVIDIA's.
    library: LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap()),
};

impl Probe {
    fn control<F: Copy>(&self, name: &str) -> F {
        // SAFETY: each caller names the type that the driver declares.
        let function = unsafe { self.library.get(format!("{}_test_{name}", self.prefix).as_bytes()) };
        *function.expect("the tests need `cargo xtask gpu-env`")
    }

    /// Injects `FUNCTION:RESULT[:AFTER]`, or with no text, nothing any more.
    pub fn inject(&self, fault: &str) {
        self.control::<extern "C" fn(*const c_char)>("inject")(CString::new(fault).unwrap().as_ptr());
    }

    pub fn stall(&self, is_stalled: bool) {
        self.control::<extern "C" fn(bool)>("stall")(is_stalled);
    }

    pub fn report(&self) -> Report {
        type Show = extern "C" fn(&mut Report, *const u8, usize, u64);
        extern "C" fn show(report: &mut Report, text: *const u8, len: usize, count: u64) {
            // SAFETY: the driver gives a line with its length.
            let line = String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text, len) });
            match line.split_once(' ').unwrap() {
                ("call", function) => report.calls.extend([(function.to_owned(), count)]),
                ("violation", text) => report.violations.push(text.to_owned()),
                (_, kind) => report.live.push(kind.to_owned()),
            }
        }
        let mut report = Report::default();
        self.control::<extern "C" fn(Show, &mut Report)>("report")(show, &mut report);
        assert!(report.violations.is_empty() || env::var_os("EXPECTS_VIOLATIONS").is_some(), "{report:?}");
        report
    }

    /// What `work` makes the driver see.
    pub fn report_of(&self, work: impl FnOnce()) -> Report {
        self.report();
        work();
        self.report()
    }
}

/// What the driver has seen since the last report.
#[derive(Debug, Default)]
pub struct Report {
    pub calls: BTreeMap<String, u64>,
    pub violations: Vec<String>,
    pub live: Vec<String>,
}

impl Report {
    /// The calls to functions whose names start so.
    pub fn count(&self, start: &str) -> u64 {
        self.calls.iter().filter(|(name, _)| name.starts_with(start)).map(|(_, count)| count).sum()
    }
}

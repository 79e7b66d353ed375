//! A folder of its own for each test, with the example, the tiny models and an empty cache in it.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{fs, thread};

use precast_tensor::file::{Role, read_set, write_set};
use precast_tensor::{Element, Tensor};
use tempfile::TempDir;

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        for folder in ["../../examples/digits", "tests/models", "../tflite/tests/models"] {
            for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).unwrap().flatten() {
                if file.path().is_file() {
                    fs::copy(file.path(), sandbox.0.path().join(file.file_name())).unwrap();
                }
            }
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// The names in a folder, in order.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn save(&self, name: &str, tensors: &[(&str, &Tensor)]) {
        write_set(&self.path(name), Role::Input, tensors).unwrap();
    }

    pub fn save_vector<T: Element>(&self, name: &str, values: &[T]) {
        self.save(name, &[("", &Tensor::vector(values.to_vec()))]);
    }

    /// The values of the output called `name` in a set that `run` wrote.
    pub fn output<T: Element>(&self, set: &str, name: &str) -> Vec<T> {
        let set = read_set(&self.path(set), Role::Output).unwrap();
        let stored = set.iter().find(|stored| stored.name.as_deref() == Some(name)).unwrap();
        stored.tensor.values().unwrap().into()
    }

    /// A line for the shell, in which `precast` is the command under test.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = Command::new("/bin/sh");
        let line = line.replacen("precast ", "\"$0\" ", 1);
        command.args(["-c", &line, env!("CARGO_BIN_EXE_precast")]).current_dir(&self.0);
        command.env("PRECAST_CACHE", self.path("cache")).env_remove("PRECAST_CC");
        command
    }

    /// The standard output and standard error of a line that must end with `status`.
    #[track_caller]
    pub fn ends_with(&self, status: i32, line: &str) -> (String, String) {
        let Output { status: found, stdout, stderr } = self.shell(line).output().unwrap();
        let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap());
        assert_eq!(found.code(), Some(status), "{line}\n{stdout}{stderr}");
        (stdout, stderr)
    }

    /// The standard output of a line that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.ends_with(0, line).0
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    /// Checks that a line ends with status 1 and an error that says each of `phrases`.
    #[track_caller]
    pub fn refuses(&self, line: &str, phrases: &[&str]) {
        let (_, stderr) = self.ends_with(1, line);
        assert!(stderr.contains("error: ") && !stderr.contains("fault in precast"), "{line}\n{stderr}");
        assert_mentions(&stderr, phrases);
    }
}

#[track_caller]
pub fn assert_mentions(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}

/// Waits for something that is sure to happen, for long enough that a busy machine does not matter.
#[track_caller]
pub fn eventually(mut is_so: impl FnMut() -> bool, account: impl FnOnce() -> String) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < Duration::from_secs(60), "{}", account());
        thread::sleep(Duration::from_millis(10));
    }
}

/// A tensor of the API's as one of the inner crates'.
pub fn inner(tensor: &precast::Tensor) -> Tensor {
    let dtype = serde_json::from_value(tensor.dtype().name().into()).unwrap();
    Tensor::from_bytes(dtype, tensor.shape().into(), tensor.bytes().to_vec().into()).unwrap()
}

//! Builds cases in one library, and runs them in a process of their own.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use precast_artifact::{Arch, KERNEL_ABI_HEADER, Target};
use precast_emit::{BuildOptions, Toolchain};
use precast_tensor::Tensor;

use crate::case::Case;

/// A way to build and run kernels.
#[derive(Clone)]
pub struct Machine {
    pub target: Target,
    pub options: BuildOptions,
    /// The C compiler, unless it is the usual one.
    pub cc: Option<&'static str>,
}

impl Machine {
    pub fn new(target: &str) -> Self {
        Self { target: target.parse().unwrap(), options: BuildOptions::default(), cc: None }
    }

    /// What each case leaves in its last buffer.
    pub fn run(&self, cases: &[Case]) -> Vec<Tensor> {
        let kernels: Vec<_> = cases.iter().map(|case| case.kernel.clone()).collect();
        kernels.iter().for_each(|kernel| precast_kernel::verify(kernel).unwrap());
        let toolchain = Toolchain::find(self.cc.map(Path::new)).unwrap();
        let library = toolchain.build(&kernels, &self.target, &self.options, |_, _| ());
        let library = library.unwrap_or_else(|error| panic!("{error}"));

        let folder = tempfile::tempdir().unwrap();
        let requests: Vec<_> = cases.iter().flat_map(request).collect();
        let files = [
            ("kernels.so", &library.code[..]),
            ("requests", &requests),
            ("harness.c", include_bytes!("harness.c")),
            ("precast_kernel.h", KERNEL_ABI_HEADER.as_bytes()),
        ];
        files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        let answers = self.serve(folder.path());

        let mut rest = &answers[..];
        let answer = |case: &Case| {
            let fault = rest.split_off(..4).unwrap();
            assert_eq!(fault, u32::to_le_bytes(if case.faults { 7 } else { 0 }), "{}", case.kernel.name);
            let bytes = rest.split_off(..case.expected.bytes().len()).unwrap().to_vec();
            Tensor::from_bytes(case.expected.dtype(), case.expected.shape().to_vec(), bytes.into()).unwrap()
        };
        cases.iter().map(answer).collect()
    }

    /// Builds the harness and runs it, under QEMU for another architecture.
    fn serve(&self, folder: &Path) -> Vec<u8> {
        let (cc, harness) = match self.target.arch {
            arch if self.options.portable || arch == Target::host().arch => ("cc", "./harness"),
            Arch::Aarch64 => ("aarch64-linux-gnu-gcc", "qemu-aarch64 -L /usr/aarch64-linux-gnu ./harness"),
            Arch::X86_64 => ("x86_64-linux-gnu-gcc", "qemu-x86_64 -L /usr/x86_64-linux-gnu ./harness"),
        };
        let sanitiser = if self.options.sanitise { "-fsanitize=address" } else { "" };
        let run = |line: String| {
            let mut words = line.split_whitespace();
            let mut command = Command::new(words.next().unwrap());
            command.args(words).current_dir(folder).stdin(File::open(folder.join("requests")).unwrap());
            let output = command.env("ASAN_OPTIONS", "detect_leaks=0").output().expect(&line);
            let log = String::from_utf8_lossy(&output.stderr);
            let end = &log[log.len().saturating_sub(3000)..];
            assert!(output.status.success(), "`{line}` failed ({}) after:\n{end}", output.status);
            output.stdout
        };
        run(format!("{cc} {sanitiser} harness.c -o harness -ldl"));
        run(format!("{harness} ./kernels.so"))
    }
}

fn request(case: &Case) -> Vec<u8> {
    let name = [case.kernel.name.as_bytes(), &[0]].concat();
    let scalars: Vec<_> = case.scalars.iter().flat_map(|scalar| scalar.to_le_bytes()).collect();
    let (count, output) = ([case.inputs.len() as u8 + 1], vec![Case::UNTOUCHED; case.expected.bytes().len()]);
    let inputs = case.inputs.iter().map(|input| &input.bytes()[..]);
    let fields = [&name[..], &scalars, &count].into_iter().chain(inputs).chain([&output[..]]);
    fields.flat_map(|field| [&(field.len() as u64).to_le_bytes(), field].concat()).collect()
}

//! The suites that run whole models, on any device.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::gpu_env::GpuEnv;
use crate::measure::release;
use crate::setup::{self, Python};
use crate::shell::{Run, cargo};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Suite {
    /// Every operation of the kernel IR, through the GPU emitters, on `opencl:0`
    Emitters,
    /// Every schedule on random shapes, against the interpreter
    Schedules,
    /// ONNX's own cases
    Onnx,
    /// TFLite's operators, and the models in ../shared/tiny
    Tflite,
    /// The benchmark's models
    Zoo,
}

#[derive(clap::Args)]
pub struct Args {
    /// A name that `precast devices` lists
    device: String,
    /// The suites to run, or else all that suit the device
    suites: Vec<Suite>,
    /// Use this machine's GPU drivers, and not those of `gpu-env`
    #[arg(long)]
    own_drivers: bool,
}

/// A device, and the drivers that it is run under.
struct Subject<'a> {
    device: &'a str,
    drivers: Option<&'a GpuEnv>,
}

impl Subject<'_> {
    fn command(&self, suite: Suite, python: &Python) -> Result<Command> {
        let test =
            |name, filter| cargo(&format!("test --workspace --test {name} -- --include-ignored {filter}"));
        let mut command = match suite {
            Suite::Emitters if self.drivers.is_some() => test("emit", "gpu"),
            Suite::Schedules if self.drivers.is_some() => test("compiler", ""),
            // A machine's own drivers may take no SPIR-V, and have no second device.
            Suite::Emitters => test("emit", "gpu::opencl_c --skip another_driver"),
            Suite::Schedules => test("compiler", "--skip only_source"),
            Suite::Onnx => test("onnx_cases", "--nocapture"),
            Suite::Tflite => test("tflite", "oracles"),
            Suite::Zoo => {
                let mut check = Python::for_zoo()?.command("tools/check_zoo.py");
                check.arg(release("--package precast-cli")?.join("precast")).arg(self.device);
                check
            }
        };
        command.env("PRECAST_TEST_DEVICE", self.device);
        command.env("PRECAST_TEST_PYTHON", python.path()).env("PRECAST_TEST_CASES", python.onnx_cases()?);
        self.drivers.map(|drivers| drivers.apply(&mut command).map(drop)).transpose()?;
        Ok(command)
    }
}

/// Runs whole suites, and goes on after one has failed.
pub fn check(Args { device, suites, own_drivers }: Args) -> Result<()> {
    let python = Python::for_tests()?;
    setup::toolchains()?;
    let is_gpu = ["level-zero", "opencl"].iter().any(|kind| device.starts_with(kind));
    let drivers = (is_gpu && !own_drivers).then(GpuEnv::install).transpose()?;
    let subject = Subject { device: &device, drivers: drivers.as_ref() };
    let suits = |suite: &&Suite| match suites[..] {
        [] => **suite != Suite::Emitters || drivers.is_some() || device == "opencl:0",
        _ => suites.contains(suite),
    };
    let mut failed = Vec::new();
    for suite in Suite::value_variants().iter().filter(suits) {
        if subject.command(*suite, &python)?.env("PRECAST_TEST_ALL_GPU", "1").run().is_err() {
            failed.extend(suite.to_possible_value().map(|value| value.get_name().to_owned()));
        }
    }
    ensure!(failed.is_empty(), "{device} fails these suites: {}", failed.join(", "));
    Ok(())
}

/// The share of those suites that every change must pass on the GPU devices.
pub fn check_gpus_quickly(python: &Python, drivers: &GpuEnv) -> Result<()> {
    let shares = [("level-zero:0", Suite::Onnx, "20"), ("opencl:0", Suite::Tflite, "6")];
    shares.into_iter().try_for_each(|(device, suite, share)| {
        Subject { device, drivers: Some(drivers) }
            .command(suite, python)?
            .env("PRECAST_TEST_SHARE", share)
            .run()
    })
}

/// The GPU schedules' tests on Oclgrind, a simulator that sees data races and accesses out of
/// bounds. A driver for CPUs runs a workgroup's items in turn, which hides most races.
pub fn check_gpu_races() -> Result<()> {
    const DRIVER: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";
    setup::debian(if Path::new(DRIVER).exists() { &[] } else { &["oclgrind"] })?;
    // It runs one kernel at a time, and counts the local memory of `conv_20` as that of `conv_2` too.
    let mut tests = cargo("test --workspace --test compiler -- --include-ignored --test-threads 1 gpu::");
    tests.args(["--skip", "only_source"]).env("OCLGRIND_LOCAL_MEM_SIZE", "1000000");
    tests.envs([("OCL_ICD_VENDORS", DRIVER), ("OCLGRIND_DATA_RACES", "1"), ("OCLGRIND_MAX_ERRORS", "3")]);
    // A log file would not do, since each new context empties it.
    let ended = tests.stdout(Stdio::inherit()).output()?;
    let reports = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success() && !reports.contains("Kernel:"), "faults under Oclgrind:\n{reports}");
    Ok(())
}

/// The share that every change must pass on the emulated DSP.
pub fn check_hexagon_quickly(python: &Python) -> Result<()> {
    let subject = Subject { device: "hexagon-sim", drivers: None };
    subject.command(Suite::Onnx, python)?.env("PRECAST_TEST_SHARE", "30").run()?;
    subject.command(Suite::Tflite, python)?.env("PRECAST_TEST_ONLY", "pools-int8,kws_ref_model-exposed").run()
}

pub fn ocloc(names: &[String]) -> Result<()> {
    GpuEnv::install()?;
    let precast = release("--package precast-cli")?.join("precast");
    Python::for_zoo()?.command("tools/ocloc.py").arg(precast).args(names).run()
}

pub fn ptxas(names: &[String]) -> Result<()> {
    setup::toolchains()?;
    setup::debian(if Path::new("/usr/share/doc/libclc-22").exists() { &[] } else { &["libclc-22"] })?;
    let precast = release("--package precast-cli")?.join("precast");
    Python::for_zoo()?.command("tools/ptxas.py").arg(precast).args(names).run()
}

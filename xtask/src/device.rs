//! The suites that run whole models, on any device.

use anyhow::{Result, ensure};
use clap::ValueEnum;
use xshell::{Cmd, Shell, cmd};

use crate::gpu_env::{self, Variables};
use crate::{scripts, setup};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Suite {
    /// Every operation of the kernel IR, through the GPU emitters, on `opencl:0` or `cuda:0`
    Emitters,
    /// Every schedule on random shapes, against the interpreter
    Schedules,
    /// ONNX's own cases
    Onnx,
    /// TFLite's operators, and the models in the folder that PRECAST_TEST_TFLITE_MODELS names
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

impl Suite {
    /// With no `drivers`, it runs under the machine's own.
    fn command<'a>(self, sh: &'a Shell, device: &str, drivers: &Variables) -> Result<Cmd<'a>> {
        let test = |name, filter: &str| {
            let (runnable, filter) = (setup::runnable_tests(sh), filter.split_whitespace());
            cmd!(sh, "cargo test --workspace --test {name} -- {runnable...} {filter...}")
        };
        let command = match self {
            Self::Emitters if device.starts_with("cuda") => test("emit", "gpu::ptx"),
            // A machine's own drivers may take no SPIR-V, and have no second device.
            Self::Emitters if drivers.is_empty() => test("emit", "gpu::opencl_c --skip another_driver"),
            Self::Schedules if drivers.is_empty() => test("compiler", "--skip only_source"),
            Self::Emitters => test("emit", "gpu"),
            Self::Schedules => test("compiler", ""),
            Self::Onnx => test("onnx_cases", "--nocapture"),
            Self::Tflite => test("tflite", "oracles"),
            Self::Zoo => scripts::models(sh, &[])?.args(["zoo", "--device", device]),
        };
        Ok(command.env("PRECAST_TEST_DEVICE", device).envs(drivers.clone()))
    }
}

/// Runs whole suites, and goes on after one has failed.
pub fn check(sh: &Shell, Args { device, mut suites, own_drivers }: Args) -> Result<()> {
    setup::tests(sh)?;
    let is_gpu = ["cuda", "level-zero", "opencl"].iter().any(|kind| device.starts_with(kind));
    let drivers = if is_gpu && !own_drivers { gpu_env::install(sh)? } else { Vec::new() };
    if suites.is_empty() {
        let has_emitters = !drivers.is_empty() || ["opencl:0", "cuda:0"].contains(&&*device);
        suites.extend(
            Suite::value_variants().iter().filter(|suite| has_emitters || **suite != Suite::Emitters),
        );
    }
    let mut failed = Vec::new();
    for suite in suites {
        if suite.command(sh, &device, &drivers)?.env("PRECAST_TEST_ALL_GPU", "1").run().is_err() {
            failed.push(suite);
        }
    }
    ensure!(failed.is_empty(), "{device} fails these suites: {failed:?}");
    Ok(())
}

/// The share of those suites that every change must pass on the GPU devices and the emulated DSP.
pub fn check_quickly(sh: &Shell, drivers: &Variables) -> Result<()> {
    let (share, only, none) = ("PRECAST_TEST_SHARE", "PRECAST_TEST_ONLY", &Vec::new());
    let shares = [
        Suite::Onnx.command(sh, "level-zero:0", drivers)?.env(share, "20"),
        Suite::Tflite.command(sh, "opencl:0", drivers)?.env(share, "6"),
        // These are the test driver's sm_90, sm_80 and sm_75.
        Suite::Schedules.command(sh, "cuda:0", drivers)?.args(["gpu::", "--skip", "only_source"]),
        Suite::Onnx.command(sh, "cuda:2", drivers)?.env(share, "7/20"),
        Suite::Tflite.command(sh, "cuda:3", drivers)?.env(share, "3/8"),
        Suite::Onnx.command(sh, "hexagon-sim", none)?.env(share, "30"),
        Suite::Tflite.command(sh, "hexagon-sim", none)?.env(only, "pools-int8,kws_ref_model-exposed"),
    ];
    Ok(shares.iter().map(Cmd::run).fold(Ok(()), Result::and)?)
}

pub const OCLGRIND: setup::Need = ("/usr/lib/oclgrind/liboclgrind-rt-icd.so", "oclgrind");

/// The GPU schedules' tests on Oclgrind, a simulator that sees data races and accesses out of
/// bounds. A driver for CPUs runs a workgroup's items in turn, which hides most races.
pub fn check_gpu_races(sh: &Shell) -> Result<()> {
    // It runs one kernel at a time, and counts the local memory of `conv_20` as that of `conv_2` too.
    let tests =
        cmd!(sh, "cargo test --workspace --test compiler -- --include-ignored --test-threads 1 gpu::")
            .args(["--skip", "only_source"])
            .env("OCLGRIND_LOCAL_MEM_SIZE", "1000000")
            .envs([
                ("OCL_ICD_VENDORS", OCLGRIND.0),
                ("OCLGRIND_DATA_RACES", "1"),
                ("OCLGRIND_MAX_ERRORS", "3"),
            ]);
    // A log file would not do, since each new context empties it.
    let ended = tests.ignore_status().output()?;
    print!("{}", String::from_utf8_lossy(&ended.stdout));
    let reports = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success() && !reports.contains("Kernel:"), "faults under Oclgrind:\n{reports}");
    Ok(())
}

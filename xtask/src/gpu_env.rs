//! Drivers under which the GPU devices run on a machine that has no GPU.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};

use crate::setup;
use crate::shell::{Run, cargo, command, target_folder};

/// A file of each Debian package: PoCL, Intel's GPU compiler, the validator, and the real headers.
const DEBIAN: &[(&str, &str)] = &[
    ("/etc/OpenCL/vendors/pocl.icd", "pocl-opencl-icd ocl-icd-libopencl1"),
    ("/usr/bin/ocloc", "intel-opencl-icd"),
    ("/usr/bin/spirv-val", "spirv-tools"),
    ("/usr/bin/g++", "g++"),
    ("/usr/include/CL/cl.h", "opencl-c-headers"),
    ("/usr/include/level_zero/ze_api.h", "libze-dev"),
];

/// Intel's CPU driver, which takes SPIR-V, and a Level Zero loader whose validation finds leaks.
const CONDA: &str = "intel-opencl-rt=2026.2 level-zero=1.33";

/// The libraries that go before the system's. Both of those packages need the newer C++ library.
const LIBRARIES: [&str; 4] =
    ["libstdc++.so.6", "libze_loader.so.1", "libze_tracing_layer.so.1", "libze_validation_layer.so.1"];

/// The layer's check of handles' lifetimes is left out: it goes wrong with threads, and with the log of a
/// failed build. The test driver makes the same check.
const VALIDATION: [&str; 2] = ["ZE_ENABLE_VALIDATION_LAYER", "ZE_ENABLE_PARAMETER_VALIDATION"];

/// The installed drivers.
pub struct GpuEnv {
    libraries: PathBuf,
    variables: Vec<(&'static str, PathBuf)>,
}

impl GpuEnv {
    /// Installs what is missing, and builds the Level Zero test driver.
    pub fn install() -> Result<Self> {
        let missing = DEBIAN.iter().filter(|(file, _)| !Path::new(file).exists());
        setup::debian(&missing.map(|(_, packages)| *packages).collect::<Vec<_>>())?;
        let prefix = setup::cached("gpu-drivers")?;
        let own_vendors = prefix.join("etc/OpenCL/vendors");
        if !own_vendors.exists() || !prefix.join("lib/libze_loader.so.1").exists() {
            setup::consent(&format!("install {CONDA} (about 600 MB) into {}", prefix.display()))?;
            let arguments = format!("create --yes --quiet --channel conda-forge {CONDA} --prefix");
            let created = command("micromamba", &arguments).arg(&prefix).stdout(io::stderr()).run();
            created.context("the GPU drivers come from conda-forge, through micromamba")?;
        }

        let (libraries, vendors) = (prefix.join("precast/lib"), prefix.join("precast/vendors"));
        link_all(&libraries, LIBRARIES.map(|name| prefix.join("lib").join(name)))?;
        for folder in [Path::new("/etc/OpenCL/vendors"), &own_vendors] {
            link_all(&vendors, fs::read_dir(folder)?.flatten().map(|entry| entry.path()))?;
        }
        cargo("build --quiet --package ze-test-driver").run()?;
        let test_driver = target_folder()?.join("debug/libze_test_driver.so");
        let mut variables = vec![("OCL_ICD_VENDORS", vendors), ("ZE_ENABLE_ALT_DRIVERS", test_driver)];
        variables.extend(VALIDATION.map(|name| (name, "1".into())));
        Ok(Self { libraries, variables })
    }

    /// Makes `command` run under them.
    pub fn apply<'a>(&self, command: &'a mut Command) -> Result<&'a mut Command> {
        let earlier = env::var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
        let folders = [self.libraries.clone()].into_iter().chain(earlier.iter().flat_map(env::split_paths));
        Ok(command.env("LD_LIBRARY_PATH", env::join_paths(folders)?).envs(self.variables.iter().cloned()))
    }

    /// Prints the lines that do the same for a shell.
    pub fn print(&self) {
        let quoted = |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
        println!("export LD_LIBRARY_PATH={}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}", quoted(&self.libraries));
        self.variables.iter().for_each(|(name, value)| println!("export {name}={}", quoted(value)));
    }
}

fn link_all(folder: &Path, files: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    fs::create_dir_all(folder)?;
    for file in files {
        let link = folder.join(file.file_name().context("a driver's file has no name")?);
        if !link.is_symlink() {
            std::os::unix::fs::symlink(file, link)?;
        }
    }
    Ok(())
}

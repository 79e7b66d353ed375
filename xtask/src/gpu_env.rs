//! Drivers under which the GPU devices run on a machine that has no GPU.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::build;
use crate::setup::{self, Need};

/// PoCL, Intel's GPU compiler, the validator, and the real headers.
pub const DEBIAN: &[Need] = &[
    ("/etc/OpenCL/vendors/pocl.icd", "pocl-opencl-icd ocl-icd-libopencl1"),
    ("/usr/bin/ocloc", "intel-opencl-icd"),
    ("/usr/bin/spirv-val", "spirv-tools"),
    ("/usr/bin/g++", "g++"),
    ("/usr/include/CL/cl.h", "opencl-c-headers"),
    ("/usr/include/level_zero/ze_api.h", "libze-dev"),
];

/// Intel's CPU driver, which takes SPIR-V, and a Level Zero loader whose validation finds leaks.
const CONDA: [&str; 2] = ["intel-opencl-rt=2026.2", "level-zero=1.33"];

/// The libraries that go before the system's. Both of those packages need the newer C++ library.
const LIBRARIES: [&str; 4] =
    ["libstdc++.so.6", "libze_loader.so.1", "libze_tracing_layer.so.1", "libze_validation_layer.so.1"];

/// The layer's check of handles' lifetimes is left out: it goes wrong with threads, and with the log of a
/// failed build. The test driver makes the same check.
const VALIDATION: [&str; 2] = ["ZE_ENABLE_VALIDATION_LAYER", "ZE_ENABLE_PARAMETER_VALIDATION"];

/// The environment under which a command uses the drivers.
pub type Variables = Vec<(&'static str, OsString)>;

/// Installs what is missing, and builds the test drivers of Level Zero and CUDA.
pub fn install(sh: &Shell) -> Result<Variables> {
    let variables = install_without_building(sh)?;
    cmd!(sh, "cargo build --quiet --package ze-test-driver --package cuda-test-driver").run()?;
    Ok(variables)
}

/// The same, for a caller that builds the whole workspace.
pub fn install_without_building(sh: &Shell) -> Result<Variables> {
    setup::debian(sh, DEBIAN)?;
    let prefix = setup::conda(sh, "gpu-drivers", &CONDA, &[])?;
    let own_vendors = prefix.join("etc/OpenCL/vendors");

    let (libraries, vendors) =
        (sh.create_dir(prefix.join("precast/lib"))?, sh.create_dir(prefix.join("precast/vendors"))?);
    link_all(sh, &libraries, LIBRARIES.map(|name| prefix.join("lib").join(name)))?;
    link_all(sh, &vendors, [sh.read_dir("/etc/OpenCL/vendors")?, sh.read_dir(own_vendors)?].concat())?;
    let (cuda_driver, toolkit) = (cuda_driver(sh)?, cuda_toolkit(sh)?);
    let earlier = sh.var_os("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
    let mut variables = vec![
        (
            "LD_LIBRARY_PATH",
            env::join_paths(
                [libraries, cuda_driver].into_iter().chain(earlier.iter().flat_map(env::split_paths)),
            )?,
        ),
        ("OCL_ICD_VENDORS", vendors.into()),
        ("ZE_ENABLE_ALT_DRIVERS", build::folder("debug")?.join("libze_test_driver.so").into()),
        ("PRECAST_TEST_CUDA_BIN", toolkit.join("bin").into()),
        ("PRECAST_TEST_CUDA_INCLUDE", toolkit.join("include").into()),
    ];
    variables.extend(VALIDATION.map(|name| (name, "1".into())));
    Ok(variables)
}

/// A folder in which the CUDA test driver has the real one's name.
fn cuda_driver(sh: &Shell) -> Result<PathBuf> {
    let folder = sh.create_dir(build::folder("debug")?.join("cuda-test-driver"))?;
    link(sh, Path::new("../libcuda_test_driver.so"), &folder.join("libcuda.so.1"))?;
    Ok(folder)
}

/// The folder that has `bin/ptxas`, `bin/nvcc` and `include/cuda.h`.
pub fn cuda_toolkit(sh: &Shell) -> Result<PathBuf> {
    let (python, script) = (setup::CUDA.python(sh)?, "import nvidia.cu13; print(nvidia.cu13.__path__[0])");
    Ok(cmd!(sh, "{python} -c {script}").quiet().read()?.into())
}

/// Prints the lines that give a shell that environment.
pub fn print(sh: &Shell) -> Result<()> {
    for (name, value) in install(sh)? {
        println!("export {name}='{}'", value.to_string_lossy().replace('\'', r"'\''"));
    }
    Ok(())
}

fn link_all(sh: &Shell, folder: &Path, files: impl IntoIterator<Item = PathBuf>) -> Result<()> {
    for file in files {
        link(sh, &file, &folder.join(file.file_name().context("a driver's file has no name")?))?;
    }
    Ok(())
}

fn link(sh: &Shell, file: &Path, name: &Path) -> Result<()> {
    if !name.is_symlink() {
        cmd!(sh, "ln -s {file} {name}").quiet().run()?;
    }
    Ok(())
}

//! The tests' kernels, as OpenCL C and as SPIR-V.

use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use precast_artifact::GPU_KERNEL_ABI_HEADER;

pub static SOURCE: LazyLock<String> =
    LazyLock::new(|| [GPU_KERNEL_ABI_HEADER, include_str!("conformance.cl")].concat());

/// Intel's compiler translates them, so the devices are tested apart from precast's own emitter.
pub static SPIRV: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("kernels.cl"), &*SOURCE).unwrap();
    let arguments = "compile -q -file kernels.cl -device tgllp -spv_only -output kernels -output_no_suffix";
    let status = Command::new("ocloc").current_dir(&folder).args(arguments.split(' ')).status();
    assert!(status.expect("the tests need `ocloc`; `cargo xtask gpu-env` installs it").success());
    fs::read(folder.path().join("kernels.spv")).unwrap()
});

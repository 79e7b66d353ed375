//! Programs in C and C++, built against an installed library.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs};

/// Where the libraries that were built for these tests are installed.
pub static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let (built, prefix) =
        (env::current_exe().unwrap(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("c-library"));
    fs::remove_dir_all(&prefix).ok();
    let mut install = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/install.sh"));
    assert!(install.arg("--from").arg(built.parent().unwrap()).arg(&prefix).status().unwrap().success());
    prefix
});

/// What a script prints. It runs among the tiny models, and `$OUT` is a folder of its own.
pub fn shell(script: &str) -> String {
    let (root, out) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), tempfile::tempdir().unwrap());
    let Output { status, stdout, stderr } = Command::new("sh")
        .args(["-euc", script])
        .current_dir(root.join("crates/cli/tests/models"))
        .envs([("PREFIX", &**PREFIX), ("OUT", out.path())])
        .envs([("TESTS", root.join("crates/capi/tests/capi")), ("EXAMPLES", root.join("examples"))])
        .envs([("PRECAST_CACHE", PREFIX.join("cache")), ("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"))])
        .envs([("CPATH", PREFIX.join("include")), ("LIBRARY_PATH", PREFIX.join("lib"))])
        .env("LD_LIBRARY_PATH", PREFIX.join("lib"))
        .output()
        .unwrap();
    let (stdout, stderr) = (String::from_utf8(stdout).unwrap(), String::from_utf8_lossy(&stderr));
    assert!(status.success(), "{script}\n{stdout}{stderr}");
    stdout
}

const STRICT: &str = "-Wall -Wextra -pedantic -Werror";
const SANITISED: &str = "-g -fsanitize=address,undefined -fno-sanitize-recover=all";
const SEVEN: &str = "it is a 7, with probability 0.96\n";

#[test]
fn every_function_does_its_job_and_refuses_bad_arguments() {
    shell(&format!(r#"cc -std=c11 {STRICT} "$TESTS/api.c" -lprecast -o "$OUT/api"; "$OUT/api" "$OUT""#));
}

#[test]
#[ignore = "needs AddressSanitizer"]
fn and_does_so_under_the_sanitisers() {
    shell(&format!(
        r#"cc {SANITISED} -DNO_DRIVERS "$TESTS/api.c" -lprecast -o "$OUT/api"; "$OUT/api" "$OUT""#
    ));
}

#[test]
#[ignore = "needs pkg-config and AddressSanitizer"]
fn the_example_is_built_with_pkg_config_and_runs_under_the_sanitisers() {
    let script = format!(
        r#"unset CPATH LIBRARY_PATH
        cc -std=c99 {STRICT} {SANITISED} "$EXAMPLES/c/read_digit.c" $(pkg-config --cflags --libs precast) -o "$OUT/read"
        "$OUT/read" "$EXAMPLES/digits/model.onnx"
        pkg-config --modversion precast"#
    );
    assert_eq!(shell(&script), format!("{SEVEN}{}\n", env!("CARGO_PKG_VERSION")));
}

#[test]
#[ignore = "needs CMake"]
fn the_example_is_built_with_cmake_against_both_libraries() {
    let script = r#"unset CPATH LIBRARY_PATH LD_LIBRARY_PATH
        { cmake -S "$EXAMPLES/c" -B "$OUT" -DCMAKE_PREFIX_PATH="$PREFIX" && cmake --build "$OUT"; } >&2
        for program in read_digit read_digit_static; do
            "$OUT/$program" "$EXAMPLES/digits/model.onnx"
            ldd "$OUT/$program" | grep -c libprecast || true
        done"#;
    assert_eq!(shell(script), format!("{SEVEN}1\n{SEVEN}0\n"));
}

#[test]
#[ignore = "needs a C++ compiler and DLPack's header"]
fn dlpacks_own_types_pass_from_cpp() {
    shell(&format!(
        r#"c++ -std=c++11 {STRICT} "$TESTS/dlpack.cpp" -lprecast -o "$OUT/dlpack"; "$OUT/dlpack""#
    ));
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn tensors_on_a_card_pass_in_order_with_the_callers_stream() {
    let drivers = env::var("LD_LIBRARY_PATH").expect("the test needs `cargo xtask gpu-env`");
    shell(&format!(
        r#"export LD_LIBRARY_PATH="$LD_LIBRARY_PATH:{drivers}" LIBRARY_PATH="$LIBRARY_PATH:{drivers}"
        cc -std=c11 {STRICT} -isystem "$PRECAST_TEST_CUDA_INCLUDE" "$TESTS/cuda.c" -lprecast -l:libcuda.so.1 -o "$OUT/cuda"
        "$OUT/cuda""#
    ));
}

#[test]
#[ignore = "needs the GNU C library, and is long"]
fn memory_descriptors_and_threads_stay_flat_in_a_soak() {
    print!("{}", shell(r#"cc -O1 -pthread "$TESTS/soak.c" -lprecast -o "$OUT/soak"; "$OUT/soak" "$OUT""#));
}

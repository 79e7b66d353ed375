//! Models that are linked into programs, by the compilers and linkers of several systems.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use precast::{CompileOptions, Target};

use crate::programs::shell;

const STRICT: &str = "-std=c99 -Wall -Wextra -pedantic -Werror";

fn model(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// A folder with two models, each as an artifact and as a static library. Its name needs quoting.
static MODELS: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("static libraries");
    fs::remove_dir_all(&folder).ok();
    let both = [
        ("digits", "examples/digits/model.onnx", vec![Target::host()]),
        ("dense", "crates/cli/tests/models/dense.onnx", Target::portable()),
    ];
    for (name, path, targets) in both {
        let options = CompileOptions::new().targets(targets);
        precast::compile_static_library(model(path), folder.join(name), name, &options).unwrap();
        precast::compile(model(path), folder.join(format!("{name}.precast")), &options).unwrap();
    }
    folder
});

fn link_and_run(compiler: &str) {
    shell(&format!(
        r#"cd "{}"
        {compiler} -I. -DDENSE_WITHOUT_DATA "$TESTS/linked.c" "$PWD/digits/digits.c" dense/dense.c -lprecast -o "$OUT/linked"
        "$OUT/linked""#,
        MODELS.display()
    ));
}

#[test]
fn two_models_give_their_artifacts_bits_with_no_executable_memory() {
    link_and_run("cc");
}

#[test]
#[ignore = "needs gcc, clang and lld"]
fn the_users_flags_change_nothing() {
    link_and_run(&format!("gcc {STRICT} -O3 -ffp-contract=fast -flto -ffunction-sections -Wl,--gc-sections"));
    link_and_run("clang");
    link_and_run(&format!("clang-22 {STRICT} -Os -ffast-math -flto=thin -fuse-ld=lld"));
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_cpp_compiler_builds_the_folder() {
    let program = r#"#include <precast.h>
        #include "digits/digits.h"
        int main() { precast_model *model; return precast_model_load_static(&digits_library, nullptr, &model); }"#;
    shell(&format!(
        r#"cd "{}"
        echo '{program}' > "$OUT/main.cpp"
        c++ -Wall -Wextra -pedantic -Werror -I. -xc++ "$OUT/main.cpp" digits/digits.c -lprecast -o "$OUT/main"
        "$OUT/main""#,
        MODELS.display()
    ));
}

#[test]
#[ignore = "needs CMake"]
fn the_folders_are_built_with_cmake() {
    shell(&format!(
        r#"cd "{}"
        cat > "$OUT/CMakeLists.txt" <<END
        cmake_minimum_required(VERSION 3.13)
        project(linked C)
        find_package(precast REQUIRED)
        add_compile_options("-ffile-prefix-map=$PWD=/nowhere")
        add_subdirectory("$PWD/digits" digits)
        add_subdirectory("$PWD/dense" dense)
        add_executable(linked "$TESTS/linked.c")
        target_include_directories(linked PRIVATE "$PWD")
        target_link_libraries(linked digits_library dense_library precast::precast)
END
        cmake -S "$OUT" -B "$OUT/build" -DCMAKE_PREFIX_PATH="$PREFIX" -DDENSE_WITHOUT_DATA=ON
        cmake --build "$OUT/build"
        "$OUT/build/linked""#,
        MODELS.display()
    ));
}

#[test]
fn a_library_is_written_from_c_and_refused_with_the_kernels_of_another_compile() {
    let printed = shell(
        r#"cat > "$OUT/write.c" <<END
        #include "check.h"
        int main(int argc, char **argv) {
            precast_options *options;
            OK(precast_options_new(&options));
            REFUSED(precast_compile_static_library(argv[1], argv[2], NULL, options), "name is null");
            OK(precast_compile_static_library(argv[1], argv[2], "model", options));
        }
END
        cat > "$OUT/load.c" <<END
        #include "check.h"
        #include "add/model.h"
        int main(void) {
            precast_model *model;
            puts(precast_model_load_static(&model_library, NULL, &model) ? precast_last_error() : "loaded");
        }
END
        cc -I"$TESTS" "$OUT/write.c" -lprecast -o "$OUT/write"
        for model in add image; do "$OUT/write" $model.onnx "$OUT/$model"; done
        cd "$OUT"
        load() { cc -I"$TESTS" load.c add/model.c -lprecast -o load; ./load; }
        load
        cp image/*.bin add
        load"#,
    );
    assert!(printed.starts_with("loaded\n") && printed.contains("not from the same compile"), "{printed}");
}

/// Each linker is given no other object or library, so the file needs no symbol. It must keep the image whole, and
/// at the start of a page.
#[test]
#[ignore = "needs clang, lld and a compiler for aarch64"]
fn one_folder_links_for_apple_android_and_windows() {
    let folder = tempfile::tempdir().unwrap();
    let options =
        CompileOptions::new().targets(["x86-64-v3", "aarch64+dotprod"].map(|name| name.parse().unwrap()));
    precast::compile_static_library(model("crates/cli/tests/models/add.onnx"), &folder, "add", &options)
        .unwrap();
    let apple = |platform| format!("ld64.lld-22 -dylib -dead_strip {platform} -o linked");
    let windows = "lld-link-22 /dll /noentry /nodefaultlib /export:add_library,data /out:linked".to_owned();
    let systems = [
        ("arm64-apple-ios15", "aarch64+dotprod", apple("-arch arm64 -platform_version ios 15 15")),
        ("x86_64-apple-macos12", "x86-64-v3", apple("-arch x86_64 -platform_version macos 12 12")),
        (
            "aarch64-linux-android24",
            "aarch64+dotprod",
            "ld.lld-22 -shared -zdefs --gc-sections -o linked".into(),
        ),
        ("aarch64-pc-windows-msvc", "aarch64+dotprod", windows.clone()),
        ("x86_64-pc-windows-msvc", "x86-64-v3", windows),
    ];
    let read = |name: &str| fs::read(folder.path().join(name)).unwrap();
    let compile = format!("cd '{}'; clang-22 {STRICT} -ffreestanding -c add.c", folder.path().display());
    for (system, target, link) in systems {
        shell(&format!("{compile} --target={system} -o add.o; {link} add.o"));
        let (linked, image) = (read("linked"), read(&format!("add.c.{target}.bin")));
        let offset = linked.windows(image.len()).position(|bytes| bytes == image).expect(system);
        // A PE file's sections are aligned only once they are loaded.
        assert!(offset % 4096 == 0 || system.contains("windows"), "{system}: {offset}");
    }
    let refusal = shell(&format!("{compile} --target=armv7-linux-androideabi 2>&1 || true"));
    assert!(refusal.contains("kernels only for x86-64-v3, aarch64+dotprod"), "{refusal}");
}

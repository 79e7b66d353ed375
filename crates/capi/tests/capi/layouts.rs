//! What `install.sh` lays out for each system. A stand-in for each of cargo's files holds its own name.

use std::fs;
use std::process::Command;

/// Each target, with the installed files that CMake and the linker need, and what cargo calls them.
const LAYOUTS: &[(&str, &[(&str, &str)])] = &[
    (
        "aarch64-apple-darwin",
        &[("lib/libprecast.1.dylib", "libprecast_capi.dylib"), ("lib/libprecast.a", "libprecast_capi.a")],
    ),
    (
        "aarch64-linux-android",
        &[("lib/libprecast.so", "libprecast_capi.so"), ("lib/libprecast.a", "libprecast_capi.a")],
    ),
    (
        "x86_64-pc-windows-gnu",
        &[
            ("bin/precast_capi.dll", "precast_capi.dll"),
            ("lib/libprecast.dll.a", "libprecast_capi.dll.a"),
            ("lib/libprecast.a", "libprecast_capi.a"),
        ],
    ),
    (
        "x86_64-pc-windows-msvc",
        &[
            ("bin/precast_capi.dll", "precast_capi.dll"),
            ("lib/precast.lib", "precast_capi.dll.lib"),
            ("lib/precast_static.lib", "precast_capi.lib"),
        ],
    ),
];

#[test]
fn other_systems_get_their_libraries_under_the_names_that_cmake_is_told() {
    for (target, files) in LAYOUTS {
        let built = tempfile::tempdir().unwrap();
        for (_, name) in *files {
            fs::write(built.path().join(name), name).unwrap();
        }
        let prefix = built.path().join("a prefix");
        let mut install = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/install.sh"));
        install.env("CARGO_BUILD_TARGET", target).arg("--from").arg(built.path()).arg(&prefix);
        assert!(install.status().unwrap().success(), "{target}");

        let read = |file: &str| fs::read_to_string(prefix.join(file)).unwrap();
        let (cmake, pkg_config) =
            (read("lib/cmake/precast/precast-config.cmake"), read("lib/pkgconfig/precast.pc"));
        for (installed, name) in *files {
            assert_eq!(read(installed), *name);
            assert!(cmake.contains(&format!("/{installed}\"")), "{cmake}");
        }
        assert!(
            !cmake.replace("@rpath", "").contains('@') && !pkg_config.contains('@'),
            "{cmake}{pkg_config}"
        );
    }
}

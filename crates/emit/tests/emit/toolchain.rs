//! Finding compilers, and what a build gives and reports.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use precast_artifact::{Arch, Target};
use precast_emit::{BuildOptions, Error, Library, Toolchain};
use precast_kernel::Kernel;

fn kernels() -> Vec<Kernel> {
    [1, 2, 4].into_iter().flat_map(crate::target_ops::cases).map(|case| case.kernel).collect()
}

fn build(cc: Option<&Path>, options: BuildOptions) -> Result<Library, Error> {
    Toolchain::find(cc)?.build(&kernels(), &Target::new(Target::host().arch, &[]), &options, |_, _| ())
}

/// A program that answers a probe as gcc of this version would, and otherwise runs `script`.
fn fake_compiler(folder: &Path, version: u32, script: &str) -> PathBuf {
    let macros =
        format!("#define __GNUC__ {version}\n#define __ELF__ 1\n#define __{}__ 1", std::env::consts::ARCH);
    fake_program(folder, &format!("if [ $1 = -dM ]; then echo '{macros}'; exit; fi\n{script}"))
}

fn fake_program(folder: &Path, script: &str) -> PathBuf {
    let (draft, path) = (folder.join("draft"), folder.join("fake-cc"));
    fs::write(&draft, format!("#!/bin/sh\n{script}\n")).unwrap();
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
    // A file that this process has had open may be inherited by another test's child, and so be busy.
    assert!(std::process::Command::new("cp").arg(&draft).arg(&path).status().unwrap().success());
    path
}

fn mentions(library: &Library, text: &str) -> bool {
    library.code.windows(text.len()).any(|window| window == text.as_bytes())
}

#[test]
fn builds_are_repeatable() {
    for debug in [false, true] {
        let again = || build(None, BuildOptions { debug, ..BuildOptions::default() }).unwrap();
        let (first, second) = (again(), again());
        assert!(first == second, "two builds differ");
        assert_eq!(mentions(&first, "kernels_0.c"), debug);
        assert_eq!(mentions(&first, ".debug_line"), debug);
        assert!(!mentions(&first, "precast-") && !mentions(&first, "libc.so"));
    }
}

#[test]
fn progress_counts_up_to_every_kernel() {
    let (kernels, mut reports) = (kernels(), Vec::new());
    let toolchain = Toolchain::find(None).unwrap();
    toolchain
        .build(&kernels, &Target::host(), &BuildOptions::default(), |done, all| reports.push((done, all)))
        .unwrap();
    assert!(reports.is_sorted());
    assert_eq!(reports.last(), Some(&(kernels.len(), kernels.len())));
    assert!(toolchain.build(&[], &Target::host(), &BuildOptions::default(), |_, _| ()).is_ok());
}

#[test]
fn a_bad_compiler_is_explained() {
    let folder = tempfile::tempdir().unwrap();
    let error = |cc: &Path| build(Some(cc), BuildOptions::default()).unwrap_err().to_string();
    let fake = |version, script| error(&fake_compiler(folder.path(), version, script));
    for (message, cause) in [
        (error("no-such-cc".as_ref()), "it is not on the PATH"),
        (error("true".as_ref()), "does not answer as gcc or clang"),
        (fake(9, ""), "gcc 9 is too old"),
        (fake(12, "echo 'as: not found' >&2; exit 1"), "as: not found"),
        (fake(12, "echo 'error writing: No space left on device' >&2; exit 1"), "is full"),
    ] {
        assert!(message.contains(cause) && message.contains("\nhelp: "), "{message}");
    }
}

#[test]
fn a_compiler_for_macos_or_windows_serves_only_if_it_can_build_elf() {
    let (folder, options) = (tempfile::tempdir().unwrap(), BuildOptions::default());
    let arch = std::env::consts::ARCH;
    // The last `--target` holds, as it does over the one that such a clang is built with.
    let clang = |triple: &str, first: &str| {
        fake_program(folder.path(), &format!("{first}\nexec clang-22 --target={arch}-{triple} \"$@\""))
    };
    let usual = build(Some("clang-22".as_ref()), options).unwrap();
    for triple in ["apple-macos", "pc-windows-msvc"] {
        assert!(build(Some(&clang(triple, "")), options).unwrap() == usual, "{triple} gives other bytes");
    }
    let refusal = |cc: PathBuf| build(Some(&cc), options).unwrap_err().to_string();
    let message = refusal(clang("apple-macos", "case $1 in -print-prog-name=*) echo ld.lld; exit; esac"));
    assert!(message.contains("has no `ld.lld`") && message.contains("ziglang"), "{message}");
    let mingw = format!("echo '#define __GNUC__ 12\n#define _WIN32 1\n#define __{arch}__ 1'");
    let message = refusal(fake_program(folder.path(), &mingw));
    assert!(message.contains("only for its own system") && message.contains("ziglang"), "{message}");
}

#[test]
fn invalid_code_is_told_from_a_broken_compiler() {
    let (folder, options) = (tempfile::tempdir().unwrap(), BuildOptions::default());
    let mut keyword = kernels().swap_remove(0);
    keyword.name = "while".into();
    let error = Toolchain::find(None).unwrap().build(&[keyword], &Target::host(), &options, |_, _| ());
    assert!(matches!(&error, Err(Error::InvalidCode { log, .. }) if log.contains("while")), "{error:?}");

    for script in [
        "echo 'prelude.h:2: fatal error: stdint.h: No such file or directory' >&2; exit 1",
        "case $* in *-shared*) echo 'collect2: fatal error: cannot find ld' >&2; exit 1; esac",
        "case $* in *_0.c*) echo 'gcc: fatal error: Killed signal terminated program cc1' >&2; exit 1; esac
         : > kernels.so",
    ] {
        let error = build(Some(&fake_compiler(folder.path(), 12, script)), options);
        assert!(matches!(error, Err(Error::Failed { .. })), "{script}: {error:?}");
    }
}

#[test]
fn a_named_compiler_is_not_replaced_for_another_architecture() {
    let folder = tempfile::tempdir().unwrap();
    let toolchain = Toolchain::find(Some(&fake_compiler(folder.path(), 12, ""))).unwrap();
    let other = if Target::host().arch == Arch::X86_64 { Arch::Aarch64 } else { Arch::X86_64 };
    let error =
        toolchain.build(&[], &Target::new(other, &[]), &BuildOptions::default(), |_, _| ()).unwrap_err();
    assert!(error.to_string().contains("-linux-gnu-gcc"), "{error}");
}

#[test]
fn a_failed_build_leaves_no_files() {
    let folder = tempfile::tempdir().unwrap();
    let error = build(Some(&fake_compiler(folder.path(), 12, "pwd >&2; exit 1")), BuildOptions::default());
    let Err(Error::Failed { log, .. }) = error else { panic!("the build did not fail") };
    assert!(log.contains("precast-") && !Path::new(&log).exists(), "{log}");
}

"""Build the packages of a release for this system, and try each one outside the checkout.

Those that pass go into target/dist, with their checksums.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from . import archives, audit, binaries, notices
from .host import CRATES, IS_LINUX, ROOT, TARGET, TARGET_FOLDER, TOOLS, VERSION, Failure, run
from .trials import Trial

# A part works in an empty folder, and gives the file that it has made for the release, if any.
Part = Callable[[Path, Trial], Path | None]


def from_source(stage: Path) -> dict[str, str]:
    """A build from source shows that no file is missing, and needs no optimisation for that."""
    return {
        "CARGO_TARGET_DIR": str(stage / "target"),
        "CARGO_INCREMENTAL": "0",
        "MATURIN_PEP517_ARGS": "--profile=dev",
    }


def packed(prefix: Path, name: str, selection: list[str], trial: Trial) -> tuple[Path, Path]:
    """Makes an archive of a prefix. Gives it, and the folder that the trial has unpacked it to."""
    notices.write(prefix / "share/doc" / name, selection)
    audit.check_files(prefix)
    archive = archives.pack(prefix)
    shutil.rmtree(prefix)
    return archive, archives.unpack(archive, trial.folder / "unpacked")


def command(stage: Path, trial: Trial) -> Path:
    prefix = stage / f"precast-{VERSION}-{TARGET}"
    (prefix / "bin").mkdir(parents=True)
    shutil.copy(binaries.command(), prefix / "bin")
    archive, unpacked = packed(prefix, "precast", binaries.FRONTS, trial)
    trial.read_with_command(unpacked / "bin/precast")
    return archive


def library(stage: Path, trial: Trial) -> Path:
    prefix = stage / f"libprecast-{VERSION}-{TARGET}"
    binaries.install_library(prefix, "--from", binaries.fronts().as_posix())
    archive, unpacked = packed(prefix, "libprecast", binaries.FRONTS, trial)
    trial.read_with_library(unpacked, "model.onnx")
    return archive


def small_library(kind: str, features: str, stage: Path, trial: Trial) -> Path:
    prefix = stage / f"libprecast-{kind}-{VERSION}-{TARGET}"
    binaries.install_library(prefix, f"--{kind}")
    selection = ["-pprecast-capi", "--no-default-features", f"--features={features}"]
    archive, unpacked = packed(prefix, "libprecast", selection, trial)
    trial.compile(binaries.command())
    trial.expect_no_compiler(trial.read_with_library(unpacked, "model.precast"))
    return archive


def wheel(stage: Path, trial: Trial) -> Path:
    # maturin takes licences only from the checkout, so the notices are added afterwards.
    run(TOOLS / "wheel", "unpack", "--dest", stage, binaries.wheel(stage / "built"))
    contents = stage / f"precast-{VERSION}"
    notices.write(contents / f"precast-{VERSION}.dist-info/licenses", binaries.EXTENSION)
    audit.check_files(contents)
    run(TOOLS / "wheel", "pack", "--dest-dir", stage, contents)
    (built,) = stage.glob("*.whl")
    audit.check_metadata(built)
    if IS_LINUX:
        audit.check_manylinux(built)
    # On the other systems, the package itself must bring the compiler.
    programs = trial.pip_install(f"{built}[toolchain]" if IS_LINUX else str(built))
    trial.read_with_python(programs, PATH="")
    return built


def sdist(stage: Path, trial: Trial) -> Path:
    run(TOOLS / "maturin", "sdist", "--out", stage, environment={"CARGO_TERM_QUIET": "true"})
    (built,) = stage.iterdir()
    audit.check_metadata(built)
    trial.read_with_python(trial.pip_install(str(built), **from_source(stage)))
    return built


def cargo_git(stage: Path, trial: Trial) -> None:
    options = ["--quiet", "--locked", "--debug", f"--git={ROOT.as_uri()}", f"--root={stage}"]
    trial.run("cargo", "install", *options, "precast-cli", **from_source(stage))
    trial.read_with_command(stage / "bin/precast")


def pip_git(stage: Path, trial: Trial) -> None:
    trial.read_with_python(trial.pip_install(f"git+{ROOT.as_uri()}", **from_source(stage)))


def crates(stage: Path, trial: Trial) -> None:
    run("git", "clone", "--quiet", ROOT, stage)
    published = [f"-p{c['name']}" for c in CRATES.values() if not c["source"] and c["publish"] != []]
    run("cargo", "package", "--quiet", *published, folder=stage, environment=from_source(stage))


RELEASE: dict[str, Part] = {
    "command": command,
    "library": library,
    "runtime-only": partial(small_library, "runtime-only", "accelerators"),
    "cpu-only": partial(small_library, "cpu-only", ""),
    "wheel": wheel,
    "sdist": sdist,
}
PARTS: dict[str, Part] = {**RELEASE, "cargo-git": cargo_git, "pip-git": pip_git, "crates": crates}


def make(name: str, output: Path) -> str:
    # MSBuild leaves processes behind that hold their folders open.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        stage = Path(scratch, "stage")
        stage.mkdir()
        if not (built := PARTS[name](stage, Trial(Path(scratch, "user")))):
            return "works"
        output.mkdir(parents=True, exist_ok=True)
        file = Path(shutil.copyfile(built, output / built.name))
        archives.write_checksum(file)
        return f"{file.name}, {file.stat().st_size / 1e6:.1f} MB, works"


def main() -> None:
    parser = argparse.ArgumentParser(prog="cargo xtask dist", description=__doc__, allow_abbrev=False)
    others = ", ".join(name for name in PARTS if name not in RELEASE)
    choices = f"by default {', '.join(RELEASE)}; {others} try the last commit, and make no file"
    parser.add_argument("parts", nargs="*", metavar="PART", help=choices)
    if set(names := parser.parse_args().parts) - set(PARTS):
        parser.error(f"the parts are {', '.join(PARTS)}")
    output, failed = TARGET_FOLDER / "dist", []
    if not names and output.exists():
        shutil.rmtree(output)
    for name in names or RELEASE:
        start = time.monotonic()
        try:
            print(f"{name}: {make(name, output)} ({time.monotonic() - start:.0f} s)", flush=True)
        except Failure as failure:
            print(f"{name}: error: {failure}", file=sys.stderr, flush=True)
            failed.append(name)
    if failed:
        sys.exit(f"error: these parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

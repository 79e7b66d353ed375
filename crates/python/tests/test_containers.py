"""A cache that was filled when an image was built serves a container that has no C compiler."""

import shlex
import sys
import sysconfig
from pathlib import Path

import pytest
from models import COMMANDS, DIGITS, ROOT
from processes import UNSHARE, python, run

import precast

NOBODY = 65534

SERVE = """
import sys, numpy, precast, precast.onnxruntime as ort
digits, seven, reduce = sys.argv[1:]
assert precast.load(digits, threads=2).run({"image": numpy.load(seven)})["digit"] == 7
assert ort.InferenceSession(reduce).run(None, {"axes": [1], "x": [[1] * 3] * 2})[0].tolist() == [3, 3]
"""
FILES = [DIGITS, DIGITS.with_name("seven.npy"), COMMANDS / "reduce.onnx"]

# What makes it a container, and then the job, and then a model that the cache lacks.
LOCKED_DOWN = f"""
import os, shutil, sys
sys.modules["ziglang"] = None
assert os.getuid() == {NOBODY} and "HOME" not in os.environ and not shutil.which("cc")
assert all(os.statvfs(path).f_flag & os.ST_RDONLY for path in ("/", os.environ["PRECAST_CACHE"]))
assert os.statvfs("/tmp").f_flag & os.ST_NOEXEC
{SERVE}
try:
    precast.load(digits, direct=True)
except precast.ToolchainError as error:
    print(error)
"""


def in_container(root: Path, cache: Path, *command: object, **environment: object) -> str:
    """Runs a command in a root that has this Python, the repository and the cache, all read-only."""
    libraries = ["/lib", "/lib64", "/usr/lib", sysconfig.get_config_var("LIBDIR")]
    package, interpreter = Path(precast.__file__).parents[1], Path(sys.executable)
    while interpreter.is_symlink() and interpreter.is_relative_to(sys.prefix):
        interpreter = interpreter.parent / interpreter.readlink()
    shared = {ROOT, package, sys.prefix, sysconfig.get_path("stdlib"), interpreter, *libraries}
    steps: list[list[object]] = [
        ["mount", "-t", "tmpfs", "-o", "mode=755", "root", root],
        ["mkdir", root / "tmp", root / "proc"],
        ["mount", "-t", "tmpfs", "-o", "noexec", "tmp", root / "tmp"],
        ["mount", "--rbind", "/proc", root / "proc"],
    ]
    mounts = {Path(path): Path(path) for path in shared if Path(path).exists()} | {Path("/cache"): cache}
    for place, path in sorted(mounts.items()):
        inside = root / place.relative_to("/")
        steps.append(["mkdir", "-p", inside if path.is_dir() else inside.parent])
        if not (path.is_dir() or any(parent in mounts for parent in place.parents)):
            steps.append(["touch", inside])
        steps.append(["mount", "--bind", "-o", "ro", path, inside])
    # Only the real root can become another real user.
    user = (
        [f"--setuid={NOBODY}", f"--setgid={NOBODY}"] if UNSHARE == ["unshare"] else [f"--map-user={NOBODY}"]
    )
    settings = environment | {"PRECAST_CACHE": "/cache", "PYTHONPATH": package, "PATH": "/usr/bin:/bin"}
    steps += [
        ["mount", "-o", "remount,ro,bind", root],
        [
            "env",
            "-i",
            *(f"{k}={v}" for k, v in settings.items()),
            "unshare",
            f"--root={root}",
            *user,
            *command,
        ],
    ]
    script = " && ".join(shlex.join(map(str, step)) for step in steps)
    return run(*UNSHARE, "--mount", "--net", "sh", "-c", f"umask 022 && {script}")


@pytest.mark.parametrize("target", ["", "portable"])
def test_a_filled_cache_serves_a_locked_down_container(target: str, tmp_path: Path) -> None:
    root, cache = tmp_path / "root", tmp_path / "cache"
    root.mkdir()
    python(f"import os; os.umask(0o22){SERVE}", *FILES, PRECAST_CACHE=cache, PRECAST_TARGET=target)
    # Only the two files of the compile that holds a run's axes are private, until they are opened.
    private = [path for path in cache.iterdir() if not path.stat().st_mode & 0o004]
    assert len(private) == 2
    for path in private:
        path.chmod(0o644)
    output = in_container(root, cache, sys.executable, "-c", LOCKED_DOWN, *FILES, PRECAST_TARGET=target)
    assert "needs a C compiler" in output


def test_a_standing_target_makes_the_cache_serve_older_cpus(monkeypatch: pytest.MonkeyPatch) -> None:
    model, baseline = COMMANDS / "add.onnx", precast.load(COMMANDS / "add.onnx", targets="portable")
    monkeypatch.setenv("PRECAST_TARGET", "portable")
    monkeypatch.setenv("PRECAST_CC", "/bin/false")
    assert precast.load(model).variant == baseline.variant
    monkeypatch.setenv("PRECAST_TARGET", "z80")
    with pytest.raises(precast.InputError, match="PRECAST_TARGET.*z80"):
        precast.load(model)

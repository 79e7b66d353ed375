"""The licences that go with a binary: ours, and those of all the code that is linked into it."""

import re
import shutil
from pathlib import Path
from typing import Any

from .host import CRATES, IS_LINUX, ROOT, SYSROOT, TARGET, ZIG, Failure, run

LICENCE_FILE = re.compile("licen[cs]e|copying|copyright|notice", re.IGNORECASE)

INTRODUCTION = """\
precast is built with the software below. Each text follows the list of those that it covers.
The notices of Rust's standard library are in THIRD-PARTY-RUST.html.
"""


def linked_crates(selection: list[str]) -> list[Any]:
    """The crates of others in what these options of cargo's select."""
    options = ["--locked", f"--target={TARGET}", "--edges=normal,no-proc-macro", "--prefix=none"]
    found = re.findall(r"^(\S+) v(\S+)", run("cargo", "tree", *options, *selection), re.MULTILINE)
    return [CRATES[key] for key in sorted(set(found)) if CRATES[key]["source"]]


def licence_files(crate: Any) -> list[Path]:
    files = Path(crate["manifest_path"]).parent.rglob("*")
    if found := sorted(file for file in files if LICENCE_FILE.match(file.name) and file.is_file()):
        return found
    # Unlike the others, this licence has no line in which to name a holder, so any copy of it will do.
    if crate["license"] == "Apache-2.0":
        return [ROOT / "LICENSE-APACHE"]
    raise Failure(f"the crate {crate['name']} does not come with the text of its licence, {crate['license']}")


def write(folder: Path, selection: list[str]) -> None:
    owed = {
        f"{c['name']} {c['version']} ({c['license']})": licence_files(c) for c in linked_crates(selection)
    }
    if IS_LINUX:
        owed["Zig's compiler runtime (MIT)"] = [ZIG / "LICENSE"]
    covered: dict[str, list[str]] = {}
    for name, files in owed.items():
        for text in dict.fromkeys(file.read_text("utf-8").strip("\n") for file in files):
            covered.setdefault(text, []).append(name)
    sections = ["\n".join(["=" * 80, *names, "", text, ""]) for text, names in covered.items()]

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "THIRD-PARTY.txt").write_text("\n".join([INTRODUCTION, *sections]), "utf-8")
    shutil.copyfile(SYSROOT / "share/doc/rust/COPYRIGHT-library.html", folder / "THIRD-PARTY-RUST.html")
    for name in ("LICENSE-APACHE", "LICENSE-MIT"):
        shutil.copyfile(ROOT / name, folder / name)

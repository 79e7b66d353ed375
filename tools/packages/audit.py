"""Reads the files of a package for what would tie them to the machine that built them."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.elffile import ELFFile

from .binaries import LOCAL_FOLDERS
from .host import GLIBC, IS_LINUX, TOOLS, Failure, run

# glibc's own, and the unwinder that it uses.
SYSTEM_LIBRARY = re.compile(r"(libc|libdl|libm|libpthread|librt|libutil|libgcc_s|ld-linux[\w-]*)\.so\.\d")


# The latest versions of symbols that the oldest systems have. GCC's are those of the unwinder.
LATEST = {"GLIBC": GLIBC, "GCC": (7, 0)}


def is_too_new(library: str, major: str, minor: str) -> bool:
    return (int(major), int(minor)) > LATEST[library]


def elf_faults(elf: ELFFile) -> Iterator[str]:
    for tag in elf.get_section_by_name(".dynamic").iter_tags():
        if tag["d_tag"] in ("DT_RPATH", "DT_RUNPATH"):
            yield "has a search path for libraries"
        if tag["d_tag"] == "DT_NEEDED" and not SYSTEM_LIBRARY.fullmatch(tag.needed):
            yield f"needs {tag.needed}"
    for _, versions in elf.get_section_by_name(".gnu.version_r").iter_versions():
        for version in versions:
            if not (parts := re.match(r"(GLIBC|GCC)_(\d+)\.(\d+)", version.name)) or is_too_new(
                *parts.groups()
            ):
                yield f"needs {version.name}"
    # A shared library links even if it calls a function that the old glibc lacks. That symbol has no version.
    symbols, versions = elf.get_section_by_name(".dynsym"), elf.get_section_by_name(".gnu.version")
    for symbol, version in zip(symbols.iter_symbols(), versions.iter_symbols(), strict=True):
        is_needed = symbol["st_shndx"] == "SHN_UNDEF" and symbol["st_info"]["bind"] == "STB_GLOBAL"
        is_pythons = symbol.name.startswith(("Py", "_Py"))
        if is_needed and not is_pythons and version["ndx"] in ("VER_NDX_LOCAL", "VER_NDX_GLOBAL"):
            yield f"needs {symbol.name}, which glibc {GLIBC[0]}.{GLIBC[1]} lacks"


def file_faults(file: Path) -> Iterator[str]:
    content = file.read_bytes()
    # Microsoft's C compiler writes each object's path into it.
    if file.name != "precast_static.lib":
        yield from (f"names the folder {folder}" for folder in LOCAL_FOLDERS if bytes(folder) in content)
    if IS_LINUX and content.startswith(b"\x7fELF"):
        yield from elf_faults(ELFFile(io.BytesIO(content)))


def check_files(folder: Path) -> None:
    files = sorted(file for file in folder.rglob("*") if file.is_file() and not file.is_symlink())
    if faults := [f"{file.relative_to(folder)} {fault}" for file in files for fault in file_faults(file)]:
        raise Failure("\n  ".join([f"{folder.name} is tied to this machine:", *faults]))


def check_metadata(distribution: Path) -> None:
    run(TOOLS / "twine", "check", "--strict", distribution)


def check_manylinux(wheel: Path) -> None:
    tag = json.loads(run(TOOLS / "auditwheel", "show", "--json", wheel))["overall_tag"]
    if not (glibc := re.match(r"manylinux_(\d+)_(\d+)_", tag)) or is_too_new("GLIBC", *glibc.groups()):
        raise Failure(f"auditwheel finds that {wheel.name} is only fit for {tag}")

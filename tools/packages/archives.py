"""Packs folders, and writes checksums."""

import hashlib
import shutil
import tarfile
from pathlib import Path

from .host import IS_WINDOWS


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Without the builder's name and umask."""
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member


def pack(folder: Path) -> Path:
    """An archive beside the folder, of the kind that this system's users expect."""
    if IS_WINDOWS:
        return Path(shutil.make_archive(str(folder), "zip", folder.parent, folder.name))
    archive = folder.with_name(f"{folder.name}.tar.gz")
    with tarfile.open(archive, "w:gz", compresslevel=6) as tar:
        tar.add(folder, folder.name, filter=anonymous)
    return archive


def unpack(archive: Path, folder: Path) -> Path:
    """Gives the one folder that the archive holds."""
    shutil.unpack_archive(archive, folder)
    (top,) = folder.iterdir()
    return top


def write_checksum(file: Path) -> None:
    """In the form that `sha256sum --check` reads."""
    line = f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n"
    file.with_name(f"{file.name}.sha256").write_bytes(line.encode())

//! Files on Windows.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::windows::fs::{FileExt, OpenOptionsExt};
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::path::{self, Component, Path, PathBuf, Prefix};
use std::time::SystemTime;

pub use dunce::canonicalize;
use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_ALLOCATION_INFO, FILE_FLAG_BACKUP_SEMANTICS, FILE_ID_INFO,
    FILE_SHARE_DELETE, FILE_SHARE_READ, FILE_SHARE_WRITE, FILE_TYPE_CHAR, FILE_TYPE_DISK,
    FILE_WRITE_ATTRIBUTES, FileAllocationInfo, FileIdInfo, GetFileInformationByHandle,
    GetFileInformationByHandleEx, GetFileType, ReOpenFile, SetFileInformationByHandle,
};

use super::Kind;

/// As with the standard library's files, others may go on to read, write, rename and delete.
pub const SHARE_ALL: u32 = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

/// The error of a call that has just given false.
pub fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
/// `handle` is what a call that opens a file has just given.
pub unsafe fn own(handle: HANDLE) -> io::Result<File> {
    check((handle != INVALID_HANDLE_VALUE).into())?;
    // SAFETY: the caller's promise.
    Ok(unsafe { File::from_raw_handle(handle) })
}

/// The same file with other rights, since a handle has only those that it was opened with.
pub fn reopen(file: &File, rights: u32) -> io::Result<File> {
    // SAFETY: the file is open.
    unsafe { own(ReOpenFile(file.as_raw_handle(), rights, SHARE_ALL, 0)) }
}

/// The drive, share or device that `path` starts with.
pub fn prefix(path: &Path) -> Option<Prefix<'_>> {
    if let Component::Prefix(prefix) = path.components().next()? { Some(prefix.kind()) } else { None }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Identity {
    Numbered {
        volume: u64,
        file: u128,
    },
    /// Some network file systems give all files one number.
    Named(PathBuf),
}

pub fn kind(file: &File) -> io::Result<Kind> {
    // SAFETY: the file is open.
    Ok(match unsafe { GetFileType(file.as_raw_handle()) } {
        FILE_TYPE_CHAR => Kind::Device,
        FILE_TYPE_DISK => Some(file.metadata()?).filter(Metadata::is_file).map_or(Kind::Other, Kind::Regular),
        _ => Kind::Other,
    })
}

pub fn identity_of_file(file: &File, path: &Path) -> io::Result<Identity> {
    let (mut long, mut short) = (FILE_ID_INFO::default(), BY_HANDLE_FILE_INFORMATION::default());
    let (handle, bytes) = (file.as_raw_handle(), size_of_val(&long) as u32);
    // ReFS needs all 128 bits, and FAT answers only the older call.
    // SAFETY: the file is open, and each call has room for its answer.
    let (volume, file) = unsafe {
        if GetFileInformationByHandleEx(handle, FileIdInfo, (&raw mut long).cast(), bytes) != 0 {
            (long.VolumeSerialNumber, u128::from_le_bytes(long.FileId.Identifier))
        } else {
            check(GetFileInformationByHandle(handle, &mut short))?;
            let number = u128::from(short.nFileIndexHigh) << 32 | u128::from(short.nFileIndexLow);
            (short.dwVolumeSerialNumber.into(), number)
        }
    };
    match [0, u64::MAX.into(), u128::MAX].contains(&file) {
        true => fs::canonicalize(path).map(Identity::Named),
        false => Ok(Identity::Numbered { volume, file }),
    }
}

pub fn identity_of_path(path: &Path) -> io::Result<Identity> {
    identity_of_file(
        &File::options().access_mode(0).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(path)?,
        path,
    )
}

pub fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    let mut filled = 0;
    while filled < bytes.len() {
        match file.seek_read(&mut bytes[filled..], offset + filled as u64)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => filled += count,
        }
    }
    Ok(())
}

pub fn touch(file: &File) -> io::Result<()> {
    reopen(file, FILE_WRITE_ATTRIBUTES)?.set_modified(SystemTime::now())
}

pub fn reserve(file: &File, bytes: u64) -> io::Result<()> {
    let room =
        FILE_ALLOCATION_INFO { AllocationSize: bytes.try_into().map_err(|_| io::ErrorKind::FileTooLarge)? };
    let (handle, size) = (file.as_raw_handle(), size_of_val(&room) as u32);
    // SAFETY: the file is open, and the structure is the one for this class.
    check(unsafe { SetFileInformationByHandle(handle, FileAllocationInfo, (&raw const room).cast(), size) })
}

pub fn link_target(path: &Path, metadata: &Metadata) -> io::Result<Option<PathBuf>> {
    if path.parent().is_none() {
        // `subst` makes a drive of a folder. A volume with no letter must not lead back to the folder that it
        // is mounted in, and the drivers of some disks cannot say where a path leads.
        let has_letter = matches!(prefix(path), Some(Prefix::Disk(_) | Prefix::VerbatimDisk(_)));
        return Ok(canonicalize(path).ok().filter(|target| has_letter && target.parent().is_some()));
    }
    match metadata.is_symlink().then(|| fs::read_link(path)) {
        None => Ok(None),
        Some(Ok(target)) => Ok(Some(path.with_file_name(target))),
        // Wine shows the mount points of Unix as links that lead nowhere else.
        Some(Err(_)) => Ok(Some(canonicalize(path)?).filter(|target| target != path)),
    }
}

pub fn path_from_bytes(bytes: &[u8]) -> Option<&Path> {
    str::from_utf8(bytes).ok().map(Path::new)
}

/// Which names are reserved depends on the version of Windows, which spells them all as `\\.\NAME`.
pub fn is_device_name(path: &Path) -> bool {
    let path = path::absolute(path).unwrap_or_default();
    matches!(prefix(&path), Some(Prefix::DeviceNS(name)) if !name.as_encoded_bytes().ends_with(b":"))
}

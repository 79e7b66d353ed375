//! Reads and sets the security descriptors of files.
//!
//! Whatever precast makes has a protected list, which inherits nothing: the usual folder on a
//! second disk would let every user write it.

mod descriptor;

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::fs::{MetadataExt, OpenOptionsExt};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::{self, Path, Prefix};
use std::{io, ptr, slice};

use descriptor::{Descriptor, OWNER_RIGHTS, Sid};
use windows_sys::Win32::Foundation::{GENERIC_READ, GENERIC_WRITE, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetKernelObjectSecurity, GetLengthSid, GetTokenInformation,
    OWNER_SECURITY_INFORMATION, SECURITY_ATTRIBUTES, SetKernelObjectSecurity, TOKEN_QUERY, TOKEN_USER,
    TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::{
    CREATE_NEW, CreateDirectoryW, CreateFileW, FILE_ATTRIBUTE_ENCRYPTED, FILE_ATTRIBUTE_NORMAL,
    FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT, READ_CONTROL, WRITE_DAC,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

use super::{Access, Audience, Permissions};
use crate::files::is_device_name;
use crate::files::windows::{SHARE_ALL, check, own, prefix, reopen};

pub type Account = Sid;

/// A self-relative security descriptor, in words so that it is aligned.
pub type Native = Vec<u32>;

/// The longest path for a folder that needs no `\\?\` in front.
const LONGEST_PLAIN_PATH: usize = 247;

fn user() -> io::Result<Sid> {
    // A `TOKEN_USER`, and after it a SID of at most 68 bytes.
    let (mut token, mut answer, mut bytes) = (ptr::null_mut(), [0usize; 32], 0);
    // SAFETY: the token is new, the answer has the room that the call is told of, and its SID lies within it.
    let sid = unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let (token, room) = (OwnedHandle::from_raw_handle(token), size_of_val(&answer) as u32);
        check(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            answer.as_mut_ptr().cast(),
            room,
            &mut bytes,
        ))?;
        let sid = (*answer.as_ptr().cast::<TOKEN_USER>()).User.Sid;
        Sid::parse(slice::from_raw_parts(sid.cast(), GetLengthSid(sid) as usize))
    };
    sid.ok_or_else(|| io::Error::other("this process's user has no valid SID"))
}

pub fn user_id() -> io::Result<String> {
    user().map(|sid| sid.to_string())
}

fn open(path: &Path, rights: u32, flags: u32) -> io::Result<File> {
    File::options().access_mode(rights).custom_flags(FILE_FLAG_BACKUP_SEMANTICS | flags).open(path)
}

fn get(file: &File) -> io::Result<Native> {
    let (mut native, mut needed) = (vec![0u32; 256], 0);
    loop {
        let (parts, room) = (OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION, 4 * native.len() as u32);
        // SAFETY: the file is open, and the buffer has that room.
        match check(unsafe {
            GetKernelObjectSecurity(
                file.as_raw_handle(),
                parts,
                native.as_mut_ptr().cast(),
                room,
                &mut needed,
            )
        }) {
            Err(_) if needed > room => native.resize(needed.div_ceil(4) as usize, 0),
            result => return result.map(|()| native),
        }
    }
}

fn set(file: &File, native: &Native) -> io::Result<()> {
    let descriptor = native.as_ptr().cast_mut().cast();
    // SAFETY: the file is open, and the descriptor is a whole one, which is only read.
    check(unsafe { SetKernelObjectSecurity(file.as_raw_handle(), DACL_SECURITY_INFORMATION, descriptor) })
}

fn parse(native: &Native) -> io::Result<Descriptor> {
    let bytes: Vec<u8> = native.iter().flat_map(|word| word.to_le_bytes()).collect();
    Descriptor::parse(&bytes).ok_or_else(|| io::Error::other("its security descriptor is damaged"))
}

/// A descriptor from its text, in Microsoft's SDDL.
fn compile(text: &str) -> io::Result<Native> {
    let text: Vec<u16> = text.encode_utf16().chain([0]).collect();
    let (mut made, mut bytes) = (ptr::null_mut(), 0);
    // SAFETY: the text ends with a null, and the call gives that many bytes for us to free.
    unsafe {
        check(ConvertStringSecurityDescriptorToSecurityDescriptorW(
            text.as_ptr(),
            SDDL_REVISION_1,
            &mut made,
            &mut bytes,
        ))?;
        let mut native = vec![0u32; bytes.div_ceil(4) as usize];
        native.as_mut_ptr().cast::<u8>().copy_from(made.cast(), bytes as usize);
        LocalFree(made);
        Ok(native)
    }
}

/// One that gives all rights to this user and the system, and lets `readers` read.
///
/// A file server may know this user by another SID. So the owner is left to the file system, and has all rights too.
fn protected(readers: &Audience, is_folder: bool) -> io::Result<Native> {
    let (user, inheritance) = (user()?, if is_folder { "OICI" } else { "" });
    let readers = match readers {
        Audience::Everyone => vec!["WD".into()],
        Audience::Only(accounts) => accounts.iter().map(|account| account.0.to_string()).collect(),
    };
    let allow = |rights: &str, sid: &str| format!("(A;{inheritance};{rights};;;{sid})");
    let owners = [&user.to_string(), OWNER_RIGHTS, "SY", "BA"].map(|sid| allow("FA", sid)).concat();
    let readers: String =
        readers.iter().map(|sid| allow(if is_folder { "FRFX" } else { "FR" }, sid)).collect();
    compile(&format!("D:P{owners}{readers}"))
}

fn describe(native: Native, is_root: bool) -> io::Result<Permissions> {
    let (descriptor, user) = (parse(&native)?, user()?);
    Ok(Permissions {
        owner: descriptor.owner(&user),
        writers: descriptor.writers(&user),
        replacers: descriptor.replacers(&user, is_root),
        readers: descriptor.readers(&user),
        is_private: descriptor.is_private(&user),
        native,
    })
}

pub fn of_file(file: &File) -> io::Result<Permissions> {
    let mut permissions = describe(get(file)?, false)?;
    // Only those with its key can read an encrypted file, whatever its list says.
    if file.metadata()?.file_attributes() & FILE_ATTRIBUTE_ENCRYPTED != 0 {
        permissions.readers = Audience::NOBODY;
    }
    Ok(permissions)
}

pub fn of_path(path: &Path, _: &Metadata) -> io::Result<Permissions> {
    let is_root = path.parent().is_none();
    let mut permissions = describe(get(&open(path, READ_CONTROL, FILE_FLAG_OPEN_REPARSE_POINT)?)?, is_root)?;
    // A share has a list of its own, which only its server can see.
    if is_root && matches!(prefix(path), Some(Prefix::UNC(..) | Prefix::VerbatimUNC(..))) {
        permissions.readers = Audience::NOBODY;
    }
    Ok(permissions)
}

pub fn copy_to(native: &Native, file: &File) -> io::Result<()> {
    set(&reopen(file, READ_CONTROL | WRITE_DAC)?, native)
}

/// Who could read a file that inherited its list from `folder`.
fn usual_readers(folder: &Path) -> Audience {
    let find =
        || io::Result::Ok(parse(&get(&open(folder, READ_CONTROL, 0)?)?)?.readers_of_new_files(&user()?));
    find().unwrap_or(Audience::NOBODY)
}

pub fn share(file: &File, readers: &Audience, folder: &Path, old: Option<&Permissions>) -> io::Result<()> {
    let usual = old.map_or_else(|| usual_readers(folder), |old| old.readers.clone());
    copy_to(&protected(&readers.and(&usual), false)?, file)
}

pub fn make_private(folder: &Path) -> io::Result<()> {
    set(&open(folder, READ_CONTROL | WRITE_DAC, 0)?, &protected(&Audience::NOBODY, true)?)
}

/// An absolute path as the system's calls take it, however long it is.
fn wide(path: &Path) -> io::Result<Vec<u16>> {
    let (start, skipped) = match prefix(path).filter(|_| path.as_os_str().len() > LONGEST_PLAIN_PATH) {
        Some(Prefix::Disk(_)) => (r"\\?\", 0),
        Some(Prefix::UNC(..)) => (r"\\?\UNC", 1),
        _ => ("", 0),
    };
    let units = path.as_os_str().encode_wide().skip(skipped);
    let units: Vec<u16> = OsString::from(start).encode_wide().chain(units).collect();
    if units.contains(&0) {
        Err(io::ErrorKind::InvalidFilename.into())
    } else {
        Ok([units, vec![0]].concat())
    }
}

/// Gives `make` the path and the attributes of something new.
fn create<T>(
    path: &Path,
    access: Access,
    is_folder: bool,
    make: impl FnOnce(*const u16, &SECURITY_ATTRIBUTES) -> io::Result<T>,
) -> io::Result<T> {
    if is_device_name(path) {
        return Err(io::Error::new(io::ErrorKind::InvalidFilename, "Windows keeps that name for a device"));
    }
    let path = path::absolute(path)?;
    let readers =
        path.parent().filter(|_| access == Access::ReadOnly).map_or(Audience::NOBODY, usual_readers);
    let mut descriptor = protected(&readers, is_folder)?;
    let attributes = SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        lpSecurityDescriptor: descriptor.as_mut_ptr().cast(),
        bInheritHandle: 0,
    };
    make(wide(&path)?.as_ptr(), &attributes)
}

pub fn create_file(path: &Path, access: Access) -> io::Result<File> {
    // With the second flag, a link that leads nowhere counts as taken.
    let (rights, flags) =
        (GENERIC_READ | GENERIC_WRITE, FILE_ATTRIBUTE_NORMAL | FILE_FLAG_OPEN_REPARSE_POINT);
    // SAFETY: the path ends with a null, and both it and the attributes outlive the call.
    create(path, access, false, |path, attributes| unsafe {
        own(CreateFileW(path, rights, SHARE_ALL, attributes, CREATE_NEW, flags, ptr::null_mut()))
    })
}

pub fn create_folder(path: &Path, access: Access) -> io::Result<()> {
    // SAFETY: as for a file.
    create(path, access, true, |path, attributes| check(unsafe { CreateDirectoryW(path, attributes) }))
}

#[cfg(test)]
mod tests;

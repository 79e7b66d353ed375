//! What Apple's systems say of the machine, by name.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

/// The value in `buffer`, followed by the zeros that were there.
fn read<const N: usize>(name: &str) -> Option<[u8; N]> {
    let (name, mut buffer, mut bytes) = (CString::new(name).ok()?, [0; N], N);
    // SAFETY: the buffer is as long as is said, and nothing is set.
    let status =
        unsafe { libc::sysctlbyname(name.as_ptr(), buffer.as_mut_ptr().cast(), &mut bytes, null_mut(), 0) };
    (status == 0).then_some(buffer)
}

/// A number of 32 or 64 bits.
pub fn number(name: &str) -> Option<usize> {
    read(name).map(usize::from_le_bytes)
}

pub fn text(name: &str) -> Option<String> {
    Some(CStr::from_bytes_until_nul(&read::<256>(name)?).ok()?.to_str().ok()?.trim().to_owned())
}

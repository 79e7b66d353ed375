//! The elements of strings and sequences, which DLPack has no types for.

use std::ptr;

use precast::{DType, Tensor};

use crate::boundary::{Result, array, bad_argument};

/// `precast_string`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Text {
    data: *const u8,
    size: usize,
}

/// The elements of a dense tensor, which need not be aligned.
///
/// # Safety
/// Each must be a valid `T`.
pub unsafe fn elements<T>(bytes: &[u8]) -> impl Iterator<Item = T> {
    // SAFETY: the caller's promise.
    bytes.chunks_exact(size_of::<T>()).map(|element| unsafe { ptr::read_unaligned(element.as_ptr().cast()) })
}

/// A copy of the strings that `bytes` point to.
///
/// # Safety
/// Each element must be as the header says.
pub unsafe fn strings(shape: Vec<usize>, bytes: &[u8]) -> Result<Tensor> {
    let mut strings = Vec::new();
    // SAFETY: the caller's promise.
    for Text { data, size } in unsafe { elements(bytes) } {
        // SAFETY: the caller's promise.
        let string = str::from_utf8(unsafe { array(data, size, "the data of a string") }?);
        strings.push(string.map_err(|_| bad_argument("one of its strings is not UTF-8"))?);
    }
    Ok(Tensor::from_strings(shape, strings)?)
}

/// A copy of a tensor of numbers or of strings, laid out as C reads it.
#[derive(Default)]
pub struct Copied {
    numbers: Vec<u64>,
    strings: Vec<Text>,
    /// What `strings` point into, with a zero after each.
    text: Vec<u8>,
}

impl Copied {
    /// The copy, and the address of its elements.
    pub fn of(tensor: &Tensor) -> (Self, *mut u8) {
        let mut copy = Self::default();
        if tensor.dtype() != DType::STRING {
            copy.numbers = vec![0; tensor.bytes().len().div_ceil(8)];
            let start = copy.numbers.as_mut_ptr().cast::<u8>();
            // SAFETY: the words are new, and have room for the bytes.
            unsafe { start.copy_from_nonoverlapping(tensor.bytes().as_ptr(), tensor.bytes().len()) };
            return (copy, start);
        }
        let strings = tensor.strings().unwrap_or_default();
        for string in &strings {
            copy.text.extend_from_slice(string.as_bytes());
            copy.text.push(0);
        }
        let mut data = copy.text.as_ptr();
        for string in strings {
            copy.strings.push(Text { data, size: string.len() });
            data = data.wrapping_add(string.len() + 1);
        }
        let start = copy.strings.as_mut_ptr().cast();
        (copy, start)
    }
}

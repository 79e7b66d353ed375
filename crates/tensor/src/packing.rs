//! Elements as files store them: the narrow types several to a byte, from the lowest bit up.

use bytes::Bytes;

use crate::tensor::elements;
use crate::{DType, Tensor};

/// How many bytes a file needs for a tensor, or `None` if that overflows.
pub fn packed_bytes(dtype: DType, shape: &[usize]) -> Option<usize> {
    Some(elements(shape)?.checked_mul(dtype.bits())?.div_ceil(8))
}

impl Tensor {
    /// The tensor that a file stores as `data`, if that is [`packed_bytes`] long. Any byte but 0
    /// is a true bool.
    pub fn from_packed(dtype: DType, shape: Vec<usize>, data: Bytes) -> Option<Self> {
        if packed_bytes(dtype, &shape)? != data.len() {
            return None;
        }
        let data = match dtype {
            DType::Bool if data.iter().any(|&byte| byte > 1) => {
                data.iter().map(|&byte| byte.min(1)).collect()
            }
            _ if dtype.bits() < 8 => unpack(dtype, &data, elements(&shape)?),
            _ => data,
        };
        Self::from_bytes(dtype, shape, data).ok()
    }

    /// The elements as a file stores them.
    pub fn packed(&self) -> Bytes {
        match self.dtype().bits() {
            8.. => self.bytes().clone(),
            bits => pack(bits, self.bytes()),
        }
    }
}

pub(crate) fn pack(bits: usize, elements: &[u8]) -> Bytes {
    let mut packed = vec![0u8; (elements.len() * bits).div_ceil(8) + 1];
    for (n, &element) in elements.iter().enumerate() {
        let [low, high] = (u16::from(element & ((1 << bits) - 1)) << (n * bits % 8)).to_le_bytes();
        packed[n * bits / 8] |= low;
        packed[n * bits / 8 + 1] |= high;
    }
    packed.pop();
    packed.into()
}

fn unpack(dtype: DType, data: &[u8], count: usize) -> Bytes {
    let (bits, spare) = (dtype.bits(), 8 - dtype.bits());
    let element = |n: usize| {
        let (at, shift) = (n * bits / 8, n * bits % 8);
        let pair = u16::from_le_bytes([data[at], data.get(at + 1).copied().unwrap_or(0)]);
        let top = ((pair >> shift) as u8) << spare;
        if dtype.is_signed() { (top as i8 >> spare) as u8 } else { top >> spare }
    };
    (0..count).map(element).collect()
}

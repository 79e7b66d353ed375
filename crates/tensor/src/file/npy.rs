//! NumPy's `.npy`: a Python dictionary that describes an array, then its bytes.

use std::io::{Read, Write};

use super::{Problem, contents};
use crate::tensor::elements;
use crate::{DType, Tensor, dense_strides};

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limit.
const MAX_RANK: usize = 64;
/// Far above the header of any array of numbers.
const MAX_HEADER_BYTES: usize = 1 << 16;

/// The most strings in an array whose strings take no bytes, so that nothing else bounds their number.
const MAX_EMPTY_STRINGS: usize = 1 << 20;

/// How an array stores an element.
#[derive(Clone, Copy)]
enum Element {
    Number(DType),
    /// So many characters of UTF-32, with zeros at the end.
    Unicode(usize),
    /// So many bytes, with zeros at the end.
    Bytes(usize),
}

const TYPES: &[(&str, DType)] = &[
    ("b1", DType::Bool),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
];

/// Reads one array. Memory grows with the bytes that arrive, not with what the header promises.
pub fn read(from: &mut impl Read) -> Result<Tensor, Problem> {
    let header = read_header(from)?;
    let descr = field(&header, "descr")?;
    let (element, big_endian) = element_type(descr)?;
    let shape = shape(field(&header, "shape")?).ok_or_else(damaged)?;
    let fortran_order = match field(&header, "fortran_order")? {
        value if value.starts_with("True") => true,
        value if value.starts_with("False") => false,
        _ => return Err(damaged()),
    };

    let (word, words) = match element {
        Element::Number(dtype) => (dtype.bytes(), 1),
        Element::Unicode(length) => (4, length),
        Element::Bytes(length) => (1, length),
    };
    let count =
        elements(&shape).filter(|&count| words > 0 || count <= MAX_EMPTY_STRINGS).ok_or_else(damaged)?;
    let mut data = take(from, elements(&[count, words, word]).ok_or_else(damaged)?)?;
    // Reading to the end is also what makes a ZIP entry check its checksum.
    if from.read(&mut [0])? != 0 {
        return Err(contents("more data follows the array; save several arrays with `numpy.savez`"));
    }
    if big_endian {
        data.chunks_exact_mut(word).for_each(<[u8]>::reverse);
    }
    let in_order = |tensor: Tensor| {
        let mut strides = dense_strides(&shape.iter().rev().copied().collect::<Vec<_>>());
        strides.reverse();
        if fortran_order { tensor.strided(shape.clone(), 0, &strides) } else { tensor }
    };
    if let Element::Number(dtype) = element {
        return Tensor::from_packed(dtype, shape.clone(), data.into()).map(in_order).ok_or_else(damaged);
    }
    let positions = Tensor::from_vec(shape.clone(), (0..count as u64).collect()).map(in_order);
    let stored = |&n: &u64| string(element, &data[n as usize * words * word..][..words * word]);
    let strings: Option<Vec<_>> = positions.map_err(|_| damaged())?.words().iter().map(stored).collect();
    let strings = strings.ok_or_else(|| contents("one of its strings is not valid UTF-8 or UTF-32"))?;
    Tensor::from_strings(shape, strings).map_err(|_| damaged())
}

fn string(element: Element, bytes: &[u8]) -> Option<String> {
    let padded: String = match element {
        Element::Unicode(_) => bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| char::from_u32(u32::from_le_bytes(word)))
            .collect::<Option<_>>()?,
        _ => str::from_utf8(bytes).ok()?.into(),
    };
    Some(padded.trim_end_matches('\0').into())
}

fn damaged() -> Problem {
    contents("its NumPy header is damaged")
}

fn take(from: &mut impl Read, count: usize) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    match from.take(count as u64).read_to_end(&mut bytes)? {
        found if found == count => Ok(bytes),
        found => Err(contents(format!("it is cut off: {} bytes or more are missing", count - found))),
    }
}

fn read_header(from: &mut impl Read) -> Result<String, Problem> {
    let length_bytes = match take(from, MAGIC.len() + 2)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([2 | 3, _]) => 4,
        _ => return Err(damaged()),
    };
    let length = take(from, length_bytes)?.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
    if length > MAX_HEADER_BYTES {
        return Err(damaged());
    }
    Ok(String::from_utf8_lossy(&take(from, length)?).replace('"', "'"))
}

/// The header from the start of `key`'s value on.
fn field<'a>(header: &'a str, key: &str) -> Result<&'a str, Problem> {
    let after_key = header.split_once(&format!("'{key}'")).map(|(_, rest)| rest.trim_start());
    Ok(after_key.and_then(|rest| rest.strip_prefix(':')).ok_or_else(damaged)?.trim_start())
}

/// The element type, and whether it is big-endian.
fn element_type(value: &str) -> Result<(Element, bool), Problem> {
    if value.starts_with('[') {
        return Err(contents("it holds records; save one array for each input"));
    }
    let (descr, _) = value.strip_prefix('\'').and_then(|rest| rest.split_once('\'')).ok_or_else(damaged)?;
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let length = |kind| code.strip_prefix(kind)?.parse().ok();
    let number = TYPES.iter().find(|(known, _)| *known == code).map(|&(_, dtype)| Element::Number(dtype));
    if let Some(element) = number.or(length('U').map(Element::Unicode)).or(length('S').map(Element::Bytes)) {
        return Ok((element, descr.starts_with('>')));
    }
    Err(contents(match code.chars().next() {
        Some('O') => "it holds pickled Python objects, as `numpy.save` makes of a dict or a ragged list; \
                      save named arrays with `numpy.savez(file, **arrays)`, and strings with `array.astype(str)`"
            .into(),
        Some('V') => {
            "NumPy did not record its element type, as happens with bfloat16; use .safetensors".into()
        }
        Some('c') => "it holds complex numbers; stack the real and imaginary parts along a last axis".into(),
        _ => format!("NumPy's element type {descr:?} is not supported"),
    }))
}

fn shape(value: &str) -> Option<Vec<usize>> {
    let (sizes, _) = value.strip_prefix('(')?.split_once(')')?;
    let sizes = sizes.split(',').map(str::trim).filter(|size| !size.is_empty());
    // Python 2 wrote its long integers with a suffix.
    let shape: Vec<usize> =
        sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
    (shape.len() <= MAX_RANK).then_some(shape)
}

/// The characters that each element of a tensor of strings is given.
fn string_width(tensor: &Tensor) -> Result<usize, Problem> {
    let strings = || tensor.strings().into_iter().flatten();
    match strings().find(|string| string.ends_with('\0')) {
        Some(string) => {
            Err(contents(format!("NumPy would cut the end off {string:?}; end the name in / for a folder")))
        }
        None => Ok(strings().map(|string| string.chars().count()).fold(1, usize::max)),
    }
}

pub fn write(to: &mut impl Write, tensor: &Tensor) -> Result<(), Problem> {
    let (dtype, width) = (tensor.dtype(), string_width(tensor)?);
    let code = match TYPES.iter().find(|(_, known)| *known == dtype) {
        Some((code, _)) => code.to_string(),
        None if dtype == DType::String => format!("U{width}"),
        None if dtype.is_number() => {
            return Err(contents(format!(
                "NumPy has no type {dtype}; end the name in / for a folder of .pb files"
            )));
        }
        None => {
            return Err(contents(format!(
                "a .npy file holds one array, and this is {}; use .npz",
                tensor.describe()
            )));
        }
    };
    if tensor.shape().len() > MAX_RANK {
        return Err(contents(format!("NumPy has no arrays of more than {MAX_RANK} axes")));
    }
    let order = if dtype.bytes() == 1 { '|' } else { '<' };
    let sizes: String = tensor.shape().iter().map(|size| format!("{size}, ")).collect();
    let header = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // The header ends in a newline, and is padded so that the data is aligned to 64 bytes.
    let preamble = MAGIC.len() + 4;
    let length = (preamble + header.len() + 1).next_multiple_of(64) - preamble;
    to.write_all(&[MAGIC, &[1, 0], &(length as u16).to_le_bytes()].concat())?;
    writeln!(to, "{header:0$}", length - 1)?;
    let Some(mut strings) = tensor.strings() else { return Ok(to.write_all(tensor.bytes())?) };
    let padded = |string: &str| {
        let characters = string.chars().map(u32::from).chain(std::iter::repeat(0)).take(width);
        characters.flat_map(u32::to_le_bytes).collect::<Vec<_>>()
    };
    Ok(strings.try_for_each(|string| to.write_all(&padded(string)))?)
}

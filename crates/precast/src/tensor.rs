//! Tensors in host memory, and their element types.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use bytes::Bytes;
use precast_tensor as inner;

use crate::{Error, ErrorKind, Result};

/// An element type. It displays as `f32`, `i64`, `bool`, `f8e4m3fn` and so on.
///
/// The 8-bit floats and the types narrower than a byte have no constant here: parse their names, or take them
/// from a model's [`Port`](crate::Port). Each element of those takes one byte.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DType(pub(crate) inner::DType);

macro_rules! dtypes {
    ($($constant:ident $variant:ident $doc:literal,)*) => {
        impl DType {
            $(#[doc = $doc] pub const $constant: Self = Self(inner::DType::$variant);)*
        }
    };
}

dtypes! {
    BOOL Bool "A byte that is 0 or 1.",
    I8 I8 "Signed 8-bit integer.",
    I16 I16 "Signed 16-bit integer.",
    I32 I32 "Signed 32-bit integer.",
    I64 I64 "Signed 64-bit integer.",
    U8 U8 "Unsigned 8-bit integer.",
    U16 U16 "Unsigned 16-bit integer.",
    U32 U32 "Unsigned 32-bit integer.",
    U64 U64 "Unsigned 64-bit integer.",
    F16 F16 "IEEE 754 half precision.",
    BF16 BF16 "The upper half of an `f32`.",
    F32 F32 "IEEE 754 single precision.",
    F64 F64 "IEEE 754 double precision.",
    STRING String "Text, of any length.",
    SEQUENCE Sequence "That of a [sequence](Tensor::sequence), whose elements are tensors.",
    ABSENT Absent "That of [the value of an empty optional](Tensor::absent).",
}

impl DType {
    /// How many bytes an element takes, or 0 if it is no number.
    pub const fn bytes(self) -> usize {
        self.0.bytes()
    }

    /// The name that it displays as.
    pub const fn name(self) -> &'static str {
        self.0.name()
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let dtype =
            inner::DType::ALL.iter().chain(&[inner::DType::String]).find(|dtype| dtype.name() == name);
        dtype
            .copied()
            .map(Self)
            .ok_or_else(|| Error::new(ErrorKind::Input, format!("there is no type {name:?}")))
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// A Rust type that tensors can hold: the integers of 8 to 64 bits, `f32`, `f64`, and the `half`
/// crate's `f16` and `bf16`. Tensors of other types are made from bytes.
pub trait Element: inner::Element {}

impl<T: inner::Element> Element for T {}

/// A dense, row-major, immutable tensor. Clones share the data. It can also be a tensor of
/// [strings](Self::from_strings), a [sequence](Self::sequence), or an [empty optional](Self::absent).
///
/// ```
/// let tensor = precast::Tensor::new([2, 2], vec![1.0f32, 2.0, 3.0, 4.0])?;
/// assert_eq!(tensor.dtype(), precast::DType::F32);
/// assert_eq!(tensor.values::<f32>()?[3], 4.0);
/// assert!(tensor.values::<i64>().is_err());
/// # Ok::<(), precast::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor(pub(crate) inner::Tensor);

impl Tensor {
    /// A tensor that owns `values`, of which there must be as many as `shape` says.
    pub fn new<T: Element>(shape: impl Into<Vec<usize>>, values: Vec<T>) -> Result<Self> {
        inner::Tensor::from_vec(shape.into(), values)
            .map(Self)
            .map_err(|error| Error::new(ErrorKind::Input, error))
    }

    /// A tensor over little-endian elements, which are not copied.
    pub fn from_bytes(
        dtype: DType,
        shape: impl Into<Vec<usize>>,
        bytes: impl AsRef<[u8]> + Send + 'static,
    ) -> Result<Self> {
        let tensor = inner::Tensor::from_bytes(dtype.0, shape.into(), Bytes::from_owner(bytes));
        tensor.map(Self).map_err(|error| Error::new(ErrorKind::Input, error))
    }

    /// A tensor of strings, of which there must be as many as `shape` says.
    ///
    /// ```
    /// let cities = precast::Tensor::from_strings([2, 1], ["Oslo", "東京"])?;
    /// assert_eq!(cities.strings()?, ["Oslo", "東京"]);
    /// # Ok::<(), precast::Error>(())
    /// ```
    pub fn from_strings(
        shape: impl Into<Vec<usize>>,
        strings: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self> {
        inner::Tensor::from_strings(shape.into(), strings)
            .map(Self)
            .map_err(|error| Error::new(ErrorKind::Input, error))
    }

    /// A sequence of copies of `elements`, which may differ in shape. Its own shape is its length.
    ///
    /// ```
    /// use precast::Tensor;
    ///
    /// let rows = [Tensor::new([1], vec![1i64])?, Tensor::new([2], vec![2i64, 3])?];
    /// assert_eq!(Tensor::sequence(&rows)?.elements()?, rows);
    /// # Ok::<(), precast::Error>(())
    /// ```
    pub fn sequence(elements: &[Tensor]) -> Result<Self> {
        let elements: Vec<_> = elements.iter().map(|element| element.0.clone()).collect();
        let nested =
            |_| Error::new(ErrorKind::Input, "a sequence can hold only tensors of numbers or of strings");
        inner::Tensor::sequence(&elements).map(Self).map_err(nested)
    }

    /// The value of an optional that holds nothing. Leaving out an optional input means the same.
    pub fn absent() -> Self {
        Self(inner::Tensor::absent())
    }

    /// Reads a file that holds one tensor: `.npy`, ONNX's `.pb`, `.npz` or `.safetensors`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        inner::file::read_tensor(path.as_ref()).map(Self).map_err(|error| Error::new(ErrorKind::Io, error))
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        DType(self.0.dtype())
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// The elements' bytes. Unless they are numbers, their layout is not specified.
    pub fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }

    /// The elements, which must be of type `T`. They are copied only if they lie unaligned, as a
    /// model's outputs never do, but for the elements of a sequence.
    pub fn values<T: Element>(&self) -> Result<Cow<'_, [T]>> {
        self.0.values().ok_or_else(|| self.mismatch(T::DTYPE))
    }

    /// The elements, which must be strings, in row-major order.
    pub fn strings(&self) -> Result<Vec<&str>> {
        self.0.strings().map(Iterator::collect).ok_or_else(|| self.mismatch(inner::DType::String))
    }

    /// The tensors of a sequence. They share its data.
    pub fn elements(&self) -> Result<Vec<Tensor>> {
        let elements = self.0.elements().ok_or_else(|| self.mismatch(inner::DType::Sequence))?;
        Ok(elements.into_iter().map(Self).collect())
    }

    fn mismatch(&self, wanted: inner::DType) -> Error {
        Error::new(ErrorKind::Input, format!("the tensor holds {}, not {wanted}", self.dtype()))
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

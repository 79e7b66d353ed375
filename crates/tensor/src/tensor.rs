//! A dense, row-major, immutable tensor in host memory.

mod compound;

use std::borrow::Cow;
use std::fmt;

use bytemuck::Pod;
use bytes::Bytes;

use crate::{DType, Element};

/// How many elements a shape has, unless that overflows.
pub(crate) fn elements(shape: &[usize]) -> Option<usize> {
    match shape.contains(&0) {
        true => Some(0),
        false => shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size)),
    }
}

/// Why bytes and a shape do not make a tensor.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a tensor of type {dtype} and shape {shape:?} cannot be made of {bytes} bytes")]
pub struct TensorError {
    dtype: DType,
    shape: Vec<usize>,
    bytes: usize,
}

/// A tensor in host memory. Clones share the data, which may lie unaligned in a model's bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Bytes,
}

struct Owner<T>(Vec<T>);

impl<T: Pod> AsRef<[u8]> for Owner<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    /// A tensor over little-endian `data`, which must be exactly as long as the shape says.
    pub fn from_bytes(dtype: DType, shape: Vec<usize>, data: Bytes) -> Result<Self, TensorError> {
        let is_whole = match dtype.bytes() {
            0 => compound::is_well_formed(dtype, &shape, &data),
            width => elements(&shape).and_then(|count| count.checked_mul(width)) == Some(data.len()),
        };
        match is_whole {
            true => Ok(Self { dtype, shape, data }),
            false => Err(TensorError { dtype, shape, bytes: data.len() }),
        }
    }

    /// A tensor that owns `values`.
    pub fn from_vec<T: Element>(shape: Vec<usize>, values: Vec<T>) -> Result<Self, TensorError> {
        Self::from_bytes(T::DTYPE, shape, Bytes::from_owner(Owner(values)))
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(values: Vec<T>) -> Self {
        Self { dtype: T::DTYPE, shape: vec![values.len()], data: Bytes::from_owner(Owner(values)) }
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { shape: Vec::new(), ..Self::vector(vec![value]) }
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.data.len().checked_div(self.dtype.bytes()).or_else(|| elements(&self.shape)).unwrap_or(0)
    }

    /// Whether some axis has size 0.
    pub fn is_empty(&self) -> bool {
        self.data.is_empty()
    }

    /// Its type and shape, for a message: `f32[1, 3]`, `a sequence of 2` or `absent`.
    pub fn describe(&self) -> String {
        match self.dtype {
            DType::Sequence => format!("a sequence of {}", self.len()),
            DType::Absent => "absent".into(),
            dtype => format!("{dtype}{:?}", self.shape),
        }
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &Bytes {
        &self.data
    }

    /// The elements, if they are of type `T`. They are copied only when they lie unaligned.
    pub fn values<T: Element>(&self) -> Option<Cow<'_, [T]>> {
        (T::DTYPE == self.dtype).then(|| self.words())
    }

    /// The data as words of type `T`, whatever the element type.
    pub fn words<T: Pod>(&self) -> Cow<'_, [T]> {
        match bytemuck::try_cast_slice(&self.data) {
            Ok(words) => Cow::Borrowed(words),
            Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(&self.data)),
        }
    }

    /// The same elements under another shape.
    pub fn reshaped(&self, shape: Vec<usize>) -> Result<Self, TensorError> {
        Self::from_bytes(self.dtype, shape, self.data.clone())
    }

    /// A dense copy whose element at `index` is this tensor's element number
    /// `offset + index · strides`. Transposes, slices and broadcasts are all of this form.
    ///
    /// # Panics
    /// If that reaches outside the tensor, or its elements are no numbers.
    pub fn strided(&self, shape: Vec<usize>, offset: isize, strides: &[isize]) -> Self {
        let data = match self.dtype.bytes() {
            1 => copy_strided::<u8>(&self.words(), &shape, offset, strides),
            2 => copy_strided::<u16>(&self.words(), &shape, offset, strides),
            4 => copy_strided::<u32>(&self.words(), &shape, offset, strides),
            8 => copy_strided::<u64>(&self.words(), &shape, offset, strides),
            _ => panic!("a tensor of {} has no strides", self.dtype),
        };
        Self { dtype: self.dtype, shape, data }
    }
}

fn copy_strided<T: Pod + Send>(from: &[T], shape: &[usize], offset: isize, strides: &[isize]) -> Bytes {
    fn walk<T: Copy>(from: &[T], to: &mut Vec<T>, shape: &[usize], at: isize, strides: &[isize]) {
        match (shape, strides) {
            ([], _) => to.push(from[at as usize]),
            (&[size], [1]) => to.extend_from_slice(&from[at as usize..][..size]),
            (&[size], &[stride]) => to.extend((0..size as isize).map(|i| from[(at + i * stride) as usize])),
            _ => (0..shape[0] as isize)
                .for_each(|i| walk(from, to, &shape[1..], at + i * strides[0], &strides[1..])),
        }
    }
    let mut to = Vec::new();
    if !shape.contains(&0) {
        to.reserve_exact(shape.iter().product());
        walk(from, &mut to, shape, offset, strides);
    }
    Bytes::from_owner(Owner(to))
}

/// The strides, in elements, of a row-major tensor of this shape.
pub fn dense_strides(shape: &[usize]) -> Vec<isize> {
    let mut strides = vec![1isize; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = strides[axis].wrapping_mul(shape[axis] as isize);
    }
    strides
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({}{:?})", self.dtype, self.shape)
    }
}

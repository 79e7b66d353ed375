//! DLPack's tensors, to and from precast's.

use std::ffi::c_void;
use std::ptr;

use precast::{DType, DeviceBuffer, DeviceTensor, Tensor, WritableTensor};

use crate::boundary::{Result, array, bad_argument, free, needed};
use crate::compound::{self, Copied, Text};
use crate::cuda_memory::Exported;

const ON_HOST: i32 = 1;
const ON_CUDA: i32 = 2;
/// Pinned memory of NVIDIA's and of AMD's, which is the host's.
const CUDA_HOST: i32 = 3;
const ROCM_HOST: i32 = 11;
const IN_BUFFER: i32 = 12;

/// `DLDataType`.
#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
pub struct DataType {
    code: u8,
    bits: u8,
    lanes: u16,
}

impl From<DType> for DataType {
    /// DLPack would pack the types that are narrower than a byte, so they go as the bytes that hold them.
    fn from(dtype: DType) -> Self {
        let of_bytes = |code, bytes: usize| Self { code, bits: 8 * bytes as u8, lanes: 1 };
        let code = match dtype.name() {
            "string" => return of_bytes(128, size_of::<Text>()),
            "sequence" => return of_bytes(129, size_of::<&DlTensor>()),
            "f16" | "f32" | "f64" => 2,
            "bf16" => 4,
            "bool" => 6,
            "f8e4m3fn" => 10,
            "f8e4m3fnuz" => 11,
            "f8e5m2" => 12,
            "f8e5m2fnuz" => 13,
            "f8e8m0" => 14,
            name if name.starts_with('i') => 0,
            _ => 1,
        };
        of_bytes(code, dtype.bytes())
    }
}

impl DataType {
    /// precast's type, of those that the header has a code for.
    fn dtype(self) -> Option<DType> {
        const NAMES: &str = "bool i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 \
                             f8e4m3fn f8e4m3fnuz f8e5m2 f8e5m2fnuz f8e8m0";
        NAMES
            .split(' ')
            .flat_map(str::parse)
            .chain([DType::STRING, DType::SEQUENCE])
            .find(|&dtype: &DType| Self::from(dtype) == self)
    }
}

impl std::fmt::Display for DataType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { code, bits, lanes } = *self;
        match self.dtype() {
            Some(dtype) => dtype.fmt(f),
            None => write!(f, "DLPack's {{{code}, {bits}, {lanes}}}"),
        }
    }
}

/// `DLTensor`.
#[repr(C)]
pub struct DlTensor {
    data: *mut c_void,
    device: [i32; 2],
    rank: i32,
    dtype: DataType,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// A tensor of the caller's that has been checked.
pub struct Lent {
    pub shape: Vec<usize>,
    pub elements: Elements,
}

pub enum Elements {
    /// Dense, at this address and this long.
    Host(*mut u8, usize),
    /// A dense copy of those that were not.
    Gathered(Vec<u8>),
    Device(DeviceBuffer),
    /// A copy of strings or of a sequence.
    Compound(Tensor),
}

impl DlTensor {
    /// A copy of a tensor on the host, of whatever type it says.
    ///
    /// # Safety
    /// As for [`lend`](Self::lend).
    #[cfg(feature = "compiler")]
    pub unsafe fn copy(&self) -> Result<Tensor> {
        // SAFETY: the caller's promise.
        unsafe { self.copy_as(self.own_dtype()?, None) }
    }

    fn own_dtype(&self) -> Result<DType> {
        self.dtype.dtype().ok_or_else(|| bad_argument(format!("precast lacks {}", self.dtype)))
    }

    /// A copy of a tensor of `dtype` on the host. `element` is the type of a sequence's tensors, if that is known.
    ///
    /// # Safety
    /// As for [`lend`](Self::lend).
    pub unsafe fn copy_as(&self, dtype: DType, element: Option<DType>) -> Result<Tensor> {
        // SAFETY: the caller's promise.
        let Lent { shape, elements } = unsafe { self.lend(dtype) }?;
        let bytes = match elements {
            // SAFETY: the caller's promise.
            Elements::Host(start, bytes) => unsafe { std::slice::from_raw_parts(start, bytes) }.to_vec(),
            Elements::Gathered(bytes) => bytes,
            _ => return Err(bad_argument("a constant, a string or a sequence must be on the host")),
        };
        match dtype {
            // SAFETY: the caller's promise.
            DType::STRING => unsafe { compound::strings(shape, &bytes) },
            DType::SEQUENCE => {
                let mut tensors = Vec::new();
                // SAFETY: the caller's promise.
                for tensor in unsafe { compound::elements::<Option<&DlTensor>>(&bytes) } {
                    let tensor = needed(tensor, "an element")?;
                    let dtype = element.map_or_else(|| tensor.own_dtype(), Ok)?;
                    if dtype == DType::SEQUENCE {
                        return Err(bad_argument("a sequence cannot hold another"));
                    }
                    // SAFETY: the caller's promise.
                    tensors.push(unsafe { tensor.copy_as(dtype, None) }?);
                }
                Ok(Tensor::sequence(&tensors)?)
            }
            _ => Ok(Tensor::from_bytes(dtype, shape, bytes)?),
        }
    }

    /// Checks it as a tensor of `dtype`.
    ///
    /// # Safety
    /// Its pointers must be as DLPack and the header say.
    pub unsafe fn lend(&self, dtype: DType) -> Result<Lent> {
        if self.dtype != dtype.into() {
            return Err(bad_argument(format!("its type is {}, and the model's is {dtype}", self.dtype)));
        }
        let rank = usize::try_from(self.rank).map_err(|_| bad_argument("its ndim is negative"))?;
        // SAFETY: the caller's promise.
        let (sizes, strides) =
            unsafe { (array(self.shape, rank, "its shape")?, array(self.strides, rank, "").ok()) };
        let absurd = || bad_argument(format!("no tensor has the shape {sizes:?}"));
        let shape: Vec<usize> =
            sizes.iter().map(|&size| size.try_into().ok()).collect::<Option<_>>().ok_or_else(absurd)?;
        let width = usize::from(self.dtype.bits / 8);
        let bytes = shape.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size));
        let bytes = bytes.filter(|&bytes| bytes <= isize::MAX as usize).ok_or_else(absurd)?;
        let strides = strides.filter(|strides| bytes > 0 && !is_dense(sizes, strides));

        let offset = self.byte_offset as usize;
        let elements = match (self.device[0], strides) {
            (ON_HOST | CUDA_HOST | ROCM_HOST, _) if bytes == 0 => Elements::Host(ptr::dangling_mut(), 0),
            (ON_HOST | CUDA_HOST | ROCM_HOST, _) => {
                let start = needed(ptr::NonNull::new(self.data), "its data")?
                    .as_ptr()
                    .cast::<u8>()
                    .wrapping_add(offset);
                match strides {
                    None => Elements::Host(start, bytes),
                    Some(strides) => {
                        let mut dense = Vec::new();
                        dense
                            .try_reserve_exact(bytes)
                            .map_err(|_| bad_argument("it is too large to be made dense"))?;
                        // SAFETY: the caller's promise.
                        unsafe { gather(start, sizes, strides, width, &mut dense) };
                        Elements::Gathered(dense)
                    }
                }
            }
            (IN_BUFFER, None) => {
                // SAFETY: the caller's promise.
                let buffer = needed(unsafe { self.data.cast::<DeviceBuffer>().as_ref() }, "its buffer")?;
                // SAFETY: the caller's promise.
                Elements::Device(unsafe { buffer.view(offset, bytes) }?)
            }
            (ON_CUDA, None) => {
                let address = self.data.expose_provenance().wrapping_add(offset);
                // SAFETY: the caller's promise.
                Elements::Device(unsafe { crate::cuda_memory::import(self.device[1], address, bytes) }?)
            }
            (IN_BUFFER | ON_CUDA, Some(_)) => return Err(bad_argument("a tensor on a device must be dense")),
            (other, _) => {
                let message = format!(
                    "its device_type is {other}, and must be PRECAST_ON_HOST, PRECAST_ON_CUDA or PRECAST_IN_BUFFER"
                );
                return Err(bad_argument(message));
            }
        };
        Ok(Lent { shape, elements })
    }
}

/// The strides of a dense tensor, last first.
fn dense_strides(sizes: &[i64]) -> impl Iterator<Item = i64> {
    sizes
        .iter()
        .rev()
        .scan(1, |next: &mut i64, &size| Some(std::mem::replace(next, next.saturating_mul(size))))
}

fn is_dense(sizes: &[i64], strides: &[i64]) -> bool {
    let axes = sizes.iter().zip(strides).rev();
    axes.zip(dense_strides(sizes)).all(|((&size, &stride), dense)| size == 1 || stride == dense)
}

/// Appends the elements of a strided tensor in row-major order.
///
/// # Safety
/// Each of them must be there to be read.
unsafe fn gather(start: *const u8, sizes: &[i64], strides: &[i64], width: usize, dense: &mut Vec<u8>) {
    if is_dense(sizes, strides) {
        let bytes = width * sizes.iter().product::<i64>() as usize;
        // SAFETY: the caller's promise.
        return dense.extend_from_slice(unsafe { std::slice::from_raw_parts(start, bytes) });
    }
    for n in 0..sizes[0] {
        let row = start.wrapping_offset((n * strides[0]) as isize * width as isize);
        // SAFETY: the caller's promise.
        unsafe { gather(row, &sizes[1..], &strides[1..], width, dense) }
    }
}

/// `DLManagedTensorVersioned`, and after it what its pointers point into.
#[repr(C)]
pub struct Owned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: extern "C" fn(Option<Box<Owned>>),
    flags: u64,
    tensor: DlTensor,
    storage: (Storage, Vec<i64>, Vec<i64>),
}

/// What keeps a result's elements.
enum Storage {
    Output { _tensor: WritableTensor },
    OnCard { _buffer: Exported },
    Copied { _elements: Copied },
    Sequence { _elements: Vec<Owned>, _pointers: Vec<*mut DlTensor> },
}

fn sizes(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&size| size as i64).collect()
}

impl Owned {
    /// Nothing, for an empty optional.
    pub fn new(mut values: WritableTensor) -> Option<Self> {
        match values.dtype() {
            DType::ABSENT => None,
            DType::STRING | DType::SEQUENCE => Some(Self::copy(&values.into())),
            dtype => Some(Self::over(
                dtype,
                sizes(values.shape()),
                values.as_mut_ptr(),
                Storage::Output { _tensor: values },
            )),
        }
    }

    pub fn on_card(tensor: DeviceTensor, card: usize, address: usize) -> Self {
        let (data, storage) =
            (ptr::with_exposed_provenance_mut(address), Storage::OnCard { _buffer: Exported(tensor.buffer) });
        let mut owned = Self::over(tensor.dtype, sizes(&tensor.shape), data, storage);
        owned.tensor.device = [ON_CUDA, card as i32];
        owned
    }

    fn copy(tensor: &Tensor) -> Self {
        let (dtype, shape) = (tensor.dtype(), sizes(tensor.shape()));
        if dtype != DType::SEQUENCE {
            let (copy, data) = Copied::of(tensor);
            return Self::over(dtype, shape, data, Storage::Copied { _elements: copy });
        }
        let mut elements: Vec<_> = tensor.elements().iter().flatten().map(Self::copy).collect();
        let mut pointers: Vec<_> = elements.iter_mut().map(|element| &raw mut element.tensor).collect();
        Self::over(
            dtype,
            shape,
            pointers.as_mut_ptr().cast(),
            Storage::Sequence { _elements: elements, _pointers: pointers },
        )
    }

    fn over(dtype: DType, sizes: Vec<i64>, data: *mut u8, values: Storage) -> Self {
        let mut strides: Vec<_> = dense_strides(&sizes).collect();
        strides.reverse();
        let tensor = DlTensor {
            data: if sizes.contains(&0) { ptr::null_mut() } else { data.cast() },
            device: [ON_HOST, 0],
            rank: sizes.len() as i32,
            dtype: dtype.into(),
            shape: sizes.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        };
        let storage = (values, sizes, strides);
        Self {
            version: [1, 1],
            manager: ptr::null_mut(),
            deleter: precast_result_free,
            flags: 0,
            tensor,
            storage,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn precast_result_free(result: Option<Box<Owned>>) {
    free(result);
}

//! Memory on a device, for inputs and outputs that stay there between runs.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use precast_artifact::ALIGNMENT;
use precast_device::{Buffer, Device, PooledBuffer, Scope, Stream, StreamMode};

use crate::{DType, Error, ErrorKind, Result};

/// Bytes on a device, which [`Device::buffer`](crate::Device::buffer) allocates. Any model on that
/// device can take them as an input or write an output to them, with no copy to or from the host.
///
/// ```
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/digits"))?;
/// use precast::{DType, Input, Model, Output, Tensor};
///
/// let (model, seven) = (Model::load("model.onnx")?, Tensor::read("seven.npy")?);
/// let (mut image, mut digit) = (model.buffer(seven.bytes().len())?, model.buffer(8)?);
/// image.write(seven.bytes())?;
/// let input = Input::on_device("image", DType::F32, seven.shape(), &image);
/// model.session()?.run_into(&[input], &mut [Output::on_device("digit", &mut digit)])?;
///
/// let mut bytes = [0; 8];
/// digit.read(&mut bytes)?;
/// assert_eq!(i64::from_le_bytes(bytes), 7);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DeviceBuffer {
    pub(crate) memory: Buffer,
    pub(crate) device: Arc<dyn Device>,
    stream: Arc<SharedStream>,
    /// For an output, what gives the memory back to its session when the last view is dropped.
    loan: Option<Arc<PooledBuffer>>,
}

/// The stream on which some buffers are read and written, which is made when one first is.
pub(crate) type SharedStream = Mutex<Option<Box<dyn Stream>>>;

/// An output that [`Model::run_on_device`](crate::Model::run_on_device) has left there.
#[derive(Debug)]
#[non_exhaustive]
pub struct DeviceTensor {
    /// The element type.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The elements, dense and row-major. When it is dropped, its memory serves a later run.
    pub buffer: DeviceBuffer,
}

impl DeviceTensor {
    pub(crate) fn new(
        tensor: precast_runtime::DeviceTensor,
        device: &Arc<dyn Device>,
        stream: &Arc<SharedStream>,
    ) -> Self {
        let precast_runtime::DeviceTensor { dtype, shape, memory: loan, bytes } = tensor;
        let (memory, device, stream) = (loan.slice(0, bytes), device.clone(), stream.clone());
        Self {
            dtype: DType(dtype),
            shape,
            buffer: DeviceBuffer { memory, device, stream, loan: Some(loan.into()) },
        }
    }
}

#[allow(unsafe_code)]
impl DeviceBuffer {
    pub(crate) fn new(device: Arc<dyn Device>, bytes: usize) -> Result<Self> {
        let memory = device.allocate(bytes, ALIGNMENT, Scope::Device).map_err(Error::device)?;
        let buffer = Self::over(memory, device);
        // SAFETY: the memory is new.
        buffer.transfer(|stream| unsafe { stream.fill(&buffer.memory, 0) })?;
        Ok(buffer)
    }

    pub(crate) fn over(memory: Buffer, device: Arc<dyn Device>) -> Self {
        Self { memory, device, stream: Arc::default(), loan: None }
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.memory.len()
    }

    /// Whether the length is 0.
    pub fn is_empty(&self) -> bool {
        self.memory.is_empty()
    }

    /// Copies `bytes` to its start.
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        // SAFETY: `self` is borrowed alone.
        unsafe { self.copy(&Buffer::borrowed(bytes), &self.range(0, bytes.len())?) }
    }

    /// Fills `bytes` from its start.
    pub fn read(&self, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `bytes` is borrowed alone.
        unsafe { self.copy(&self.range(0, bytes.len())?, &Buffer::borrowed_mut(bytes)) }
    }

    /// Copies all of another buffer of its device to its start.
    pub fn copy_from(&mut self, from: &Self) -> Result<()> {
        let [own, other] = [&*self, from].map(|buffer| &buffer.device.attributes().name);
        if own != other {
            return Err(Error::new(
                ErrorKind::Input,
                format!("a buffer on {other} cannot be copied to one on {own}"),
            ));
        }
        // SAFETY: `self` is borrowed alone.
        unsafe { self.copy(&from.memory, &self.range(0, from.len())?) }
    }

    /// A buffer that shares `bytes` of this one's memory, from `offset` on.
    ///
    /// # Safety
    /// Those bytes must not be written through one of the two while the other is being used on them.
    pub unsafe fn view(&self, offset: usize, bytes: usize) -> Result<Self> {
        Ok(Self {
            memory: self.range(offset, bytes)?,
            device: self.device.clone(),
            stream: self.stream.clone(),
            loan: self.loan.clone(),
        })
    }

    pub(crate) fn range(&self, offset: usize, bytes: usize) -> Result<Buffer> {
        let length = self.len();
        if offset > length || bytes > length - offset {
            let message = format!("{bytes} bytes at offset {offset} do not fit a buffer of {length}");
            return Err(Error::new(ErrorKind::Input, message));
        }
        Ok(self.memory.slice(offset, bytes))
    }

    /// # Safety
    /// The two must be equally long, and nothing else may touch `to` or write `from`.
    unsafe fn copy(&self, from: &Buffer, to: &Buffer) -> Result<()> {
        // SAFETY: the caller's promise, and the work is waited for.
        self.transfer(|stream| unsafe { stream.copy(from, to) })
    }

    /// Puts some work on its stream, and waits for it.
    fn transfer(&self, enqueue: impl FnOnce(&mut dyn Stream)) -> Result<()> {
        let stream = &mut *self.stream.lock().unwrap_or_else(PoisonError::into_inner);
        let stream = match stream {
            Some(stream) => stream,
            None => stream.insert(self.device.stream(StreamMode::Eager).map_err(Error::device)?),
        };
        enqueue(&mut **stream);
        stream.wait().map_err(Error::device)
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceBuffer({} bytes on {})", self.len(), self.device.attributes().name)
    }
}

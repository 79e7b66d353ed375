//! Memory on a device, for inputs and outputs that stay there between runs.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use precast_artifact::ALIGNMENT;
use precast_device::{Buffer, Device, Scope, Stream, StreamMode};

use crate::{Error, ErrorKind, Result};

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
    stream: Arc<Mutex<Box<dyn Stream>>>,
}

#[allow(unsafe_code)]
impl DeviceBuffer {
    pub(crate) fn new(device: Arc<dyn Device>, bytes: usize) -> Result<Self> {
        let memory = device.allocate(bytes, ALIGNMENT, Scope::Device).map_err(Error::device)?;
        let mut stream = device.stream(StreamMode::Eager).map_err(Error::device)?;
        // SAFETY: the memory is new.
        unsafe { stream.fill(&memory, 0) };
        stream.wait().map_err(Error::device)?;
        Ok(Self { memory, device, stream: Arc::new(Mutex::new(stream)) })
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

    /// A buffer that shares `bytes` of this one's memory, from `offset` on.
    ///
    /// # Safety
    /// Those bytes must not be written through one of the two while the other is being used on them.
    pub unsafe fn view(&self, offset: usize, bytes: usize) -> Result<Self> {
        Ok(Self {
            memory: self.range(offset, bytes)?,
            device: self.device.clone(),
            stream: self.stream.clone(),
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
        let mut stream = self.stream.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller's promise, and the work is waited for.
        unsafe { stream.copy(from, to) };
        stream.wait().map_err(Error::device)
    }
}

impl fmt::Debug for DeviceBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DeviceBuffer({} bytes on {})", self.len(), self.device.attributes().name)
    }
}

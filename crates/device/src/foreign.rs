//! The streams of other libraries in the process, with which a device shares memory.

use std::num::NonZeroUsize;

/// A CUDA stream on which another library uses some memory. A device's own work on that memory starts
/// after what the stream then has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ForeignStream(NonZeroUsize);

impl ForeignStream {
    /// The legacy default stream.
    pub const DEFAULT: Self = Self(NonZeroUsize::MIN);
    /// Every stream of the card, for which the host must wait.
    pub const ANY: Self = Self(NonZeroUsize::MAX);

    /// The stream of this handle, where 0 is the default one.
    ///
    /// # Safety
    /// It must be a stream of the memory's card, which lasts for as long as the device uses that memory.
    pub unsafe fn from_raw(handle: usize) -> Self {
        NonZeroUsize::new(handle).map_or(Self::DEFAULT, Self)
    }

    /// What [`from_raw`](Self::from_raw) would make it from. That is never 0.
    pub fn raw(self) -> usize {
        self.0.get()
    }
}

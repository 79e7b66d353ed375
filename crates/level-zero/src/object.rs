//! Level Zero's objects. The API counts no references, so each holds on to the one it was made from.

use std::sync::Arc;

use precast_gpu::bindings::one;
use precast_gpu::{ApiError, Handle};

use crate::sys::Loader;

type Destroy = unsafe fn(&Loader, Handle) -> Result<(), ApiError>;

/// An object that is destroyed when dropped, and before its parent.
pub struct Object {
    pub(crate) handle: Handle,
    pub(crate) ze: &'static Loader,
    destroy: Destroy,
    _parent: Option<Arc<Object>>,
}

impl Object {
    /// # Safety
    /// Only `destroy` may destroy `handle`.
    pub(crate) unsafe fn root(ze: &'static Loader, handle: Handle, destroy: Destroy) -> Self {
        Self { handle, ze, destroy, _parent: None }
    }

    /// The object that `create` makes from this one.
    ///
    /// # Safety
    /// As for [`Self::root`].
    pub(crate) unsafe fn child(
        self: &Arc<Self>,
        create: impl FnOnce(*mut Handle) -> Result<(), ApiError>,
        destroy: Destroy,
    ) -> Result<Self, ApiError> {
        Ok(Self { handle: one(create)?, ze: self.ze, destroy, _parent: Some(self.clone()) })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: its children have gone, and its maker promised that this is how it ends.
        unsafe { (self.destroy)(self.ze, self.handle) }.ok();
    }
}

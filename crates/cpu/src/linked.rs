//! Finds kernels that were linked into the program, by the table that a static library defines.

use std::slice;
use std::sync::Arc;

use precast_artifact::{LINKED_CODE_BYTES, STATIC_LIBRARY_VERSION};
use precast_device::Kernel;

use crate::abi;

/// `struct precast_static_variant`.
#[repr(C)]
struct StaticVariant {
    /// The start of its machine code, which is an identifier.
    image: &'static [u8; LINKED_CODE_BYTES],
    kernels: *const abi::Function,
    kernel_count: u64,
}

/// `struct precast_static_library`. Only generated C makes one, so its pointers are valid for good.
#[derive(Debug)]
#[repr(C)]
pub struct StaticTable {
    version: u64,
    data_checksum: u64,
    data: *const u8,
    data_size: u64,
    variants: *const StaticVariant,
    variant_count: u64,
}

// SAFETY: it and all that it points to are constant.
unsafe impl Sync for StaticTable {}

impl StaticTable {
    /// Says why this release cannot use the table, if it cannot.
    pub fn check_version(&self) -> Result<(), String> {
        match self.version {
            1..=STATIC_LIBRARY_VERSION => Ok(()),
            other => Err(format!(
                "the static library is of version {other}, and this precast has version {STATIC_LIBRARY_VERSION}; \
                 upgrade precast, or compile the model again with this one"
            )),
        }
    }

    /// The checksum of the artifact that is its data.
    pub fn data_checksum(&self) -> u64 {
        self.data_checksum
    }

    /// That artifact, unless it was left out of the program.
    pub fn data(&self) -> Option<&'static [u8]> {
        // SAFETY: the table gives the length of this constant array.
        (!self.data.is_null()).then(|| unsafe { slice::from_raw_parts(self.data, self.data_size as usize) })
    }

    /// The kernels of the variant that has this identifier, in the order of its entry points.
    pub fn kernels(&self, identifier: &[u8]) -> Option<Vec<Kernel>> {
        // SAFETY: the table gives the length of this constant array.
        let variants = unsafe { slice::from_raw_parts(self.variants, self.variant_count as usize) };
        let variant = variants.iter().find(|variant| variant.image == identifier)?;
        // SAFETY: as above.
        let functions = unsafe { slice::from_raw_parts(variant.kernels, variant.kernel_count as usize) };
        Some(functions.iter().map(|&function| Arc::new(function) as Kernel).collect())
    }
}

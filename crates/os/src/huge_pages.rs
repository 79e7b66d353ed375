//! Gets the pages for a copy. Page faults are most of its cost, and a huge page takes one for 512.
//!
//! Only Linux gives them to any process that asks.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub use linux::HugePages;

/// A transparent huge page.
pub const HUGE_PAGE_BYTES: usize = 2 << 20;

/// The whole huge pages in some new memory, of which this system has none.
#[cfg(not(target_os = "linux"))]
pub struct HugePages;

#[cfg(not(target_os = "linux"))]
impl HugePages {
    /// Asks for them in `memory`, which starts on one.
    pub fn of(_memory: &[u8]) -> Self {
        Self
    }

    /// Faults in a piece of at most a huge page.
    pub fn populate(&self, _piece: &mut [u8]) {}

    /// Lets the system join any small pages in its own time.
    pub fn finish(self) {}
}

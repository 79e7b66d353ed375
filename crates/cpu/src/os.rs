//! All that the CPU device asks of the operating system. Another system is another module here.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use linux::*;

#[cfg(not(target_os = "linux"))]
compile_error!("the CPU device supports only Linux");

//! `precast serve` offers this machine's devices to others.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use precast::{Server, ServerOptions};

use crate::terminal;

/// Offer this machine's devices to others, as remote://HOST:PORT/DEVICE
///
/// A client with a key can run native code as the user who runs this. The log goes to standard
/// error, and SIGTERM stops the server.
#[derive(clap::Args)]
pub struct Args {
    /// The folder that `precast keys` made
    #[arg(long, value_name = "DIR")]
    keys: PathBuf,
    /// Where to listen. 0.0.0.0:7878 lets other machines connect, and port 0 is any that is free
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7878")]
    listen: String,
    /// How many clients may be connected at once
    #[arg(long, value_name = "N", default_value = "32")]
    connections: NonZeroU16,
    /// The most memory that one client may hold, in millions of bytes [default: all that its device has]
    #[arg(long, value_name = "MB")]
    memory: Option<NonZeroUsize>,
    /// How long either end waits for a message before it disconnects. Both send heartbeats, so a run may take longer
    #[arg(long, value_name = "SECONDS", default_value = "10")]
    timeout: NonZeroU16,
}

/// # Safety
/// This forks, so no other thread may be at work, and no device may have been opened.
#[allow(unsafe_code)]
pub unsafe fn serve(Args { keys, listen, connections, memory, timeout }: Args) -> Result<()> {
    let mut options = ServerOptions::new(keys)
        .listen(listen)
        .connections(connections.get().into())
        .timeout(Duration::from_secs(timeout.get().into()))
        .log(terminal::status);
    if let Some(millions) = memory {
        options = options.memory(millions.get().saturating_mul(1_000_000));
    }
    let server = Server::bind(options)?;
    terminal::print(&format!("listening on {}", server.address()))?;
    // SAFETY: the caller's promise, and binding starts no thread and opens no device.
    unsafe { server.run() };
    Ok(())
}

//! The client's end: the driver of the devices called `remote://HOST:PORT/DEVICE`.

mod connection;
mod device;
mod dial;
mod list;
mod stream;

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use connection::{Connection, unexpected};
use device::RemoteDevice;
pub use dial::dial;
use precast_device::{Device, DeviceError, Driver, Listing, OpenOptions, Result};

use crate::DEFAULT_PORT;
use crate::message::{Description, Reply, Request};

/// The [counter](Device::counters) of the nanoseconds that the server has spent working.
pub const SERVER_TIME: &str = "server_ns";

const FORM: &str = "write it as remote://HOST:PORT/DEVICE, and give the folder of keys with --keys";
const NO_KEYS: &str = "it needs keys; give the folder that `precast keys` made with --keys";

/// The driver of devices on other machines.
pub struct RemoteDriver;

impl Driver for RemoteDriver {
    fn kind(&self) -> &str {
        "remote"
    }

    fn list(&self) -> Vec<Listing> {
        let status = Err(format!("a device that `precast serve` offers on another machine; {FORM}"));
        vec![Listing { name: self.kind().to_owned(), status }]
    }

    fn open(&self, name: &str, options: &OpenOptions) -> Result<Arc<dyn Device>> {
        let (connection, _, device) = connect(name, options.keys.as_deref())?;
        let threads = options.threads.map_or(0, NonZeroUsize::get);
        match connection.ask(&Request::Open { device: device.to_owned(), threads }) {
            Ok(Reply::Opened(found)) => {
                let attributes = found.into_attributes(name.to_owned()).map_err(unavailable(name))?;
                Ok(Arc::new(RemoteDevice::new(connection, attributes)))
            }
            Ok(_) => Err(unexpected()),
            Err(DeviceError::Unavailable { reason, .. }) => Err(unavailable(name)(reason)),
            Err(error) => Err(error),
        }
    }
}

/// The devices of the server in `name`, under the names that open them from here.
pub fn devices_of(name: &str, keys: &Path) -> Result<Vec<Listing>> {
    let (connection, server, _) = connect(name, Some(keys))?;
    let Reply::Devices(devices) = connection.ask(&Request::List)? else { return Err(unexpected()) };
    let listing = |(device, status): (String, Result<Description, String>)| {
        let name = format!("remote://{server}/{device}");
        Listing { status: status.and_then(|found| found.into_attributes(name.clone())), name }
    };
    Ok(devices.into_iter().map(listing).collect())
}

fn unavailable(name: &str) -> impl Fn(String) -> DeviceError {
    |reason| DeviceError::Unavailable { name: name.to_owned(), reason }
}

/// A connection to the server in `name`, that server's address, and the name of the device there.
fn connect<'a>(name: &'a str, keys: Option<&Path>) -> Result<(Arc<Connection>, String, &'a str)> {
    let refuse = unavailable(name);
    let (server, device) = split(name).ok_or_else(|| refuse(FORM.to_owned()))?;
    let keys = keys.ok_or_else(|| refuse(NO_KEYS.to_owned()))?;
    Ok((Connection::open(&server, keys).map_err(refuse)?, server, device))
}

/// `HOST:PORT` and the device, where the port and the device may have been left out.
fn split(name: &str) -> Option<(String, &str)> {
    let rest = name.strip_prefix("remote://")?;
    let (server, device) = rest.split_once('/').unwrap_or((rest, ""));
    let (host, port) = match server.rsplit_once(':').filter(|_| !server.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok()?),
        None => (server, DEFAULT_PORT),
    };
    (!host.is_empty()).then(|| (format!("{host}:{port}"), if device.is_empty() { "cpu" } else { device }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_split_into_a_server_and_a_device() {
        for (name, server, device) in [
            ("remote://board:1/opencl:0", "board:1", "opencl:0"),
            ("remote://board", "board:7878", "cpu"),
            ("remote://[::1]/", "[::1]:7878", "cpu"),
            ("remote://[::1]:2/hexagon", "[::1]:2", "hexagon"),
        ] {
            assert_eq!(split(name), Some((server.to_owned(), device)));
        }
        let malformed = ["remote", "remote:board", "remote://", "remote://:1/cpu", "remote://board:99999"];
        assert_eq!(malformed.map(split), [const { None }; 5]);
    }
}

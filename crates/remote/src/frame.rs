//! How a stream of bytes is cut up: a greeting, and then frames that each hold a message and a payload.

use std::io::{self, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The version of the protocol. The greeting is the same in every version.
pub const VERSION: u32 = 1;

const MAGIC: [u8; 8] = *b"precast\0";

/// The most bytes that may follow a frame's length.
pub const MAX_FRAME_BYTES: usize = 16 << 20;

/// Bulk data goes in payloads of this size, which stay in the cache while they are encrypted and copied.
pub const CHUNK_BYTES: usize = 256 << 10;

/// Why nothing more can be said on a connection.
#[derive(Debug, thiserror::Error)]
pub enum Broken {
    /// The other end closed it between two frames.
    #[error("the connection was closed")]
    Closed,
    /// It ended inside a frame.
    #[error("a frame is cut off")]
    CutOff,
    /// A frame's length is over the limit.
    #[error("a frame has {0} bytes, and the most is {MAX_FRAME_BYTES}")]
    Oversized(usize),
    /// The bytes are not what the protocol allows.
    #[error("what was sent is not precast's protocol")]
    Malformed,
    /// The other end speaks this version.
    #[error(
        "the other end speaks version {0} of the protocol, and this one version {VERSION}; \
         use the same release of precast on both"
    )]
    Version(u32),
    /// The system or TLS failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What each end says first.
pub fn greeting(version: u32) -> Vec<u8> {
    [&MAGIC[..], &version.to_le_bytes()].concat()
}

/// Reads the other end's greeting, which must be for this version.
pub fn read_greeting(from: &mut impl Read) -> Result<(), Broken> {
    if start(from)? != MAGIC {
        return Err(Broken::Malformed);
    }
    match u32::from_le_bytes(start(from)?) {
        VERSION => Ok(()),
        other => Err(Broken::Version(other)),
    }
}

/// Appends a frame, or nothing if it would be too long.
pub fn append(to: &mut Vec<u8>, message: &impl Serialize, payload: &[u8]) -> Result<(), Broken> {
    let start = to.len();
    to.extend([0; 4]);
    *to = postcard::to_extend(message, std::mem::take(to)).expect("a vector grows to hold any message");
    let length = to.len() - start - 4 + payload.len();
    if length > MAX_FRAME_BYTES {
        to.truncate(start);
        return Err(Broken::Oversized(length));
    }
    to[start..start + 4].copy_from_slice(&(length as u32).to_le_bytes());
    to.extend_from_slice(payload);
    Ok(())
}

/// The payload that extends a request with `value`.
pub fn extension(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, Vec::new()).expect("a vector grows to hold any message")
}

/// The extension in a request's payload. A client of release 0.1.0 sends none.
pub fn read_extension<T: DeserializeOwned>(payload: &[u8]) -> Result<Option<T>, Broken> {
    (!payload.is_empty()).then(|| postcard::from_bytes(payload).map_err(|_| Broken::Malformed)).transpose()
}

/// Reads a frame into `buffer`, and gives its message and its payload.
pub fn read<'a, M: DeserializeOwned>(
    from: &mut impl Read,
    buffer: &'a mut Vec<u8>,
) -> Result<(M, &'a [u8]), Broken> {
    let length = u32::from_le_bytes(start(from)?) as usize;
    if length > MAX_FRAME_BYTES {
        return Err(Broken::Oversized(length));
    } else if buffer.len() < length {
        buffer.resize(length, 0);
    }
    fill(from, &mut buffer[..length])?;
    postcard::take_from_bytes(&buffer[..length]).map_err(|_| Broken::Malformed)
}

/// The first bytes of something, before which the stream may end.
fn start<const N: usize>(from: &mut impl Read) -> Result<[u8; N], Broken> {
    let mut bytes = [0; N];
    match fill(from, &mut bytes[..1]) {
        Err(Broken::CutOff) => Err(Broken::Closed),
        first => first.and_then(|()| fill(from, &mut bytes[1..])).map(|()| bytes),
    }
}

fn fill(from: &mut impl Read, buffer: &mut [u8]) -> Result<(), Broken> {
    from.read_exact(buffer).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => Broken::CutOff,
        _ => error.into(),
    })
}

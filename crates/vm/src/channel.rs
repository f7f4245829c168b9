//! The messages between softib and a guest's init. Each is a length of four bytes, and then postcard's encoding.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, Mutex, PoisonError};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most bytes of a stream in one message.
pub const CHUNK: usize = 32_000;
const LARGEST_MESSAGE: usize = 2 * CHUNK;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    Standard,
    Error,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToGuest {
    /// The next is sent only after [`FromGuest::InputTaken`], so that unread input never holds up a signal.
    Input(#[serde(with = "serde_bytes")] Vec<u8>),
    InputEnded,
    /// Nobody reads this stream any more.
    Close(Output),
    Signal {
        number: i32,
        is_for_group: bool,
    },
    Resize(WindowSize),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromGuest {
    Started,
    Output(Output, #[serde(with = "serde_bytes")] Vec<u8>),
    InputTaken,
    SignalTaken,
    Warning(String),
    /// The command's status, as `wait` gives it.
    Exited(i32),
    /// The command could not be started.
    Failed(String),
}

/// The sending half, which threads share.
#[derive(Clone)]
pub struct Sender(Arc<Mutex<dyn Write + Send>>);

impl Sender {
    pub fn new(port: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(port)))
    }

    /// If the other end has gone, the receiving half says so.
    pub fn send(&self, message: &impl Serialize) {
        let Ok(mut bytes) = postcard::to_extend(message, vec![0; 4]) else { return };
        let length = (bytes.len() - 4) as u32;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        let _ = self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&bytes);
    }
}

/// Fails with `InvalidData` if the bytes are no message.
pub fn receive<T: DeserializeOwned>(port: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    port.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > LARGEST_MESSAGE {
        return Err(ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length];
    port.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(|_| ErrorKind::InvalidData.into())
}

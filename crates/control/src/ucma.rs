//! The commands of the rdma_cm device.

use serde::{Deserialize, Serialize};

/// A command, with what it points to in the program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub channel: u64,
    /// The channel that an id is to leave.
    pub other_channel: Option<u64>,
    pub command: u32,
    pub body: Vec<u8>,
    pub option: Vec<u8>,
    /// The size of the program's buffer for the response.
    pub room: u16,
    /// An id is not to be destroyed while its channel has events, which another thread is about to read.
    pub lets_reader_first: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// The response, or an errno.
    pub result: Result<Vec<u8>, i32>,
    /// How many tokens no longer stand for events, on the call's channel and on the other.
    pub spent_tokens: [usize; 2],
}

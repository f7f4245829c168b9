//! The commands of the rdma_cm device. All of a process's event channels send theirs over one connection.

use serde::{Deserialize, Serialize};

use crate::requests::role;

role!(RdmaCm { Command => Outcome, ReaderCameBack => (), DestroyWaits => () });

/// Names an event channel in commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChannelNumber(pub u64);

#[derive(Debug, Serialize, Deserialize)]
pub struct OpenedChannel {
    pub number: ChannelNumber,
    /// Whether other threads are to give way to the one that reads it.
    pub has_graces: bool,
}

/// The closing of a channel was held until another thread had begun to read it again.
#[derive(Debug, Serialize, Deserialize)]
pub struct ReaderCameBack(pub ChannelNumber);

/// An id has been destroyed, and librdmacm is about to wait for the acknowledgement of its events.
/// It carries the process's `/proc/PID/mem`.
#[derive(Debug, Serialize, Deserialize)]
pub struct DestroyWaits {
    pub channel: ChannelNumber,
    pub id: u32,
    /// Of librdmacm's record of the id.
    pub address: u64,
    pub events_read: u32,
}

/// A message that makes an event channel's connection readable while an event waits in the daemon.
#[derive(Debug, Serialize, Deserialize)]
pub struct Token;

/// A command, with what it points to in the program.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub channel: ChannelNumber,
    /// The channel that an id is to leave.
    pub other_channel: Option<ChannelNumber>,
    pub number: u32,
    pub body: Vec<u8>,
    pub option: Vec<u8>,
    /// The size of the program's buffer for the response.
    pub room: u16,
    /// An id is not to be destroyed while its channel has events, which another thread is about to read.
    pub lets_reader_first: bool,
}

/// The reply to a [`Command`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// The response, or an errno.
    pub result: Result<Vec<u8>, i32>,
    /// How many tokens no longer stand for events, on the command's channel and on the other.
    pub spent_tokens: [usize; 2],
}

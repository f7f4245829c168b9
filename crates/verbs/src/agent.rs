//! What a management agent asks for when it registers, and what it may send.

use serde::{Deserialize, Serialize};
use softib_wire::mad::MAD_SIZE;
use softib_wire::rmpp;

use crate::VerbError;

/// The longest message. A table of every node of the largest subnet is a tenth of it.
pub const MAX_MESSAGE: usize = 64 << 20;

/// Who cuts and joins an agent's long messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rmpp {
    Nobody,
    Kernel,
    User,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Registration {
    /// The management QP that it uses: 0 or 1.
    pub qp: u32,
    /// 0 for an agent that only sends requests.
    pub class: u8,
    pub class_version: u8,
    /// A bit for each method whose requests it takes.
    pub methods: u128,
    /// The vendor, for the classes that name one.
    pub oui: u32,
    pub rmpp: Rmpp,
    /// It keeps track of its own requests, and so gets responses that the layer was not waiting for.
    pub takes_every_response: bool,
}

/// Refuses what Linux refuses to send.
pub fn check_message(bytes: &[u8], rmpp: Rmpp) -> Result<(), VerbError> {
    let is_transfer = rmpp == Rmpp::Kernel && rmpp::is_active(bytes);
    let most = if is_transfer { MAX_MESSAGE } else { MAD_SIZE };
    match (rmpp::HEADER_END..=most).contains(&bytes.len()) {
        true => Ok(()),
        false => Err(VerbError::invalid(format!(
            "the MAD has {} bytes, and must have {} to {most}. A longer one needs an agent with an RMPP version, and the active flag",
            bytes.len(),
            rmpp::HEADER_END
        ))),
    }
}

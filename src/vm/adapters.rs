//! A host's adapters, as PCI functions for its guest.

use anyhow::Result;
use softib_control::command::PreparedHost;
use softib_pci::Function;

use crate::fabric::Running;

/// Takes the host's ports for a guest, in the order of the host's devices.
pub fn open(_fabric: &Running, _host: &PreparedHost) -> Result<Vec<Box<dyn Function>>> {
    Ok(Vec::new())
}

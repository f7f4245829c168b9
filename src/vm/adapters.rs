//! A host's adapters, as PCI functions for its guest.

use anyhow::Result;
use softib_control::command::PreparedHost;
use softib_control::guest::GuestPorts;
use softib_mlx4::ConnectX3;
use softib_pci::Function;

use crate::fabric::Running;

/// Takes the host's ports for a guest, in the order of the host's devices.
pub fn open(fabric: &Running, host: &PreparedHost) -> Result<Vec<Box<dyn Function>>> {
    let directory = fabric.runtime.fabric(&fabric.name);
    let open = |index| Ok(Box::new(ConnectX3::open(&directory, &host.name, index)?) as Box<dyn Function>);
    (0..GuestPorts::list(&directory, &host.name)?.len() as u32).map(open).collect()
}

//! Hosts' names, interfaces and addresses, and TCP and UDP between them.

mod discovery;
mod identity;
mod leftovers;
mod outside;
mod puppet;
mod tcp;
mod udp;

use crate::support::Fabric;

/// Each host has `ib0` and `ib1`.
fn two_rails() -> Fabric {
    Fabric::up(&["fat-tree:hosts=4,rails=2"])
}

//! Serves a PCI function to QEMU from another process.
//!
//! A device implements [`Function`]. One thread then serves it by either of two protocols: [`proxy`], which QEMU 7.2
//! has, or [`vfio_user`], which QEMU has from 10.1. Whatever the other end sends, serving ends with an [`Error`] at
//! worst.

mod config;
mod device;
mod function;
mod msix;
pub mod proxy;
mod qtest;
mod serving;
mod stream;
pub mod vfio_user;

pub use function::{Description, Function, Ram};
pub use qtest::Qtest;
pub use serving::wait_for;

/// Why serving ended, other than that QEMU closed its socket.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// From [`Function::work`].
    #[error("{0}")]
    Function(std::io::Error),
    #[error("cannot map the guest's memory: {0}")]
    Ram(std::io::Error),
    #[error("QEMU sent {0}")]
    Protocol(String),
    #[error("the connection to QEMU failed: {0}")]
    Socket(#[from] std::io::Error),
}

//! Serves a PCI function to QEMU from another process.

mod function;

pub use function::{Description, Function, Ram};

//! Boots a stock Linux kernel in QEMU, over the machine's own files, and runs one command in it.
//!
//! There is no disk image. The initramfs is made in memory, and holds this executable as [`init`], the modules that the
//! guest needs to start, and its settings. Init mounts the machine's root by 9p under an overlay, starts the command, and
//! carries its streams, signals and status over one virtio-serial port. Each adapter is a [`softib_pci::Function`],
//! served by a thread of its own.

mod accelerator;
mod adapters;
mod attach;
mod cache;
mod channel;
mod console;
pub mod init;
mod initramfs;
mod kernel;
mod launch;
mod modules;
mod qemu;
mod session;
mod setup;
mod streams;

pub use accelerator::{Accelerator, kvm_fault};
pub use adapters::Transport;
pub use attach::Attachment;
pub use kernel::{KERNEL_VARIABLE, Kernel};
pub use launch::{Machine, run};
pub use modules::find_kmod;
pub use qemu::{QEMU_VARIABLE, Qemu};
pub use setup::{Host, Interface, Job};

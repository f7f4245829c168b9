//! Safe wrappers for shared memory, other processes' memory and descriptors.
//!
//! Much of this runs inside users' programs, so it makes raw system calls: those are not
//! cancellation points, leave `errno` alone, and do not come back through our own libc hooks.

#![allow(unsafe_code)]

// Addresses, file offsets and libc's structures are all taken to be 64 bits wide.
#[cfg(not(all(target_os = "linux", target_env = "gnu", target_pointer_width = "64")))]
compile_error!("softib needs 64-bit Linux with glibc");

pub mod buffers;
pub mod cpu;
pub mod fd;
pub mod frees;
pub mod gather;
pub mod guest;
pub mod heap;
pub mod lifeline;
pub mod local;
pub mod maps;
pub mod mounts;
pub mod namespaces;
pub mod null_area;
pub mod packet_socket;
pub mod pages;
pub mod peer;
pub mod permit;
pub mod privileges;
pub mod probe;
pub mod process;
pub mod program;
pub mod shm;
pub mod signals;
pub mod socket;
pub mod spin;
pub mod tap;
pub mod thread;
pub mod tools;
pub mod umad;

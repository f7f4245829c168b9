//! Safe wrappers for shared memory, other processes' memory and descriptors.
//!
//! Much of this runs inside users' programs, so it makes raw system calls: those are not
//! cancellation points, leave `errno` alone, and do not come back through our own libc hooks.

#![allow(unsafe_code)]

pub mod cpu;
pub mod fd;
pub mod lifeline;
pub mod maps;
pub mod peer;
pub mod probe;
pub mod process;
pub mod program;
pub mod shm;
pub mod socket;
pub mod spin;
pub mod umad;

//! Safe wrappers for shared memory, other processes' memory and descriptors.

#![allow(unsafe_code)]

pub mod shm;

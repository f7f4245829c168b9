//! The libc hooks and verbs entry points that run inside users' programs.
//!
//! We are a guest here. A call that is not ours passes through with no lock, no allocation and no
//! change to `errno`. Nothing is printed, and no panic escapes.
//!
//! A hook of a call that POSIX makes async-signal-safe is so too. It allocates only from our own heap, and takes a
//! lock only while signals are blocked.
//!
//! Every process on a host loads this library, so it links only libc. Its descriptors sit at high numbers, and are closed in
//! a forked child.

#![allow(unsafe_code)]

mod files;
mod hooks;
mod launchers;
mod loaded;
mod open_devices;
mod pinning;
mod process;
mod unwinder;
mod verbs;
mod verbs_copies;

//! The libc hooks and verbs entry points that run inside users' programs.

//! softib under users' test runners: `env`, `doctor`, the Rust library, and each recipe in `examples/`.

mod doctor;
mod env;
mod library;
mod recipes;
mod ssh;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

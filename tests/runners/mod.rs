//! softib under users' test runners: `env`, `doctor`, the Rust library, and each recipe in `examples/`.

mod doctor;
mod env;
mod library;
mod recipes;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");

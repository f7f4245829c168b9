//! Builds the preload library with a nested cargo, so that the executable can embed it.

mod hidden_symbols;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// A packager can name a library built with flags of their own.
const PREBUILT: &str = "SOFTIB_PREBUILT_PRELOAD";

fn main() {
    println!("cargo::rerun-if-env-changed={PREBUILT}");
    let library = match env::var_os(PREBUILT) {
        Some(path) => fs::canonicalize(path).inspect(|path| watch(path)).expect(PREBUILT),
        None => build(),
    };
    let (bytes, embedded) =
        (fs::read(library).expect("the library"), Path::new(&variable("OUT_DIR")).join("library"));
    fs::write(&embedded, hidden_symbols::hide(&bytes).unwrap_or(bytes)).expect("OUT_DIR is writable");
    println!("cargo::rustc-env=SOFTIB_PRELOAD={}", embedded.display());
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

fn build() -> PathBuf {
    // Sharing a folder with the outer build would deadlock on its lock.
    let folder = Path::new(&variable("OUT_DIR")).join("nested");
    let target = variable("TARGET");
    // Tests get the overflow checks, and a quicker build.
    let (profile, output) =
        if variable("PROFILE") == "release" { ("preload", "preload") } else { ("dev", "debug") };
    let status = Command::new(variable("CARGO"))
        .args([
            "build",
            "--package",
            "softib-preload",
            "--profile",
            profile,
            "--target",
            &target,
            "--target-dir",
        ])
        .arg(&folder)
        .env("CARGO_BUILD_BUILD_DIR", &folder)
        .env("CARGO_PROFILE_DEV_STRIP", "debuginfo")
        // Flags meant for the executable, such as +crt-static, can rule out a shared library.
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CLIPPY_ARGS")
        .status()
        .expect("cargo starts");
    assert!(status.success(), "the preload library did not build");
    for input in ["Cargo.toml", "Cargo.lock", "crates"] {
        watch(Path::new(input));
    }
    folder.join(target).join(output).join("libsoftib_preload.so")
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

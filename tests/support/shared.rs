//! The folder of public files and of the scripts that judge tables. Without it, what needs it is skipped.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{command, run};

pub const SELENE: &str = "selene-compute-hdr.txt";

/// Says so if there is none.
pub fn folder() -> Option<PathBuf> {
    let folder = env::var_os("SOFTIB_SHARED").filter(|folder| !folder.is_empty());
    if folder.is_none() {
        eprintln!("skipped: SOFTIB_SHARED is not set");
    }
    folder.map(PathBuf::from)
}

/// A real cluster's scan.
pub fn cluster(name: &str) -> Option<String> {
    Some(format!("{}/fabrics/ibnetdiscover/{name}", folder()?.display()))
}

/// One of the folder's Python scripts, ready for its arguments.
pub fn script(folder: &Path, name: &str) -> Command {
    // The system's numpy is not for a python3 that comes earlier on PATH.
    static HAS_NUMPY: LazyLock<bool> =
        LazyLock::new(|| run(command("python3").args(["-c", "import numpy"])).status.success());
    let mut python = command(if *HAS_NUMPY { "python3" } else { "/usr/bin/python3" });
    python.arg(folder.join("tools").join(name));
    python
}

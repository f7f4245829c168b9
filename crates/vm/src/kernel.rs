//! Finding a kernel and its modules.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub const KERNEL_VARIABLE: &str = "SOFTIB_KERNEL";

pub struct Kernel {
    pub version: String,
    pub image: PathBuf,
    /// The folder that holds `kernel/`.
    pub modules: PathBuf,
}

impl Kernel {
    /// Takes the newest kernel in an unpacked package, or else the machine's own.
    pub fn find(package: Option<&Path>) -> Result<Self> {
        match package {
            Some(package) => {
                Self::newest_in(package).with_context(|| format!("no kernel in {}", package.display()))
            }
            None => Self::newest_in(Path::new("/")).with_context(|| {
                format!(
                    "neither --kernel nor {KERNEL_VARIABLE} names an unpacked kernel package, and this machine has no \
                     kernel that a guest can use"
                )
            }),
        }
    }

    fn newest_in(root: &Path) -> Result<Self> {
        let root = fs::canonicalize(root)?;
        let folders = ["usr/lib/modules", "lib/modules"].map(|folder| root.join(folder));
        let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
        let kernels = entries.filter(|entry| entry.path().join("kernel").is_dir()).filter_map(|entry| {
            let (version, modules) =
                (entry.file_name().into_string().ok()?, entry.path().canonicalize().ok()?);
            let images = [root.join(format!("boot/vmlinuz-{version}")), modules.join("vmlinuz")];
            Some(Self { version, image: images.into_iter().find(|image| image.is_file())?, modules })
        });
        let newest = kernels.max_by_key(|kernel| numbers(&kernel.version));
        let newest =
            newest.context("there is no boot/vmlinuz-VERSION with a lib/modules/VERSION to match")?;
        let mut magic = [0; 4];
        let image =
            File::open(&newest.image).with_context(|| format!("cannot read {}", newest.image.display()))?;
        ensure!(
            image.read_exact_at(&mut magic, 0x202).is_ok() && magic == *b"HdrS",
            "{} is not a Linux kernel for x86",
            newest.image.display()
        );
        Ok(newest)
    }
}

fn numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

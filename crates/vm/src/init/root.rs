//! The guest's files: the machine's own, read by 9p, under an overlay that takes all writes.

use std::ffi::CString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount_bind, mount_move};

use crate::setup::{self, ROOT_TAG, Setup};

const NEW_ROOT: &str = "/new";
const MACHINE: &str = "/machine";
const KERNEL_FOLDERS: [(&str, &str); 3] = [("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev")];
/// These start empty, as on any machine that has just booted.
const EMPTY_FOLDERS: [&str; 2] = ["/run", "/dev/shm"];
const BY_VIRTIO: &str = "trans=virtio,version=9p2000.L,msize=512000";

pub fn mount_kernel_folders() -> Result<()> {
    KERNEL_FOLDERS.iter().try_for_each(|(kind, place)| mount(kind, kind, Path::new(place), ""))
}

/// Makes the root, and moves to it. The kernel's own threads move too, so they find `modprobe`.
pub fn enter(setup: &Setup) -> Result<()> {
    let read_only = format!("{BY_VIRTIO},ro,cache=loose");
    let mut layers = Vec::new();
    for tag in (0..setup.overlays).map(setup::overlay_tag) {
        layers.push(Path::new("/").join(&tag));
        mount("9p", &tag, &Path::new("/").join(&tag), &read_only)?;
    }
    mount("9p", ROOT_TAG, Path::new(MACHINE), &read_only)?;
    layers.push(MACHINE.into());
    let mut overlays = Overlays::new()?;
    overlays.mount(&layers, Path::new(NEW_ROOT))?;
    merge_usr(&layers, &mut overlays)?;

    let modules = Vec::from_iter(setup.module_folders.iter().map(|folder| under(MACHINE, folder)));
    overlays.mount(&modules, &under(NEW_ROOT, "/lib/modules").join(&setup.kernel_version))?;
    for (_, place) in KERNEL_FOLDERS {
        mount_move(place, under(NEW_ROOT, place)).with_context(|| format!("cannot move {place}"))?;
    }
    EMPTY_FOLDERS.iter().try_for_each(|place| mount("tmpfs", "tmpfs", &under(NEW_ROOT, place), ""))?;
    let directory = Path::new(&setup.job.directory);
    if EMPTY_FOLDERS.iter().any(|folder| directory.starts_with(folder)) {
        overlays.mount(&[under(MACHINE, directory)], &under(NEW_ROOT, directory))?;
    }

    std::env::set_current_dir(NEW_ROOT)?;
    mount_move(".", "/")?;
    rustix::process::chroot(".")?;
    mount("devpts", "devpts", Path::new("/dev/pts"), "ptmxmode=666")?;
    fs::create_dir_all("/run/lock")?;
    symlink("/proc/self/fd", "/dev/fd")?;
    for (number, name) in ["stdin", "stdout", "stderr"].iter().enumerate() {
        symlink(format!("/proc/self/fd/{number}"), Path::new("/dev").join(name))?;
    }
    for (number, folder) in setup.writable.iter().enumerate() {
        // With no cache, each side sees the other's writes at once, and none is lost when the guest ends.
        mount("9p", &setup::writable_tag(number), Path::new(folder), BY_VIRTIO)?;
    }
    Ok(())
}

/// A package may have `/lib` as a folder where the machine has a link to `/usr/lib`, and would then hide the machine's
/// libraries. Its files go into `/usr/lib` instead, as they would if it were installed.
fn merge_usr(layers: &[PathBuf], overlays: &mut Overlays) -> Result<()> {
    let is_folder = |path: &PathBuf| path.symlink_metadata().is_ok_and(|found| found.is_dir());
    for name in ["bin", "sbin", "lib", "lib64"] {
        if Path::new(MACHINE).join(name).is_symlink()
            && layers.iter().any(|layer| is_folder(&layer.join(name)))
        {
            let both = layers.iter().flat_map(|layer| [layer.join(name), layer.join("usr").join(name)]);
            let merged = Path::new(NEW_ROOT).join("usr").join(name);
            overlays.mount(&Vec::from_iter(both.filter(is_folder)), &merged)?;
            mount_bind(&merged, Path::new(NEW_ROOT).join(name))?;
        }
    }
    Ok(())
}

/// Mounts overlays, whose writes stay in memory.
struct Overlays {
    count: usize,
}

impl Overlays {
    const FOLDER: &str = "/overlays";

    fn new() -> Result<Self> {
        mount("tmpfs", "tmpfs", Path::new(Self::FOLDER), "").map(|()| Self { count: 0 })
    }

    /// The first layer is on top.
    fn mount(&mut self, layers: &[PathBuf], place: &Path) -> Result<()> {
        self.count += 1;
        let own = format!("{}/{}", Self::FOLDER, self.count);
        ["upper", "work"].iter().try_for_each(|name| fs::create_dir_all(format!("{own}/{name}")))?;
        // Links keep the commas and colons of a user's path out of the options.
        let links = Vec::from_iter((0..layers.len()).map(|number| format!("{own}/{number}")));
        layers.iter().zip(&links).try_for_each(|(layer, link)| symlink(layer, link))?;
        let options = format!("lowerdir={},upperdir={own}/upper,workdir={own}/work", links.join(":"));
        mount("overlay", "overlay", place, &options)
    }
}

fn under(root: &str, path: impl AsRef<Path>) -> PathBuf {
    Path::new(root).join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
}

fn mount(kind: &str, source: &str, place: &Path, options: &str) -> Result<()> {
    let mount = || -> Result<()> {
        fs::create_dir_all(place)?;
        Ok(rustix::mount::mount(source, place, kind, MountFlags::empty(), &*CString::new(options)?)?)
    };
    mount().with_context(|| format!("cannot mount {kind} on {}", place.display()))
}

//! Puts in a fabric's folder what its hosts' programs load and run, wherever that folder is.
//!
//! Two kinds of folder need the daemon's entry in `/proc`. One that is mounted `noexec` holds a link
//! to the library, which the daemon keeps in memory. One whose path cannot stand in `LD_PRELOAD` or
//! `PATH` gets a second name. Either works for the daemon's own user alone, and only while it runs.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::rand::{GetRandomFlags, getrandom};
use softib_control::folder;
use softib_sys::shm;

use crate::runtime::Claim;

/// A link to the folder's second name, if it needs one.
const ALIAS: &str = "alias";
const LINK_TO_MEMORY: &str = "library";
/// Launchers copy paths into buffers and command lines of their own.
const LONGEST_PLAIN_PATH: usize = 512;

/// Programs can load the library for as long as this is kept.
pub struct Installation {
    _library: Option<File>,
}

impl Installation {
    pub fn create(claim: &Claim, library: &[u8]) -> io::Result<Self> {
        shm::require_file_size(library.len() as u64)?;
        let inside = |name: &str| claim.directory.join(name);
        fs::create_dir(inside(folder::PROGRAMS))?;
        fs::create_dir(inside(folder::SESSIONS))?;
        symlink("softib", inside(folder::REMOTE_SHELL))?;
        fs::create_dir(inside(folder::SSH_FOLDER))?;
        symlink(Path::new("..").join(folder::REMOTE_SHELL), inside(folder::SSH))?;
        symlink(env::current_exe()?, inside(folder::PROGRAMS).join("softib"))?;
        if !is_plain(&claim.directory) {
            symlink(second_name(claim)?, inside(ALIAS))?;
        }
        if !statvfs(&claim.directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            fs::write(inside(folder::LIBRARY), library)?;
            return Ok(Self { _library: None });
        }
        let file = shm::create_with(folder::LIBRARY, library)?;
        symlink(in_proc(file.as_fd())?, inside(LINK_TO_MEMORY))?;
        symlink(second_name(claim)?.join(LINK_TO_MEMORY), inside(folder::LIBRARY))?;
        Ok(Self { _library: Some(file) })
    }
}

/// The path by which variables name a running fabric's folder.
pub fn plain_path(directory: &Path) -> PathBuf {
    fs::read_link(directory.join(ALIAS)).unwrap_or_else(|_| directory.to_owned())
}

/// The loader and shells split their lists at spaces and colons, and expand `$`, with no way to quote.
fn is_plain(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    let is_special = |byte: &u8| byte.is_ascii_whitespace() || b":$\"'`\\".contains(byte);
    bytes.len() <= LONGEST_PLAIN_PATH && !bytes.iter().any(is_special)
}

/// The name has a random part, so that it leads nowhere once another process has the daemon's id.
fn second_name(claim: &Claim) -> io::Result<PathBuf> {
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty())?;
    let name = format!("{:032x}", u128::from_ne_bytes(random));
    symlink(".", claim.directory.join(&name))?;
    Ok(in_proc(claim.as_fd())?.join(name))
}

/// `/proc` may number processes as another namespace does.
fn in_proc(fd: BorrowedFd<'_>) -> io::Result<PathBuf> {
    Ok(Path::new("/proc").join(fs::read_link("/proc/self")?).join(format!("fd/{}", fd.as_raw_fd())))
}

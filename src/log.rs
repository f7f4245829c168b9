//! `softib log`.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use softib_control::folder::{EARLIER_LOG, LOG};

use crate::console::unless_unread;
use crate::fabric::Running;

const FOLLOW_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub fn print(fabric: &Running, follow: bool) -> Result<()> {
    fabric.status()?;
    Ok(unless_unread(copy(fabric, follow))?)
}

fn copy(fabric: &Running, follow: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let path = fabric.directory().join(LOG);
    if let Ok(mut earlier) = File::open(fabric.directory().join(EARLIER_LOG)) {
        io::copy(&mut earlier, &mut out)?;
    }
    let mut file = File::open(&path)?;
    let mut is_last_look = !follow;
    loop {
        let newer = File::open(&path).ok().filter(|newer| inode(newer) != inode(&file));
        io::copy(&mut file, &mut out)?;
        match newer {
            Some(newer) => file = newer,
            None if is_last_look => return Ok(()),
            None => {
                let mut daemon = [PollFd::new(&fabric.connection, PollFlags::RDHUP)];
                is_last_look = poll(&mut daemon, Some(&FOLLOW_INTERVAL)).is_ok_and(|ready| ready != 0);
            }
        }
    }
}

fn inode(file: &File) -> Option<u64> {
    file.metadata().ok().map(|data| data.ino())
}

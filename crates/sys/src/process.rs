//! Threads, signals and children.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags};
use rustix::process::Signal;

use crate::fd::PrivateFd;

#[inline]
pub fn errno() -> i32 {
    // SAFETY: libc returns this thread's own variable.
    unsafe { *libc::__errno_location() }
}

#[inline]
pub fn set_errno(value: i32) {
    // SAFETY: as in `errno`.
    unsafe { *libc::__errno_location() = value }
}

/// Makes a system call by way of libc, and gives its error in place of setting `errno`.
pub(crate) fn keeping_errno(call: impl FnOnce() -> libc::c_long) -> Result<usize, Errno> {
    let before = errno();
    usize::try_from(call()).map_err(|_| {
        let error = Errno::from_raw_os_error(errno());
        set_errno(before);
        error
    })
}

pub fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}

/// Whether a thread of any process is stopped, by a signal or a debugger.
pub fn is_stopped(thread: u32) -> bool {
    let mut text = [0; 64];
    let file = rustix::fs::open(format!("/proc/{thread}/stat"), OFlags::CLOEXEC, Mode::empty());
    let length = file.and_then(|file| rustix::io::read(PrivateFd::new(file), &mut text)).unwrap_or(0);
    // The state follows the name, which is in brackets and may hold anything.
    matches!(text[..length].rsplit(|byte| *byte == b')').next(), Some([b' ', b'T' | b't', ..]))
}

/// Whether this process was started with `signal` ignored, as under `nohup`.
pub fn ignores(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: no action is installed, and zeros are a valid `sigaction` should the call fail.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Makes `command` die with the thread that spawns it.
pub fn die_with_parent(command: &mut Command) {
    let parent = rustix::process::getpid();
    let arrange = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        match rustix::process::getppid() == Some(parent) {
            true => Ok(()),
            false => Err(Errno::SRCH.into()),
        }
    };
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(arrange) };
}

/// Lets `command` inherit a descriptor, and returns its number. It stays open here until `command` is dropped.
pub fn pass_descriptor(command: &mut Command, fd: OwnedFd) -> RawFd {
    let number = fd.as_raw_fd();
    // SAFETY: the closure only makes a system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(move || Ok(rustix::io::fcntl_setfd(&fd, FdFlags::empty())?)) };
    number
}

/// Starts `command` in a session of its own, whose terminal is its standard input if it `has_terminal`.
pub fn start_session(command: &mut Command, has_terminal: bool) {
    let arrange = move || {
        rustix::process::setsid()?;
        if has_terminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(arrange) };
}

/// Leaves this process's session, folder and standard input, and closes every other descriptor that
/// it inherited: one that stayed would keep a pipe open, and its reader waiting, for as long as it runs.
pub fn detach() -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::chdir("/")?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    let names = std::fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).filter(|fd| *fd > 2).collect();
    for fd in open {
        // SAFETY: whatever Rust opens is closed on exec, so one that is not has no owner here.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
    Ok(())
}

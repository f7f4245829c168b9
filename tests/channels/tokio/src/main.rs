//! `tokio-loop ROUNDS KIND...` waits for the events of `c/rig.h` with tokio, whose `epoll` is edge-triggered.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::{env, io};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

#[link(name = "rig")]
unsafe extern "C" {
    fn rig_open(kind: *const c_char, blocks: bool) -> *mut c_void;
    fn rig_fd(rig: *mut c_void) -> c_int;
    fn rig_start(rig: *mut c_void, rounds: c_uint, window: c_uint);
    fn rig_take(rig: *mut c_void) -> c_int;
    fn rig_is_done(rig: *mut c_void) -> bool;
    fn rig_close(rig: *mut c_void);
}

async fn follow(kind: CString, rounds: u32) -> io::Result<()> {
    // SAFETY: the kind is a C string, and the rig and its descriptor are used only while it is open.
    unsafe {
        let rig = rig_open(kind.as_ptr(), false);
        let channel = AsyncFd::register_with_interest(rig_fd(rig), Interest::READABLE)?;
        rig_start(rig, rounds, 1);
        while !rig_is_done(rig) {
            let take = |_: &_| match rig_take(rig) {
                0 => Ok(()),
                errno => Err(io::Error::from_raw_os_error(errno)),
            };
            channel.async_io(Interest::READABLE, take).await?;
        }
        drop(channel);
        rig_close(rig);
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = env::args().skip(1);
    let rounds = arguments.next().ok_or("how many rounds?")?.parse()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    for kind in arguments {
        runtime.block_on(follow(CString::new(kind)?, rounds))?;
    }
    Ok(())
}

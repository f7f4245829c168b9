//! Finds this user's processes by their environment, which children inherit wherever they go.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};

/// Marks every process that descends from the command of one `softib run`.
pub const RUN_VARIABLE: &str = "SOFTIB_RUN";

/// Time for a stray process to finish by itself, such as the far end of a pipe, and then to obey SIGTERM.
const GRACE: [(Duration, Option<Signal>); 3] = [
    (Duration::from_millis(200), None),
    (Duration::from_secs(1), Some(Signal::TERM)),
    (Duration::from_secs(2), Some(Signal::KILL)),
];

fn with_variable(matches: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = Pid> {
    let user = geteuid().as_raw();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        entry.metadata().ok().filter(|data| data.uid() == user)?;
        fs::read(entry.path().join("environ")).ok()?.split(|byte| *byte == 0).any(&matches).then_some(pid)
    })
}

pub(crate) fn any_preloads_from(folder: &Path) -> bool {
    let folder = folder.as_os_str().as_bytes();
    let names_folder =
        |list: &[u8]| list.split(|byte| b" :".contains(byte)).any(|path| path.starts_with(folder));
    with_variable(|variable| variable.strip_prefix(b"LD_PRELOAD=").is_some_and(names_folder)).next().is_some()
}

/// Ends whatever the command of a run has left behind.
pub fn end_strays(run: &str) {
    let mark = format!("{RUN_VARIABLE}={run}");
    for (time, signal) in GRACE {
        let deadline = Instant::now() + time;
        let mut signalled = Vec::new();
        while Instant::now() < deadline {
            let mut any = false;
            for pid in with_variable(|variable| variable == mark.as_bytes()) {
                any = true;
                if let Some(signal) = signal.filter(|_| !signalled.contains(&pid)) {
                    signalled.push(pid);
                    let _ = kill_process(pid, signal);
                }
            }
            if !any {
                return;
            }
            sleep(Duration::from_millis(10));
        }
    }
}

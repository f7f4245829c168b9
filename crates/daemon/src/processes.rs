//! Finds this user's processes by their environment, which children inherit wherever they go.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};

/// Marks every process that descends from the command of one `softib run`.
pub const RUN_VARIABLE: &str = "SOFTIB_RUN";

const USUAL_ENVIRONMENT: usize = 32 << 10;

/// Time for a stray process to finish by itself, such as the far end of a pipe, and then to obey SIGTERM.
const GRACE: [(Duration, Option<Signal>); 3] = [
    (Duration::from_millis(200), None),
    (Duration::from_secs(1), Some(Signal::TERM)),
    (Duration::from_secs(2), Some(Signal::KILL)),
];

/// Every run ends with this, so it makes as few system calls for each process as it can.
fn with_variable(matches: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = Pid> {
    let (user, mut variables) = (geteuid().as_raw(), Vec::with_capacity(USUAL_ENVIRONMENT));
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        variables.clear();
        // A `File` itself would first ask for its size, which is always 0.
        File::open(entry.path().join("environ")).ok()?.take(u64::MAX).read_to_end(&mut variables).ok()?;
        let is_match = variables.split(|byte| *byte == 0).any(&matches);
        (is_match && entry.metadata().ok()?.uid() == user).then_some(pid)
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

//! The checks that decide: start a fabric, and open a device on it as a program would.

use std::env;
use std::process::{Command, ExitCode};

use softib_sys::probe::{self, Library};

use super::Check;
use super::packages::{PROVIDERS, VERBS};

/// The probe's exit statuses, which `run` cannot give by itself.
const NOT_ON_HOST: u8 = 10;
const NO_LIBRARY: u8 = 11;
const NO_DEVICE: u8 = 12;
const NOT_OPENED: u8 = 13;

/// Runs on a host, and prints what went wrong.
pub fn be_probe() -> ExitCode {
    let host = env::var_os(softib_hostnet::HOST_VARIABLE).unwrap_or_default();
    let is_on_host =
        std::fs::read_to_string("/proc/sys/kernel/hostname").is_ok_and(|name| host == name.trim());
    let (status, why) = match Library::load(probe::VERBS_LIBRARY) {
        _ if !is_on_host => (NOT_ON_HOST, "softib's library was not preloaded".to_owned()),
        Err(error) => (NO_LIBRARY, error.to_string()),
        Ok(_) => match probe::open_first_device() {
            Ok(true) => return ExitCode::SUCCESS,
            Ok(false) => (NO_DEVICE, "libibverbs lists no device, because it has no rxe provider".to_owned()),
            Err(error) => (NOT_OPENED, format!("ibv_open_device failed: {error}")),
        },
    };
    println!("{why}");
    status.into()
}

pub fn checks() -> Vec<Check> {
    let trial = env::current_exe()
        .and_then(|softib| Command::new(&softib).args(["run", "--"]).arg(&softib).arg("probe").output());
    let output = match trial {
        Ok(output) => output,
        Err(error) => {
            return vec![Check::missing(
                "fabric",
                format!("cannot run softib again: {error}"),
                "mount /proc",
            )];
        }
    };
    let [found, said] = [&output.stdout, &output.stderr].map(|text| {
        let text = String::from_utf8_lossy(text);
        Vec::from_iter(text.lines().map(|line| line.trim_start_matches("softib: "))).join("; ")
    });
    let device = match output.status.code().map(|code| code as u8) {
        Some(0) => Check::ok("verbs", "libibverbs opens a device"),
        Some(NO_LIBRARY) => {
            Check::missing("verbs", found, format!("{}, and {}", VERBS.how_to_get(), PROVIDERS.how_to_get()))
        }
        Some(NO_DEVICE) => Check::missing("verbs", found, PROVIDERS.how_to_get()),
        Some(NOT_ON_HOST | NOT_OPENED) => Check::missing("verbs", found, said),
        _ => {
            return vec![Check::missing(
                "fabric",
                format!("a fabric did not start ({})", output.status),
                said,
            )];
        }
    };
    vec![Check::ok("fabric", "a fabric of 16 hosts starts"), device]
}

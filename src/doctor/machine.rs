//! The kernel's settings and limits that bear on a fabric.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use softib_daemon::descriptors::room_for_devices;

use super::Check;

/// A descriptor limit that is enough for an MPI rank with a few hundred peers.
const AMPLE_DESCRIPTORS: u64 = 1024;

pub fn checks() -> Vec<Check> {
    vec![platform(), loopback(), copies(), descriptors(), namespaces()]
}

fn namespaces() -> Check {
    let mut trial = Command::new("/proc/self/exe");
    crate::environment::take_off_host(&mut trial);
    match trial.args(["run", "--netns", "--fabric", "fat-tree:hosts=2", "--", "/bin/sh", "-c", ":"]).output()
    {
        Ok(output) if output.status.success() => {
            Check::ok("namespaces", "hosts can have IPoIB, with --netns")
        }
        failed => {
            let why = failed.map_or_else(
                |error| error.to_string(),
                |output| String::from_utf8_lossy(&output.stderr).into(),
            );
            let why = why.lines().last().unwrap_or_default().trim_start_matches("softib: ");
            Check::note("namespaces", "--netns does not work", why)
        }
    }
}

fn platform() -> Check {
    let found = format!("{} with pages of {} KiB", env::consts::ARCH, rustix::param::page_size() / 1024);
    match env::consts::ARCH {
        "x86_64" => Check::ok("platform", found),
        _ => Check::note(
            "platform",
            found,
            "softib's tests run on x86-64; run `make test` here before you rely on it",
        ),
    }
}

/// Hosts have addresses in 127/8 other than the usual one.
fn loopback() -> Check {
    let reaches = |address: SocketAddr| TcpStream::connect_timeout(&address, Duration::from_secs(2));
    let listener = TcpListener::bind((Ipv4Addr::new(127, 76, 0, 1), 0));
    match listener.and_then(|listener| reaches(listener.local_addr()?)) {
        Ok(_) => Check::ok("loopback", "hosts can reach each other by TCP"),
        Err(error) => Check::missing(
            "loopback",
            format!("TCP between hosts, by which programs meet, fails: {error}"),
            "run `ip link set lo up`, and let any firewall pass all of 127.0.0.0/8 on it",
        ),
    }
}

fn copies() -> Check {
    const SLOWER: &str = "so large messages take a second way, at about half the speed";
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match scope.trim() {
        _ if !softib_sys::probe::can_copy_by_pid() => Check::note(
            "copies",
            format!("process_vm_readv is refused, {SLOWER}"),
            "for full speed, allow it and process_vm_writev in the container's seccomp profile",
        ),
        scope @ ("1" | "2" | "3") if scope == "3" || !may_trace_any() => Check::note(
            "copies",
            format!("Yama's ptrace_scope is {scope}, {SLOWER}"),
            "nothing else changes; kernel.yama.ptrace_scope=0 gives full speed, and lets your processes debug each other",
        ),
        _ => Check::ok("copies", "processes can copy straight into each other"),
    }
}

/// Whether this process has CAP_SYS_PTRACE, which containers withhold even from root.
fn may_trace_any() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE))
}

fn descriptors() -> Check {
    let limit = getrlimit(Resource::Nofile).current;
    let found = format!(
        "a process may have {}, and a fabric's daemon enough for about {} open devices",
        limit.map_or("any number".to_owned(), |limit| limit.to_string()),
        room_for_devices()
    );
    match limit.is_some_and(|limit| limit < AMPLE_DESCRIPTORS) {
        true => Check::note(
            "descriptors",
            found,
            format!("it needs a few for each peer: ulimit -n {AMPLE_DESCRIPTORS}"),
        ),
        false => Check::ok("descriptors", found),
    }
}

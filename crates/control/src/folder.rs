//! What a fabric keeps in its folder, where the daemon and its clients meet.

use std::path::{Path, PathBuf};

pub const SOCKET: &str = "socket";
pub const LIBRARY: &str = "libsoftib.so";
/// Goes on a host's `PATH`, and holds only softib's own names, so that it hides no other program.
pub const PROGRAMS: &str = "bin";
/// What launchers run in place of ssh.
pub const REMOTE_SHELL: &str = "bin/softib-rsh";
/// Holds only a stand-in for `ssh`, and goes on a host's `PATH` if the user asks.
pub const SSH_FOLDER: &str = "ssh";
pub const SSH: &str = "ssh/ssh";
/// Where Open MPI makes its session folders.
pub const SESSIONS: &str = "sessions";
/// The hosts' names and addresses.
pub const PLAN: &str = "addresses";
/// A folder of notes on which sockets were bound to the wildcard address.
pub const SOCKET_NOTES: &str = "wildcards";
/// The folder of the SDP driver's socket, and of programs' SDP sockets.
pub const SDP: &str = "sdp";
/// A link to the folder of a recording, if one is being made.
pub const RECORDING: &str = "recording";
/// One JSON object a line.
pub const LOG: &str = "log";
/// The older half of the log.
pub const EARLIER_LOG: &str = "log.1";

/// What stands in for `/` in the paths that a host answers for itself.
pub fn host_root(fabric: &Path, host: &str) -> PathBuf {
    fabric.join("hosts").join(host)
}

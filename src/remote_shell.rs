//! `softib-rsh`: what launchers run in place of ssh, and the `ssh` that `--ssh` puts on `PATH`. It is this executable
//! under another name.
//!
//! It becomes a shell on a host of the caller's fabric, with the caller's environment and folder. It
//! opens no connection, so no name can lead it off the machine.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, getppid, kill_process};
use softib_control::folder;
use softib_hostnet::{Host, Lookup, hop_variables};

use crate::fabric::Running;
use crate::program::{PLAIN_SHELL, users_shell};
use crate::{environment, tell};

/// The exit status for our own failures. It is ssh's, so a launcher can tell them from the command's.
const FAILED: u8 = 255;
const USAGE: &str = "usage: softib-rsh [ssh options] [USER@]HOST [COMMAND...]";

/// ssh's and rsh's options that only concern the connection, of which there is none.
const IGNORED_FLAGS: &str = "1246AaCdgKkMqTtvXxYy";
const IGNORED_WITH_VALUE: &str = "BbcEeFIiJlmoPpS";

#[derive(Debug, Default, PartialEq)]
struct Request {
    host: String,
    /// The command for the shell. If it is empty, the shell is interactive.
    command: OsString,
    has_input: bool,
    /// `-f`: do not wait for the command.
    is_background: bool,
    /// `-V`, which needs no host.
    wants_version: bool,
}

/// Whether this executable was started as `softib-rsh` or `ssh`.
pub fn is_called() -> bool {
    is_called_as(folder::REMOTE_SHELL) || is_called_as(folder::SSH)
}

fn is_called_as(program: &str) -> bool {
    let name = env::args_os().next().unwrap_or_default();
    Path::new(&name).file_name() == Path::new(program).file_name()
}

pub fn run() -> ExitCode {
    let Err(error) = Request::parse(env::args_os().skip(1)).and_then(become_shell) else {
        return ExitCode::SUCCESS;
    };
    tell(format_args!("{error:#}"));
    end_waiting_hydra();
    ExitCode::from(FAILED)
}

/// MPICH 4.0's Hydra does not notice that a remote shell has failed, and would wait for ever.
fn end_waiting_hydra() {
    let is_hydra = |parent: &Pid| {
        fs::read_link(format!("/proc/{}/exe", parent.as_raw_nonzero()))
            .is_ok_and(|path| path.ends_with("mpiexec.hydra"))
    };
    if let Some(hydra) = getppid().filter(is_hydra) {
        // Once signalled, Hydra passes on nothing more, so it must first have read why we failed.
        let is_unread = || rustix::io::ioctl_fionread(io::stderr()).is_ok_and(|bytes| bytes != 0);
        (0..1000).take_while(|_| is_unread()).for_each(|_| thread::sleep(Duration::from_millis(5)));
        let _ = kill_process(hydra, Signal::TERM);
    }
}

/// It returns `Ok` only if there is no command to wait for.
fn become_shell(request: Request) -> Result<()> {
    if request.wants_version {
        tell(format_args!("a stand-in for ssh, version {}", env!("CARGO_PKG_VERSION")));
        return Ok(());
    }
    let here = Host::from_environment()
        .context("softib-rsh works only on a host; use `softib exec` to get on one")?;
    let fabric = Running::find(&here.directory.file_name().unwrap_or_default().to_string_lossy())?;
    let host =
        fabric.prepare_host(&host_meant(&request.host, &here)).context("cannot start a remote shell")?;

    // Scripts count on sshd using the user's shell. Open MPI does too, but only the C shells cannot read what it
    // writes for sh.
    let shell = Some(users_shell()).filter(|shell| {
        request.command.is_empty() || is_called_as(folder::SSH) || shell.as_bytes().ends_with(b"csh")
    });
    let mut shell = Command::new(shell.unwrap_or_else(|| PLAIN_SHELL.into()));
    if !request.command.is_empty() {
        shell.arg("-c").arg(&request.command);
    }
    if !request.has_input {
        shell.stdin(Stdio::null());
    }
    environment::apply(&mut shell, &fabric, &host, &[], false)?;
    let hops = hop_variables().take_while(|hop| env::var_os(hop).is_some()).count();
    shell.envs(hop_variables().take(hops + 1).map(|hop| (hop, &host.name)));
    let started = if request.is_background { shell.spawn().map(drop) } else { Err(shell.exec()) };
    started.with_context(|| format!("cannot run {}", shell.get_program().display()))
}

/// The host that a name or an address stands for. A name that means no host comes back as it is, for the daemon to
/// refuse.
fn host_meant(name: &str, here: &Host) -> String {
    let Some(network) = here.network() else { return name.to_owned() };
    match name.parse().map_or_else(|_| network.resolve(name), |address| network.owner_of(address)) {
        Lookup::Found(interface) => network.plan.host_name(interface.host).to_owned(),
        _ if ["localhost", "127.0.0.1", "::1"].contains(&name) => here.name.clone(),
        _ => name.to_owned(),
    }
}

impl Request {
    /// Options may stand on either side of the host, and the words after them are joined by spaces.
    fn parse(words: impl Iterator<Item = OsString>) -> Result<Self> {
        let mut words = words.peekable();
        let (mut host, mut has_input, mut is_background, mut options_ended) = (None, true, false, false);
        loop {
            let is_option = |word: &OsString| !options_ended && word.as_bytes().starts_with(b"-");
            match words.next_if(is_option).as_deref().map(|word| word.to_string_lossy()).as_deref() {
                Some("--") => options_ended = true,
                Some(option) => {
                    for (place, letter) in option.char_indices().skip(1) {
                        if IGNORED_WITH_VALUE.contains(letter) {
                            let has_value = place + 1 < option.len() || words.next().is_some();
                            ensure!(has_value, "-{letter} needs a value; {USAGE}");
                            break;
                        }
                        if letter == 'V' {
                            return Ok(Self { wants_version: true, ..Self::default() });
                        }
                        let is_known = "fn".contains(letter) || IGNORED_FLAGS.contains(letter);
                        ensure!(is_known, "softib-rsh only runs commands, and cannot do what {option} asks");
                        has_input &= !"fn".contains(letter);
                        is_background |= letter == 'f';
                    }
                }
                None if host.is_some() => break,
                None => match words.next() {
                    Some(word) => host = Some(word.to_string_lossy().into_owned()),
                    None => bail!("no host was named; {USAGE}"),
                },
            }
        }
        let (host, command) =
            (host_in(&host.unwrap_or_default()).to_owned(), Vec::from_iter(words).join(" ".as_ref()));
        ensure!(!(is_background && command.is_empty()), "-f needs a command");
        Ok(Self { host, command, has_input, is_background, wants_version: false })
    }
}

/// Takes `[USER@]HOST` or `ssh://[USER@]HOST[:PORT]`. Every host's programs run as the one user who owns the fabric.
fn host_in(destination: &str) -> &str {
    let uri = destination.strip_prefix("ssh://").map(|rest| rest.trim_end_matches('/'));
    let host = uri.unwrap_or(destination).rsplit('@').next().unwrap_or_default();
    let with_port = host.rsplit_once(':').filter(|(_, port)| uri.is_some() && port.parse::<u16>().is_ok());
    with_port.map_or(host, |(host, _)| host)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(line: &str) -> Result<Request> {
        Request::parse(line.split_whitespace().map(OsString::from))
    }

    #[test]
    fn the_lines_that_launchers_write_are_understood() {
        for (line, has_input) in [
            ("node2 ls -l", true),
            ("-x me@node2 ls -l", true),
            ("-xq -o BatchMode=yes -oPort=22 -p 22 -- node2 ls -l", true),
            ("node2 -n -l me ls -l", false),
            ("-P tag ssh://me@node2:22 ls -l", true),
            ("-nxlme node2 -- ls -l", false),
        ] {
            let expected =
                Request { host: "node2".into(), command: "ls -l".into(), has_input, ..Request::default() };
            assert_eq!(parse(line).unwrap(), expected, "{line}");
        }
    }

    #[test]
    fn what_needs_a_connection_is_refused() {
        for (line, why) in [
            ("-L 80:a:80 node2", "-L"),
            ("-xN node2", "-xN"),
            ("-f node2", "needs a command"),
            ("node2 -o", "value"),
            ("-x", "no host"),
        ] {
            assert!(parse(line).unwrap_err().to_string().contains(why), "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_command_is_the_end_of_the_line(words in prop::collection::vec("-{0,2}[nxolé@]{0,3}", 0..6)) {
            if let Ok(request) = Request::parse(words.iter().map(OsString::from)) {
                prop_assert!(words.join(" ").ends_with(request.command.to_str().unwrap()));
            }
        }
    }
}

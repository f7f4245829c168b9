//! The variables that put a process on a host.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use softib_compat::launchers::{self, Change, PRELOAD_VARIABLE, Variables};
use softib_control::command::PreparedHost;
use softib_control::folder;
use softib_daemon::installation;
use softib_daemon::processes::RUN_VARIABLE;
use softib_hostnet::{FABRIC_VARIABLE, HOST_VARIABLE, Host, RUNTIME_VARIABLE, hop_variables, namespaces};

use crate::fabric::Running;

/// Names a host's `/sys` for programs that bypass our library. Only `softib env` sets it.
pub const SYSFS_VARIABLE: &str = "SOFTIB_SYSFS";

/// What to change in `inherited`, which may be that of another host or fabric. `command` is what will
/// run, if that is known.
pub fn on_host(
    fabric: &Running,
    host: &PreparedHost,
    inherited: &Variables,
    command: &[OsString],
    wants_ssh: bool,
) -> Vec<Change> {
    let PreparedHost { name: host, has_namespaces } = host;
    let folder = installation::plain_path(&fabric.directory());
    let variable = |name| inherited.get(OsStr::new(name)).map(OsString::as_os_str);

    let (ours, users) = launchers::preloads(inherited);
    let earlier_folder = ours.first().and_then(|library| library.parent());
    // The user's own libraries stay first, as sanitizers require.
    let preloads = users.into_iter().map(Path::to_owned).chain([folder.join(folder::LIBRARY)]);

    let path = env::split_paths(variable("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()));
    let mut path = Vec::from_iter(path);
    let mut take_off_path = |name| {
        let (ours, count) = ([Some(&*folder), earlier_folder].map(|each| Some(each?.join(name))), path.len());
        path.retain(|other| !ours.iter().flatten().any(|ours| ours == other));
        path.len() != count
    };
    take_off_path(folder::PROGRAMS);
    // Once asked for, the stand-in follows a process to every host.
    let ssh = (take_off_path(folder::SSH_FOLDER) || wants_ssh).then_some(folder::SSH_FOLDER);
    let path = [folder::PROGRAMS].into_iter().chain(ssh).map(|name| folder.join(name)).chain(path);

    let placement = [
        (RUNTIME_VARIABLE, fabric.runtime.folder().into()),
        (FABRIC_VARIABLE, (&fabric.name).into()),
        (HOST_VARIABLE, host.into()),
        (PRELOAD_VARIABLE, join(preloads)),
        ("PATH", join(path)),
    ];
    let placement = placement.into_iter().map(|(name, value)| (name.to_owned(), Some(value)));
    let netns = (namespaces::VARIABLE.to_owned(), has_namespaces.then(|| namespaces::ENTER.into()));
    // The hop variables are set, not removed, since what `softib env` prints cannot remove a variable.
    let hops = hop_variables().take_while(|hop| inherited.contains_key(OsStr::new(hop)));
    let hops = hops.map(|hop| (hop, Some(host.into())));
    placement
        .chain([netns, (SYSFS_VARIABLE.to_owned(), None)])
        .chain(hops)
        .chain(launchers::changes(&folder, earlier_folder, inherited, command))
        .collect()
}

/// Puts a child of this process on a host. `words` are those of the user's command.
pub fn apply(
    command: &mut Command,
    fabric: &Running,
    host: &PreparedHost,
    words: &[OsString],
    wants_ssh: bool,
) -> Result<()> {
    for (name, value) in on_host(fabric, host, &env::vars_os().collect(), words, wants_ssh) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    if host.has_namespaces {
        let spaces = namespaces::of_host(&fabric.connection, &fabric.directory(), &host.name)?;
        spaces.into_iter().for_each(|spaces| spaces.enter_before(command));
        command.env(namespaces::VARIABLE, "1");
    }
    Ok(())
}

/// Fails unless this process is on a host of the named fabric. A command that uses whatever port it sees could
/// otherwise use a real one.
pub fn require_host_of(fabric: &str, command: &str) -> Result<()> {
    // Variables alone prove nothing: a script may have dropped the library, or the loader failed to find it.
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let is_there =
        Host::from_environment().filter(|host| host.directory.ends_with(fabric)).is_some_and(|host| {
            let devices = identity(Path::new("/dev/infiniband"));
            devices.is_some() && devices == identity(&host.root.join("dev/infiniband"))
        });
    ensure!(
        is_there,
        "--name or {FABRIC_VARIABLE} names the fabric '{fabric}', but this process is on none of its hosts, and would \
         use another subnet's port; run `softib exec --name {fabric} HOST -- softib {command} ...`"
    );
    Ok(())
}

/// Keeps a command off whatever host this process is on, and clear of the libraries meant for its programs.
pub fn take_off_host(command: &mut Command) {
    for variable in [PRELOAD_VARIABLE, FABRIC_VARIABLE, HOST_VARIABLE, RUN_VARIABLE, namespaces::VARIABLE] {
        command.env_remove(variable);
    }
}

fn join(paths: impl Iterator<Item = PathBuf>) -> OsString {
    paths.map(PathBuf::into_os_string).collect::<Vec<_>>().join(":".as_ref())
}

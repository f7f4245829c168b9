//! What a guest takes from its host, and from whoever starts it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use softib_compat::launchers::{self, PRELOAD_VARIABLE, Variables};
use softib_control::command::{DescribeSubnet, SubnetForGuest};
use softib_control::folder;
use softib_hostnet::Plan;
use softib_vm::{Host, Interface, Job};

use crate::fabric::Running;
use crate::program::users_shell;

/// Long enough for a manager that notices the port only at its next sweep.
const CARRIER_WAIT: Duration = Duration::from_secs(30);

/// The host's name and addresses. They are those of `--netns` even without it, since 127/8 cannot leave a guest.
pub fn describe(fabric: &Running, name: &str) -> Result<Host> {
    let SubnetForGuest { has_manager, is_connected } = fabric.connection.call(DescribeSubnet)?;
    let plan =
        Plan::read(&fabric.directory()).context("cannot read the fabric's addresses")?.place_in_namespaces();
    let position = plan.host_named(name).with_context(|| format!("{name} has no addresses"))?;
    let interfaces = plan.interfaces(position).map(|interface| Interface {
        port_guid: interface.guid.0,
        address: interface.ipv4,
        netmask: interface.netmask(),
        is_connected,
        wait: if has_manager && interface.has_cable { CARRIER_WAIT } else { Duration::ZERO },
    });
    let names = plan.all_interfaces().map(|interface| {
        let (name, alias) = plan.names_of(interface);
        format!("{} {name} {}\n", interface.ipv4, alias.unwrap_or_default())
    });
    Ok(Host { name: name.to_owned(), interfaces: interfaces.collect(), names: names.collect() })
}

/// No words mean a shell.
pub fn job(mut words: Vec<OsString>) -> Result<Job> {
    let is_interactive = words.is_empty();
    words.extend(is_interactive.then(users_shell));
    let directory = env::current_dir().context("cannot find the working directory")?.into();
    Ok(Job {
        words,
        variables: variables(env::vars_os().collect()).into_iter().collect(),
        directory,
        is_interactive,
    })
}

/// The caller's variables, without those that put it on a host or that name its login session.
fn variables(mut all: Variables) -> Variables {
    let (ours, users) = launchers::preloads(&all);
    let fabric = ours.first().and_then(|library| library.parent()).map(Path::to_owned);
    let preloads = env::join_paths(users).unwrap_or_default();
    let is_fabrics = |path: &PathBuf| {
        let mut folders =
            fabric.iter().flat_map(|fabric| [folder::PROGRAMS, folder::SSH_FOLDER].map(|f| fabric.join(f)));
        folders.any(|folder| folder == *path)
    };
    let inherited =
        all.get(OsStr::new("PATH")).map_or("/usr/local/bin:/usr/bin:/bin".as_ref(), OsString::as_os_str);
    let mut path = Vec::from_iter(env::split_paths(inherited).filter(|path| !is_fabrics(path)));
    for folder in ["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from) {
        if !path.contains(&folder) {
            path.push(folder);
        }
    }

    let defaults = fabric.map(|fabric| launchers::set_by_softib(&fabric, &all)).unwrap_or_default();
    let of_session =
        [PRELOAD_VARIABLE, "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS", "SSH_AUTH_SOCK", "DISPLAY"];
    all.retain(|name, _| {
        !name.as_bytes().starts_with(b"SOFTIB_")
            && !of_session.iter().chain(&defaults).any(|other| name == other)
    });
    all.extend((!preloads.is_empty()).then(|| (PRELOAD_VARIABLE.into(), preloads)));
    all.insert("PATH".into(), env::join_paths(path).unwrap_or_default());
    all.extend(["USER", "LOGNAME"].map(|name| (name.into(), "root".into())));
    all
}

//! The guest's name, its IPoIB interfaces, and the names of the fabric's hosts.

use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use softib_sys::tap::{bring_up, set_ipv4};

use super::wait_until;
use crate::setup::Host;

const INTERFACES: &str = "/sys/class/net";
const LONGEST_HOST_NAME: usize = 64;

/// Returns once the interfaces that can come up have done so.
pub fn configure(host: &Host, warn: impl Fn(String)) -> Result<()> {
    rustix::system::sethostname(&host.name.as_bytes()[..host.name.len().min(LONGEST_HOST_NAME)])?;
    let machines = fs::read("/etc/hosts").unwrap_or_else(|_| b"127.0.0.1 localhost\n".into());
    // On a host with a namespace of its own, the machine's file starts with these names already.
    let others = machines.strip_prefix(host.names.as_bytes()).unwrap_or(&machines);
    replace("/etc/hosts", &[host.names.as_bytes(), others].concat())?;
    replace("/etc/hostname", format!("{}\n", host.name).as_bytes())?;
    // No name server can be reached.
    replace("/etc/resolv.conf", b"")?;
    bring_up("lo").context("cannot bring up lo")?;

    let started = Instant::now();
    let mut awaited = Vec::new();
    for interface in &host.interfaces {
        let Some(name) = name_of(interface.port_guid) else {
            warn(format!(
                "the guest's driver did not take the port {:#018x}; `dmesg` in the guest says why",
                interface.port_guid
            ));
            continue;
        };
        let mode = if interface.is_connected { "connected\n" } else { "datagram\n" };
        fs::write(Path::new(INTERFACES).join(&name).join("mode"), mode)
            .and_then(|()| set_ipv4(&name, interface.address, interface.netmask))
            .and_then(|()| bring_up(&name))
            .with_context(|| format!("cannot bring up {name}"))?;
        awaited.extend((!interface.wait.is_zero()).then_some((name, interface.wait)));
    }
    for (name, wait) in awaited {
        // IPoIB has a carrier once its port is Active and it has joined the broadcast group.
        if wait_until(started + wait, || (attribute(&name, "carrier")? == "1").then_some(())).is_none() {
            warn(format!("the guest's {name} has no carrier after {} s", wait.as_secs()));
        }
    }
    Ok(())
}

pub fn has_every_interface(host: &Host) -> bool {
    host.interfaces.iter().all(|interface| name_of(interface.port_guid).is_some())
}

/// The file may be a link to one that the guest lacks.
fn replace(path: &str, bytes: &[u8]) -> Result<()> {
    let _ = fs::remove_file(path);
    fs::write(path, bytes).with_context(|| format!("cannot write {path}"))
}

/// An IPoIB interface's hardware address ends with its port's GUID.
fn name_of(port_guid: u64) -> Option<String> {
    let guid = format!("{port_guid:016x}");
    let mut names =
        fs::read_dir(INTERFACES).ok()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    names.find(|name| {
        attribute(name, "address").is_some_and(|address| address.replace(':', "").ends_with(&guid))
    })
}

fn attribute(interface: &str, name: &str) -> Option<String> {
    Some(fs::read_to_string(Path::new(INTERFACES).join(interface).join(name)).ok()?.trim_end().to_owned())
}

//! A port that libibumad finds: choosing it, claiming it, and messages through it.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use softib_sm::Interest;
use softib_sys::umad::{Address, Agent, Device, IsSm, Library, LocalPort};
use softib_wire::mad::Method;
use softib_wire::message::{Message, Peer};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid};

/// How often the kernel sends an unacknowledged segment of a long reply again.
const SEGMENT_RETRIES: u8 = 3;
/// The administrator sends a Report again after a second.
const MAX_REPORT_TIMEOUT: Duration = Duration::from_millis(750);

#[derive(Args, Clone)]
pub struct PortChoice {
    /// The adapter to run on [default: the first with a link]
    #[arg(long, short = 'C', value_name = "NAME")]
    pub ca: Option<String>,
    /// The number of the port to run on [default: the first with a link]
    #[arg(long, short = 'P', value_name = "N")]
    pub port: Option<u8>,
    /// The GUID of the port to run on
    #[arg(long, short, value_parser = guid, conflicts_with_all = ["ca", "port"])]
    pub guid: Option<Guid>,
}

impl PortChoice {
    pub fn is_made(&self) -> bool {
        self.ca.is_some() || self.port.is_some() || self.guid.is_some()
    }
}

pub fn hexadecimal(text: &str) -> Result<u64, &'static str> {
    let digits = text.strip_prefix("0x").unwrap_or(text).replace(':', "");
    u64::from_str_radix(&digits, 16).map_err(|_| "give up to 16 hexadecimal digits")
}

fn guid(text: &str) -> Result<Guid, &'static str> {
    hexadecimal(text).map(Guid).map_err(|_| "a GUID is up to 16 hexadecimal digits, as ibstat prints it")
}

pub struct Port {
    pub name: String,
    device: Device,
    /// With their classes.
    agents: Vec<(u8, Agent)>,
    response_timeout: Duration,
    _is_sm: Option<IsSm>,
}

impl Port {
    /// Unless it `is_manager`, it claims nothing, and so can share a port with one. `timeout` is a request's.
    pub fn open(
        choice: &PortChoice,
        interests: &[Interest],
        is_manager: bool,
        timeout: Duration,
    ) -> Result<Self> {
        let library = Library::load().context(
            "a port is reached through libibumad; install the package libibumad3 (Debian, Ubuntu) or libibumad (Fedora, RHEL)",
        )?;
        let port = choose(&library.ports(), choice)?.clone();
        let name = describe(&port);
        let mut device = library.open(&port).map_err(|error| cannot_open("umad", &name, error))?;
        let taken = || {
            anyhow!(
                "another subnet manager is running on {name}; stop it, or choose another port with --ca and --port"
            )
        };

        let mut agents = Vec::new();
        for interest in interests {
            let methods = if is_manager { interest.methods } else { &[] };
            match device.register(interest.class, interest.class_version, methods, interest.rmpp) {
                Ok(agent) => agents.push((interest.class, agent)),
                // The kernel's answer when the methods are another agent's.
                Err(error) if error.kind() == ErrorKind::InvalidInput && is_manager => {
                    return Err(taken());
                }
                Err(error) => bail!(
                    "cannot register for management class {:#04x} on {name}: {error}; a virtual function \
                     cannot manage a subnet, so use a physical port",
                    interest.class
                ),
            }
        }
        let is_sm = match is_manager.then(|| library.claim_is_sm(&port)).transpose() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(taken()),
            claimed => claimed.map_err(|error| cannot_open("issm", &name, error))?,
        };
        // A retry has its request's transaction id, which the kernel refuses while that one is open.
        let response_timeout = timeout * 7 / 8;
        Ok(Self { name, device, agents, response_timeout, _is_sm: is_sm })
    }

    pub fn send(&mut self, message @ Message { peer, bytes }: &Message) -> io::Result<()> {
        let (class, method) = message.class_and_method().ok_or(ErrorKind::InvalidInput)?;
        let &(_, agent) =
            self.agents.iter().find(|(own, _)| *own == class.0).ok_or(ErrorKind::InvalidInput)?;
        let (timeout, retries) = match method {
            Method::GET | Method::SET => (self.response_timeout, 0),
            Method::REPORT => (MAX_REPORT_TIMEOUT, 0),
            _ => (Duration::ZERO, SEGMENT_RETRIES),
        };
        let &Peer { lid, qpn, sl, pkey_index, path_bits, gid } = peer;
        let to =
            Address { lid: lid.0, qpn: qpn.get(), sl, pkey_index, path_bits, gid: gid.map(Gid::to_bytes) };
        self.device.send(agent, &to, bytes, timeout, retries)
    }

    /// May give `None` before the time is up.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Message>> {
        let received = self.device.receive(timeout).with_context(|| format!("{} has gone", self.name))?;
        Ok(received.map(|(Address { lid, qpn, sl, pkey_index, path_bits, gid }, bytes)| {
            let (lid, qpn, gid) = (Lid(lid), Qpn::new(qpn), gid.map(Gid::from_bytes));
            Message { peer: Peer { lid, qpn, sl, pkey_index, path_bits, gid }, bytes }
        }))
    }
}

fn choose<'a>(ports: &'a [LocalPort], choice: &PortChoice) -> Result<&'a LocalPort> {
    if ports.is_empty() {
        bail!(
            "this host has no InfiniBand port; run on a host of a fabric (`softib exec HOST -- softib ...`), \
             on ibsim (`ibsim-run softib ...`), or load the adapter's driver"
        );
    }
    let chosen = ports.iter().filter(|port| {
        choice.ca.as_ref().is_none_or(|name| name.as_bytes() == port.adapter.as_bytes())
            && choice.port.is_none_or(|number| number == port.number)
            && choice.guid.is_none_or(|guid| guid.0 == port.guid)
    });
    match chosen.min_by_key(|port| (port.is_ethernet, !port.has_link)) {
        Some(port) if port.is_ethernet => {
            bail!(
                "{} is an Ethernet port, which has no subnet to manage; choose an InfiniBand one",
                describe(port)
            )
        }
        Some(port) => Ok(port),
        None => {
            let ports: Vec<_> = ports.iter().map(describe).collect();
            bail!(
                "this host has no such port; choose with --ca and --port, or --guid, from {}",
                ports.join(", ")
            )
        }
    }
}

fn describe(port: &LocalPort) -> String {
    format!("{} port {} ({})", port.adapter.to_string_lossy(), port.number, Guid(port.guid))
}

fn cannot_open(device: &str, port: &str, error: io::Error) -> anyhow::Error {
    let cure = match error.kind() {
        ErrorKind::PermissionDenied => format!("run as root, or get access to /dev/infiniband/{device}*"),
        _ => "load the module ib_umad, and in a container pass /dev/infiniband through".to_owned(),
    };
    anyhow!("cannot open the {device} device of {port}: {error}; {cure}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_chosen_infiniband_port_with_a_link_is_taken() {
        let port = |adapter: &std::ffi::CStr, number, guid, has_link, is_ethernet| LocalPort {
            adapter: adapter.to_owned(),
            number,
            guid,
            has_link,
            is_ethernet,
        };
        let ports =
            [port(c"a", 1, 10, true, true), port(c"b", 1, 11, false, false), port(c"b", 2, 12, true, false)];
        let chosen = |ca: Option<&str>, port, guid| {
            let choice = PortChoice { ca: ca.map(str::to_owned), port, guid };
            choose(&ports, &choice).map(|port| port.guid).map_err(|error| error.to_string())
        };
        assert_eq!(chosen(None, None, None), Ok(12));
        assert_eq!(chosen(None, Some(1), None), Ok(11));
        assert_eq!(chosen(None, None, Some(Guid(11))), Ok(11));
        assert!(chosen(Some("a"), None, None).unwrap_err().contains("Ethernet"));
        assert!(chosen(Some("c"), None, None).unwrap_err().contains("b port 2 (0x000000000000000c)"));
    }

    #[test]
    fn a_refused_device_names_the_cure() {
        let error = cannot_open("issm", "hca0 port 1", io::Error::from_raw_os_error(libc::EACCES));
        assert!(error.to_string().ends_with("run as root, or get access to /dev/infiniband/issm*"));
    }
}

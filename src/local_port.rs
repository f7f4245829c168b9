//! A port that libibumad finds: choosing it, claiming it, and messages through it.

use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use softib_sm::Interest;
use softib_sys::umad::{Address, Agent, Device, IsSm, Library, LocalPort, wait_for_any};
use softib_wire::mad::{Class, Method};
use softib_wire::message::{Message, Peer};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid, Sl};

/// How often the kernel sends an unacknowledged segment of a long reply again.
const SEGMENT_RETRIES: u8 = 3;
/// The longest wait for a Report's response. It must be shorter than the second after which the administrator retries.
const MAX_REPORT_TIMEOUT: Duration = Duration::from_millis(750);
/// How long to wait for a table from another manager's administrator.
const TABLE_TIMEOUT: Duration = Duration::from_secs(5);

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

/// An open port, with its registered agents.
pub struct Port {
    pub name: String,
    /// The umad device for SMPs, and then the one for GMPs if that is another.
    devices: Vec<Device>,
    /// The index of the device that was read last.
    turn: usize,
    /// Each agent, with its class and the index of its device.
    agents: Vec<(u8, usize, Agent)>,
    response_timeout: Duration,
    _is_sm: Option<IsSm>,
}

impl Port {
    /// Opens a port. Unless `is_manager` is set, this claims nothing, and so can share the port with a manager.
    /// `timeout` is how long a request waits.
    pub fn open(
        choice: &PortChoice,
        interests: &[Interest],
        is_manager: bool,
        timeout: Duration,
    ) -> Result<Self> {
        let library = Library::load().context(
            "a port is reached through libibumad; install the package libibumad3 (Debian, Ubuntu) or libibumad (Fedora, RHEL)",
        )?;
        let ports = library.ports();
        let (port, general) = interfaces(&ports, choose(&ports, choice)?);
        let name = describe(port);
        let open = |port| library.open(port).map_err(|error| cannot_open("umad", &describe(port), error));
        let mut devices = [port].into_iter().chain(general).map(open).collect::<Result<Vec<_>>>()?;
        let taken = || {
            anyhow!(
                "another subnet manager is running on {name}; stop it, or choose another port with --ca and --port"
            )
        };

        let mut agents = Vec::new();
        for interest in interests {
            let methods = if is_manager { interest.methods } else { &[] };
            let index = if Class(interest.class).is_subnet_management() { 0 } else { devices.len() - 1 };
            match devices[index].register(interest.class, interest.class_version, methods, interest.rmpp) {
                Ok(agent) => agents.push((interest.class, index, agent)),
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
        let is_sm = match is_manager.then(|| library.claim_is_sm(port)).transpose() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(taken()),
            claimed => claimed.map_err(|error| cannot_open("issm", &name, error))?,
        };
        // A retry has its request's transaction id, which the kernel refuses while that one is open.
        let response_timeout = timeout * 7 / 8;
        Ok(Self { name, devices, turn: 0, agents, response_timeout, _is_sm: is_sm })
    }

    pub fn send(&mut self, message @ Message { peer, bytes }: &Message) -> io::Result<()> {
        let (class, method) = message.class_and_method().ok_or(ErrorKind::InvalidInput)?;
        let &(_, device, agent) =
            self.agents.iter().find(|(own, ..)| *own == class.0).ok_or(ErrorKind::InvalidInput)?;
        let (timeout, retries) = match method {
            Method::GET | Method::SET => (self.response_timeout, 0),
            Method::GET_TABLE => (TABLE_TIMEOUT, 0),
            Method::REPORT => (MAX_REPORT_TIMEOUT, 0),
            _ => (Duration::ZERO, SEGMENT_RETRIES),
        };
        let &Peer { lid, qpn, sl, pkey_index, path_bits, gid } = peer;
        let to = Address {
            lid: lid.0,
            qpn: qpn.get(),
            sl: sl.get(),
            pkey_index,
            path_bits,
            gid: gid.map(Gid::to_bytes),
        };
        self.devices[device].send(agent, &to, bytes, timeout, retries)
    }

    /// Waits for a message. This may give `None` before the time is up.
    pub fn receive(&mut self, timeout: Duration) -> Result<Option<Message>> {
        let received = self.receive_from_any(timeout).with_context(|| format!("{} has gone", self.name))?;
        Ok(received.map(|(Address { lid, qpn, sl, pkey_index, path_bits, gid }, bytes)| {
            let (lid, qpn, gid) = (Lid(lid), Qpn::new(qpn), gid.map(Gid::from_bytes));
            Message { peer: Peer { lid, qpn, sl: Sl::new(sl), pkey_index, path_bits, gid }, bytes }
        }))
    }

    /// The devices take turns, so that queries cannot keep the responses of a sweep waiting.
    fn receive_from_any(&mut self, timeout: Duration) -> io::Result<Option<(Address, Vec<u8>)>> {
        if let [device] = &mut self.devices[..] {
            return device.receive(timeout);
        }
        wait_for_any(&self.devices, timeout);
        for _ in 0..self.devices.len() {
            self.turn = (self.turn + 1) % self.devices.len();
            if let Some(received) = self.devices[self.turn].receive(Duration::ZERO)? {
                return Ok(Some(received));
            }
        }
        Ok(None)
    }
}

/// The port for SMPs, and the one for GMPs if that is another. An adapter with planes shows a port twice under
/// one GUID: on a device that takes no SMPs, and on one that takes nothing else. libibumad pairs them by the same
/// rule in `umad_get_smi_gsi_pairs`, which its older versions lack.
fn interfaces<'a>(ports: &'a [LocalPort], chosen: &'a LocalPort) -> (&'a LocalPort, Option<&'a LocalPort>) {
    let is_partner = |port: &&LocalPort| {
        port.guid == chosen.guid
            && port.guid != 0
            && port.takes_smps != chosen.takes_smps
            && !port.is_ethernet
    };
    match ports.iter().filter(is_partner).min_by_key(|port| !port.has_link) {
        Some(partner) if partner.takes_smps => (partner, Some(chosen)),
        partner => (chosen, partner),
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
    match chosen.min_by_key(|port| (port.is_ethernet, !interfaces(ports, port).0.takes_smps, !port.has_link))
    {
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
            takes_smps: true,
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
    fn the_two_devices_of_an_adapter_with_planes_are_paired_by_guid() {
        let port = |adapter: &std::ffi::CStr, number, guid, has_link, takes_smps| LocalPort {
            adapter: adapter.to_owned(),
            number,
            guid,
            has_link,
            is_ethernet: false,
            takes_smps,
        };
        let ports @ [virtual_function, general, first_plane, second_plane, plain] = &[
            port(c"mlx5_0", 1, 9, true, false),
            port(c"mlx5_1", 1, 10, true, false),
            port(c"smi0", 1, 10, false, true),
            port(c"smi0", 2, 10, true, true),
            port(c"x", 1, 11, true, true),
        ];
        assert_eq!(interfaces(ports, general), (second_plane, Some(general)));
        assert_eq!(interfaces(ports, first_plane), (first_plane, Some(general)));
        assert_eq!(interfaces(ports, plain), (plain, None));
        assert_eq!(interfaces(ports, virtual_function), (virtual_function, None));
        assert_eq!(choose(ports, &PortChoice { ca: None, port: None, guid: None }).unwrap(), general);
    }

    #[test]
    fn a_refused_device_names_the_cure() {
        let error = cannot_open("issm", "hca0 port 1", io::Error::from_raw_os_error(libc::EACCES));
        assert!(error.to_string().ends_with("run as root, or get access to /dev/infiniband/issm*"));
    }
}

//! Answers to RDMA netlink's questions about devices and ports, which `rdma` and libibverbs ask.
//!
//! The program's socket is really an rtnetlink one, and its requests travel as [rtnetlink's](super) do.
//! So it needs no RDMA in the kernel, and cannot reach the machine's adapters. The answers come from the host's sysfs.

use std::fs;
use std::path::PathBuf;

use rustix::io::Errno;
use softib_fabric::TransportCounter;
use softib_wire::roce::LinkLayer;
use zerocopy::{FromBytes, IntoBytes};

use crate::netlink::{self, Answer, DUMP, Header, REQUEST, attribute, find_attribute, text};
use crate::{Host, Network, program_name};

/// A message's kind is its client's number above ten bits of command. No rtnetlink message has such a kind.
const NLDEV: u16 = 5 << 10;
const GET: u16 = NLDEV | 1;
const NEW_LINK: u16 = NLDEV | 3;
const PORT_GET: u16 = NLDEV | 5;
const SYS_GET: u16 = NLDEV | 6;
const GET_CHARDEV: u16 = NLDEV | 15;
const STAT_GET: u16 = NLDEV | 17;

const DEV_INDEX: u16 = 1;
const DEV_NAME: u16 = 2;
const PORT_INDEX: u16 = 3;
const CAP_FLAGS: u16 = 4;
const FW_VERSION: u16 = 5;
const NODE_GUID: u16 = 6;
const SYS_IMAGE_GUID: u16 = 7;
const SUBNET_PREFIX: u16 = 8;
const LID: u16 = 9;
const SM_LID: u16 = 10;
const LMC: u16 = 11;
const PORT_STATE: u16 = 12;
const PORT_PHYS_STATE: u16 = 13;
const DEV_NODE_TYPE: u16 = 14;
const NDEV_INDEX: u16 = 50;
const NDEV_NAME: u16 = 51;
const NETNS_MODE: u16 = 66;
const DEV_PROTOCOL: u16 = 67;
/// Asks for the counters of a kind of object, and not for the port's.
const STAT_RES: u16 = 75;
const HW_COUNTERS: u16 = 80;
const HW_COUNTER: u16 = 81;
const HW_COUNTER_NAME: u16 = 82;
const HW_COUNTER_VALUE: u16 = 83;
const COPY_ON_FORK: u16 = 93;

pub(super) fn is_request(header: Header) -> bool {
    header.kind & !0x3ff == NLDEV && header.flags & REQUEST != 0
}

/// Logs the requests in a datagram that softib does not carry out.
pub fn explain_refusals(host: &Host, datagram: &[u8]) {
    let requests = netlink::messages(datagram).filter(|(header, _)| is_request(*header));
    let reasons = requests.filter_map(|(header, body)| match header.kind {
        STAT_GET if find_attribute(body, STAT_RES).is_none() => None,
        // The libraries look in sysfs for the device files instead.
        GET | PORT_GET | SYS_GET | GET_CHARDEV => None,
        NEW_LINK => Some(
            "cannot add an RDMA link: the host has its devices already. To give one the name that a suite expects, \
             start the fabric with --device-name"
                .to_owned(),
        ),
        kind => Some(format!(
            "sent RDMA netlink command {}, which softib lacks: it only shows devices, links, ports' counters and system settings",
            kind - NLDEV
        )),
    });
    reasons.for_each(|why| host.explain(&format!("{} {why}", program_name())));
}

/// A folder of sysfs.
struct Folder(PathBuf);

impl Folder {
    fn text(&self, file: &str) -> Option<String> {
        Some(fs::read_to_string(self.0.join(file)).ok()?.trim_end().to_owned())
    }

    /// Reads `3`, `0x1f` and `4: ACTIVE`.
    fn number(&self, file: &str) -> Option<u32> {
        let text = self.text(file)?;
        let digits = text.split(':').next()?;
        digits.strip_prefix("0x").map_or_else(|| digits.parse(), |hex| u32::from_str_radix(hex, 16)).ok()
    }

    /// Reads a GUID, or a GID's prefix.
    fn guid(&self, file: &str) -> Option<u64> {
        u64::from_str_radix(self.text(file)?.replace(':', "").get(..16)?, 16).ok()
    }
}

struct Device {
    /// The device's index, which is also the N of its `uverbsN`.
    index: u32,
    name: String,
    folder: Folder,
    ports: u32,
}

impl Device {
    fn handle(&self) -> Vec<u8> {
        [attribute(DEV_INDEX, self.index.as_bytes()), text(DEV_NAME, &self.name)].concat()
    }
}

impl Network {
    pub(super) fn answer_nldev(&self, header: Header, body: &[u8]) -> Answer {
        let number = |kind| u32::read_from_bytes(find_attribute(body, kind)?).ok();
        let asked = || self.device(number(DEV_INDEX)?);
        let (one, many) = (|body| Answer::One(header.kind, body), |bodies| Answer::Many(header.kind, bodies));
        let answer = match (header.kind, header.flags & DUMP != 0) {
            (GET, true) => {
                self.devices().map(|device| self.describe_device(&device)).collect::<Option<_>>().map(many)
            }
            (GET, false) => asked().and_then(|device| self.describe_device(&device)).map(one),
            (PORT_GET, true) => asked()
                .and_then(|device| (1..=device.ports).map(|port| self.describe_port(&device, port)).collect())
                .map(many),
            (PORT_GET, false) => {
                asked().and_then(|device| self.describe_port(&device, number(PORT_INDEX)?)).map(one)
            }
            (STAT_GET, false) if number(STAT_RES).is_none() => {
                asked().and_then(|device| describe_counters(&device, number(PORT_INDEX)?)).map(one)
            }
            // Devices are shared between namespaces, and a fork does not disturb a registration.
            (SYS_GET, _) => Some(one([attribute(NETNS_MODE, &[1]), attribute(COPY_ON_FORK, &[1])].concat())),
            _ => Some(Answer::Refused(Errno::OPNOTSUPP)),
        };
        answer.unwrap_or(Answer::Refused(Errno::INVAL))
    }

    fn class_member(&self, class: &str, name: &str) -> Folder {
        Folder(self.root.join("sys/class").join(class).join(name))
    }

    fn device(&self, index: u32) -> Option<Device> {
        let name = self.class_member("infiniband_verbs", &format!("uverbs{index}")).text("ibdev")?;
        let folder = self.class_member("infiniband", &name);
        let ports = (1..).take_while(|port| folder.0.join(format!("ports/{port}")).exists()).count() as u32;
        Some(Device { index, name, folder, ports })
    }

    fn devices(&self) -> impl Iterator<Item = Device> {
        (0..).map_while(|index| self.device(index))
    }

    fn describe_device(&self, device: &Device) -> Option<Vec<u8>> {
        let files = &device.folder;
        let protocol = if self.plan.link_layer() == LinkLayer::Ethernet { "roce" } else { "ib" };
        let attributes = [
            device.handle(),
            attribute(PORT_INDEX, device.ports.as_bytes()),
            text(FW_VERSION, &files.text("fw_ver")?),
            attribute(NODE_GUID, files.guid("node_guid")?.as_bytes()),
            attribute(SYS_IMAGE_GUID, files.guid("sys_image_guid")?.as_bytes()),
            attribute(DEV_NODE_TYPE, &[files.number("node_type")? as u8]),
            text(DEV_PROTOCOL, protocol),
        ];
        Some(attributes.concat())
    }

    fn describe_port(&self, device: &Device, port: u32) -> Option<Vec<u8>> {
        let files = Folder(device.folder.0.join(format!("ports/{port}")));
        let byte = |kind, file| Some(attribute(kind, &[files.number(file)? as u8]));
        let mut attributes = vec![
            device.handle(),
            attribute(PORT_INDEX, port.as_bytes()),
            byte(PORT_STATE, "state")?,
            byte(PORT_PHYS_STATE, "phys_state")?,
        ];
        // As in Linux 6.1, only a RoCE port names its interface.
        if self.plan.link_layer() == LinkLayer::Ethernet {
            let interface = self.interface_named(files.text("gid_attrs/ndevs/0")?.as_bytes())?;
            attributes.extend([
                attribute(NDEV_INDEX, interface.ifindex.as_bytes()),
                text(NDEV_NAME, &interface.name()),
            ]);
        } else {
            attributes.extend([
                attribute(CAP_FLAGS, u64::from(files.number("cap_mask")?).as_bytes()),
                attribute(SUBNET_PREFIX, files.guid("gids/0")?.as_bytes()),
                attribute(LID, files.number("lid")?.as_bytes()),
                attribute(SM_LID, files.number("sm_lid")?.as_bytes()),
                byte(LMC, "lid_mask_count")?,
            ]);
        }
        Some(attributes.concat())
    }
}

/// The preload library has each file written afresh as it is opened here.
fn describe_counters(device: &Device, port: u32) -> Option<Vec<u8>> {
    let files = Folder(device.folder.0.join(format!("ports/{port}/hw_counters")));
    let counter = |(_, name)| {
        let value = u64::from(files.number(name)?);
        Some(attribute(
            HW_COUNTER,
            &[text(HW_COUNTER_NAME, name), attribute(HW_COUNTER_VALUE, value.as_bytes())].concat(),
        ))
    };
    let counters = TransportCounter::ALL.into_iter().map(counter).collect::<Option<Vec<_>>>()?;
    Some(
        [device.handle(), attribute(PORT_INDEX, port.as_bytes()), attribute(HW_COUNTERS, &counters.concat())]
            .concat(),
    )
}

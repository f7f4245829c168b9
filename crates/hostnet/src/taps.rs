//! Shows the TAP interfaces in a host's namespace as the IPoIB interfaces that they stand for.
//!
//! The kernel answers for everything but an interface's kind and hardware addresses, which are in the host's tree.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use softib_wire::Pkey;
use zerocopy::{FromBytes, IntoBytes};

use super::links::{ARPHRD_INFINIBAND, address_text, read_address};
use super::rtnetlink::{IFLA_ADDRESS, IFLA_BROADCAST, IFLA_IFNAME, LinkHeader, NEW_LINK};
use super::{Network, is_infiniband_name, netlink};

/// A folder in a host's tree. It holds each interface's `mode` file, so that one watch sees writes to all.
pub const MODES: &str = "modes";

/// The sysfs attributes that are links to the kernel's own files for the TAP.
const LIVE: [&str; 14] = [
    "carrier",
    "dev_id",
    "dev_port",
    "dormant",
    "duplex",
    "flags",
    "ifalias",
    "ifindex",
    "iflink",
    "mtu",
    "operstate",
    "statistics",
    "tx_queue_len",
    "uevent",
];

/// What IPoIB has in place of a TAP's own settings.
pub struct Disguise {
    pub address: [u8; 20],
    pub broadcast: [u8; 20],
    pub pkey: Pkey,
}

/// One interface's folder in its host's tree, which stands for the interface's folder in `/sys/class/net`.
pub struct Folder {
    path: PathBuf,
    mode: PathBuf,
    is_child: bool,
}

impl Folder {
    /// A port's own interface has its folder already, and a `parent`'s child gets one.
    pub fn create(root: &Path, name: &str, parent: Option<&str>) -> io::Result<Self> {
        let path = root.join("sys/class/net").join(name);
        let folder = Self { path, mode: root.join(MODES).join(name), is_child: parent.is_some() };
        if let Some(parent) = parent {
            fs::create_dir_all(&folder.path)?;
            folder.write("parent", parent)?;
            let of_parent = root.join("sys/class/net").join(parent);
            ["device", "speed"].iter().try_for_each(|file| folder.link(file, &of_parent.join(file)))?;
        }
        let live = Path::new("/sys/devices/virtual/net").join(name);
        let plain = ["address", "addr_len", "broadcast", "type"];
        LIVE.iter().chain(&plain).try_for_each(|file| folder.link(file, &live.join(file)))?;
        Ok(folder)
    }

    pub fn disguise(&self, disguise: &Disguise) -> io::Result<()> {
        self.write("type", &ARPHRD_INFINIBAND.to_string())?;
        self.write("addr_len", &disguise.address.len().to_string())?;
        self.write("address", &address_text(&disguise.address))?;
        self.write("broadcast", &address_text(&disguise.broadcast))?;
        self.write("pkey", &disguise.pkey.to_string())
    }

    /// What was last written to the `mode` file, by anyone.
    pub fn mode(&self) -> String {
        fs::read_to_string(&self.mode).unwrap_or_default().trim().to_owned()
    }

    pub fn set_mode(&self, mode: &str) -> io::Result<()> {
        fs::write(&self.mode, format!("{mode}\n"))?;
        self.link("mode", &self.mode)
    }

    fn write(&self, file: &str, text: &str) -> io::Result<()> {
        self.replace(file, |draft| fs::write(draft, format!("{text}\n")))
    }

    fn link(&self, file: &str, target: &Path) -> io::Result<()> {
        self.replace(file, |draft| symlink(target, draft))
    }

    /// Replaces a file atomically, so that a reader finds the old file or the new one.
    fn replace(&self, file: &str, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let draft = self.path.join(".draft");
        make(&draft)?;
        fs::rename(draft, self.path.join(file))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.is_child {
            let _ = (fs::remove_dir_all(&self.path), fs::remove_file(&self.mode));
        }
    }
}

/// Whether the kernel answers for a path that a host's tree would if it had no namespace.
pub fn is_the_kernels(path: &[u8]) -> bool {
    match path.strip_prefix(b"/sys/class/net") {
        Some(rest) => !is_infiniband_name(rest.strip_prefix(b"/").unwrap_or(rest)),
        None => path.starts_with(b"/proc/net/"),
    }
}

impl Network {
    /// An IPoIB interface's hardware address and broadcast address.
    pub fn ipoib_addresses(&self, name: &[u8]) -> Option<[Vec<u8>; 2]> {
        let name = str::from_utf8(name).ok().filter(|name| is_infiniband_name(name.as_bytes()))?;
        let folder = self.root.join("sys/class/net").join(name);
        Some(["address", "broadcast"].map(|file| read_address(&folder.join(file))))
            .filter(|[own, _]| own.len() == 20)
    }

    /// What the program is to read in place of an rtnetlink datagram, if that describes an IPoIB interface.
    pub fn disguise_links(&self, datagram: &[u8]) -> Option<Vec<u8>> {
        let (mut shown, mut any) = (Vec::new(), false);
        for (header, body) in netlink::messages(datagram) {
            let disguised = (header.kind == NEW_LINK).then(|| self.disguise_link(body)).flatten();
            any |= disguised.is_some();
            shown.extend(netlink::message(header, disguised.as_deref().unwrap_or(body)));
        }
        any.then_some(shown)
    }

    fn disguise_link(&self, body: &[u8]) -> Option<Vec<u8>> {
        const IFLA_LINKINFO: u16 = 18;
        let (header, attributes) = LinkHeader::read_from_prefix(body).ok()?;
        let name = netlink::find_attribute(attributes, IFLA_IFNAME)?.split(|byte| *byte == 0).next()?;
        let [address, broadcast] = self.ipoib_addresses(name)?;
        let mut body = LinkHeader { hardware_type: ARPHRD_INFINIBAND, ..header }.as_bytes().to_vec();
        // Leaving out the TAP's own details makes room for the longer addresses.
        for (kind, value) in netlink::attributes(attributes).filter(|(kind, _)| *kind != IFLA_LINKINFO) {
            let value = match kind {
                IFLA_ADDRESS => &address,
                IFLA_BROADCAST => &broadcast,
                _ => value,
            };
            body.extend(netlink::attribute(kind, value));
        }
        Some(body)
    }
}

//! An adapter as a PCIe card: its place in the hierarchy, its identity and its link.

use std::fs;
use std::sync::LazyLock;

use softib_fabric::NodeFacts;
use softib_kernel::attributes::model;
use softib_kernel::paths::pci::{DRIVER, ROOT};
use softib_wire::roce::LinkLayer;

use super::Tree;

/// Each generation's transfer rate as Linux prints it, and the Mb/s left of a lane after encoding.
const GENERATIONS: [(&str, u32); 6] =
    [("2.5", 2_000), ("5.0", 4_000), ("8.0", 7_876), ("16.0", 15_753), ("32.0", 31_507), ("64.0", 60_500)];

/// Where a host's `number`th adapter sits: on its own bus, behind its own root port.
pub(super) struct Slot {
    root_port: String,
    card: String,
    number: usize,
}

impl Slot {
    pub fn new(number: usize) -> Self {
        let (bus, device) = (number % 255 + 1, number / 255);
        Self {
            root_port: format!("1999:00:{:02x}.{}", bus % 32, bus / 32),
            card: format!("1999:{bus:02x}:{device:02x}.0"),
            number,
        }
    }

    /// The card's folder, below the host's root.
    pub fn folder(&self) -> String {
        format!("{}/{}/{}", &ROOT[1..], self.root_port, self.card)
    }

    /// The start, end and flags of each of the card's address ranges, of which only the first is in use.
    /// `ibdev2netdev` pairs a device with the interfaces whose file reads the same.
    fn resources(&self) -> String {
        const RANGES: usize = 13;
        const FIRST_ADDRESS: usize = 0x3800_0000_0000;
        const SIZE: usize = 32 << 20;
        const PREFETCHABLE_64_BIT_MEMORY: usize = 0x14_220c;
        let start = FIRST_ADDRESS + self.number * SIZE;
        let mut ranges = [[0; 3]; RANGES];
        ranges[0] = [start, start + SIZE - 1, PREFETCHABLE_64_BIT_MEMORY];
        ranges.map(|range| range.map(|field| format!("{field:#018x}")).join(" ")).join("\n")
    }

    /// Adds the card's own files. `mbps` is the best rate of its fastest port, whatever its link has trained to.
    pub fn describe(&self, tree: &mut Tree, node: &NodeFacts, mbps: u32, link_layer: LinkLayer) {
        let class = if link_layer == LinkLayer::Ethernet { 0x2_0000 } else { 0x2_0700 };
        let (folder, driver) = (self.folder(), &DRIVER[1..]);
        let (oui, device) = model(node);
        let vendor = vendor(oui);
        let driver_name = driver.rsplit('/').next().unwrap_or_default();
        let uevent = format!(
            "DRIVER={driver_name}\nPCI_CLASS={class:X}\nPCI_ID={vendor:04X}:{device:04X}\n\
             PCI_SUBSYS_ID={vendor:04X}:0001\nPCI_SLOT_NAME={}",
            self.card
        );
        let (vendor, device) = (format!("{vendor:#06x}"), format!("{device:#06x}"));
        let [cpu_mask, cpu_list] = &*PROCESSORS;
        tree.texts(
            &folder,
            [
                ("vendor", &*vendor),
                ("device", &device),
                ("subsystem_vendor", &vendor),
                ("subsystem_device", "0x0001"),
                ("class", &format!("{class:#08x}")),
                ("revision", "0x00"),
                ("uevent", &uevent),
                ("resource", &self.resources()),
                // This alone chooses libibverbs' provider: the stock rxe one, whatever the card is.
                ("modalias", "rdma_device:Nrxe"),
                // The card is as near to one processor as to another.
                ("numa_node", "-1"),
                ("local_cpus", cpu_mask),
                ("local_cpulist", cpu_list),
            ],
        );
        tree.folder(driver);
        tree.link(&format!("{folder}/driver"), driver);
        tree.link(&format!("{folder}/subsystem"), "sys/bus/pci");
        tree.link(&format!("{driver}/{}", self.card), &folder);

        let root_port = format!("{}/{}", &ROOT[1..], self.root_port);
        tree.texts(&root_port, [("class", "0x060400"), ("numa_node", "-1")]);
        let (speed, lanes) = link_for(mbps);
        for (name, folder) in [(&self.card, &folder), (&self.root_port, &root_port)] {
            tree.link(&format!("sys/bus/pci/devices/{name}"), folder);
            for kind in ["current", "max"] {
                let link = [("speed", format!("{speed} GT/s PCIe")), ("width", lanes.to_string())];
                tree.texts(folder, link.map(|(name, text)| (format!("{kind}_link_{name}"), text)));
            }
        }
    }
}

/// The PCI vendor that goes with the OUI in a node's NodeInfo.
fn vendor(oui: u32) -> u16 {
    const MELLANOX: u16 = 0x15b3;
    const QLOGIC: u16 = 0x1077;
    match oui {
        0x00_1175 | 0x00_066a => QLOGIC,
        _ => MELLANOX,
    }
}

/// The slowest PCIe link that carries `mbps`, or else the fastest there is. UCX takes the lesser of the
/// PCIe rate and the port's rate as the adapter's bandwidth.
fn link_for(mbps: u32) -> (&'static str, u32) {
    let mut links = GENERATIONS.into_iter().flat_map(|generation| [(generation, 8), (generation, 16)]);
    // A PCIe packet's headers take about a tenth.
    let enough = links.find(|((_, lane_mbps), lanes)| lane_mbps * lanes * 9 / 10 >= mbps);
    let ((speed, _), lanes) = enough.unwrap_or((GENERATIONS[5], 16));
    (speed, lanes)
}

/// All the machine's processors, as a mask and as a list.
static PROCESSORS: LazyLock<[String; 2]> = LazyLock::new(|| {
    let online = fs::read_to_string("/sys/devices/system/cpu/online").unwrap_or_default();
    let last = online.trim().rsplit([',', '-']).next().and_then(|last| last.parse().ok());
    processors(last.unwrap_or(0))
});

fn processors(last: u32) -> [String; 2] {
    let mask = format!("{:x}{}", u32::MAX >> (31 - last % 32), ",ffffffff".repeat(last as usize / 32));
    [mask, if last == 0 { "0".to_owned() } else { format!("0-{last}") }]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_link_is_one_that_such_a_card_has() {
        assert_eq!(link_for(10_000), ("2.5", 8));
        assert_eq!(link_for(100_000), ("8.0", 16));
        assert_eq!(link_for(200_000), ("16.0", 16));
        assert_eq!(link_for(400_000), ("32.0", 16));
        assert_eq!(link_for(2_400_000), ("64.0", 16));
    }

    #[test]
    fn masks_come_in_words_of_32_processors() {
        assert_eq!(processors(0), ["1", "0"]);
        assert_eq!(processors(31), ["ffffffff", "0-31"]);
        assert_eq!(processors(71), ["ff,ffffffff,ffffffff", "0-71"]);
    }
}

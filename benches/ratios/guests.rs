//! Two guests on the fabric, beside Soft-RoCE between the same two, over a virtio network. Neither has KVM.

use std::time::Instant;

use tempfile::TempDir;

use crate::guest::{Guest, equip};
use crate::support::Fabric;
use crate::support::Process;
use crate::support::report::perftest_rows;
use crate::table::{Better, Limit, Row, Unit, median};
use crate::take_turns;

pub const BOOT: &str = "vm_boot";
const WRITES: &str = "vm_write_bw";
const READS: &str = "vm_nvme";
pub const NAMES: [&str; 3] = [BOOT, WRITES, READS];

const MESSAGE: u64 = 1 << 20;
const DISK_MIB: u64 = 128;

/// One of the two ways between the guests.
struct Way {
    device: &'static str,
    server: &'static str,
    /// For perftest.
    options: &'static str,
    /// About a second's worth.
    messages: u64,
    disk: &'static str,
}

const FABRIC: Way =
    Way { device: "mlx4_0", server: "10.77.0.9", options: "", messages: 3000, disk: "nvme0n1" };
const SOFT_ROCE: Way =
    Way { device: "rxe0", server: "192.0.2.9", options: "-x 1", messages: 64, disk: "nvme1n1" };

/// From the start of `softib vm` until its command has seen an Active port.
pub fn boot() -> Limit {
    let fabric = Fabric::up(&[]);
    let once = |_| {
        let state = "/sys/class/infiniband/mlx4_0/ports/1/state";
        let mut command = fabric.softib(&["vm", "node1", "--accel", "tcg", "--", "cat", state]);
        let started = Instant::now();
        assert_eq!(Process::spawn(equip(&mut command)).wait().success().stdout, "4: ACTIVE\n");
        started.elapsed().as_secs_f64()
    };
    Limit {
        what: "A guest's port is Active, no KVM",
        unit: Unit::Seconds,
        measured: median((0..5).map(once)),
        under: 15.0,
    }
}

pub fn rows(chosen: impl Fn(&str) -> bool) -> Vec<Row> {
    if !chosen(WRITES) && !chosen(READS) {
        return Vec::new();
    }
    let guests = Guests::boot();
    let row = |name, ours: &str, targets, measure: fn(&Guests, &Way) -> f64| Row {
        ours: ours.to_owned(),
        beside: "Soft-RoCE, the same guests",
        unit: Unit::BytesPerSecond,
        better: Better::Higher,
        targets: Some(targets),
        rounds: take_turns(
            name,
            Unit::BytesPerSecond,
            || measure(&guests, &FABRIC),
            || measure(&guests, &SOFT_ROCE),
        ),
    };
    let writes =
        chosen(WRITES).then(|| row(WRITES, "Guests' ib_write_bw, 1 MiB", [10.0, 20.0], Guests::write));
    let reads = chosen(READS).then(|| {
        guests.connect_disks();
        row(READS, "Guests' NVMe-oF reads, 4 MiB", [2.0, 5.0], Guests::read)
    });
    writes.into_iter().chain(reads).collect()
}

struct Guests {
    client: Guest,
    server: Guest,
    fabric: Fabric,
    _sockets: TempDir,
}

impl Guests {
    fn boot() -> Self {
        let (fabric, sockets) = (Fabric::up(&[]), TempDir::new().unwrap());
        let start = |number: u8, listens: &str| {
            let wire = format!(
                "stream,id=wire,server={listens},addr.type=unix,addr.path={}/wire",
                sockets.path().display()
            );
            let card = format!("virtio-net-pci,netdev=wire,mac=52:54:00:00:00:{number:02x},romfile=");
            let arguments = ["-netdev", &wire, "-device", &card].map(|word| format!("--qemu-arg={word}"));
            let options = Vec::from_iter(arguments.iter().map(String::as_str).chain(["--accel", "tcg"]));
            let guest = Guest::start(&fabric, &format!("node{number}"), &options).ready();
            // Frames of this size give Soft-RoCE its largest MTU.
            guest.sh(&format!(
                "modprobe -a virtio_net crc32_generic rdma_rxe
                ip addr add 192.0.2.{number}/24 dev eth0; ip link set eth0 mtu 4200 up
                rdma link add rxe0 type rxe netdev eth0"
            ));
            guest
        };
        let (server, client) = (start(9, "on"), start(1, "off"));
        Self { client, server, fabric, _sockets: sockets }
    }

    /// Checks that the bytes took the way that was meant.
    fn crossing<T>(&self, way: &Way, bytes: u64, work: impl FnOnce() -> T) -> T {
        let counted = || {
            let port = self.fabric.port("node9 hca0", 1);
            port.rcv_bytes + port.xmit_bytes
        };
        let (before, result) = (counted(), work());
        assert_eq!(
            counted() - before >= bytes,
            way.device == FABRIC.device,
            "the port's count is wrong for {}",
            way.device
        );
        result
    }

    fn write(&self, way: &Way) -> f64 {
        let Way { device, server, options, messages, .. } = way;
        let line = format!("ib_write_bw -F -d {device} {options} -s {MESSAGE} -n {messages} -t 16");
        let report = self.crossing(way, MESSAGE * messages, || {
            let listener = self.server.spawn(&line);
            self.server.sh("until ss -Hltn sport 18515 | grep -q .; do sleep 0.1; done");
            let report = self.client.sh(&format!("{line} {server}"));
            listener.wait().success();
            report
        });
        // The average, in MiB/s.
        perftest_rows(&report).pop().unwrap_or_else(|| panic!("no figures: {report}"))[3] * f64::from(1 << 20)
    }

    /// The server offers one RAM disk by both ways.
    fn connect_disks(&self) {
        self.server.sh(&format!(
            "modprobe brd rd_nr=1 rd_size={}; modprobe nvmet-rdma; mount -t configfs none /sys/kernel/config
            yes | head -c {DISK_MIB}M >/dev/ram0 || true",
            DISK_MIB << 10
        ));
        for (number, Way { device, server, disk, .. }) in [FABRIC, SOFT_ROCE].iter().enumerate() {
            self.server.sh(&format!(
                "cd /sys/kernel/config/nvmet; S=$PWD/subsystems/{device} P=ports/{number}; mkdir -p $S/namespaces/1 $P
                echo -n /dev/ram0 >$S/namespaces/1/device_path; echo 1 | tee $S/attr_allow_any_host $S/namespaces/1/enable
                echo rdma >$P/addr_trtype; echo ipv4 >$P/addr_adrfam; echo {server} >$P/addr_traddr
                echo 4420 >$P/addr_trsvcid; ln -s $S $P/subsystems/"
            ));
            self.client.sh(&format!(
                "modprobe nvme-rdma; echo transport=rdma,traddr={server},trsvcid=4420,nqn={device} >/dev/nvme-fabrics
                until [ -b /dev/{disk} ]; do sleep 0.1; done"
            ));
        }
    }

    fn read(&self, way: &Way) -> f64 {
        let (bytes, line) = (
            DISK_MIB << 20,
            format!("LC_ALL=C dd if=/dev/{} of=/dev/null bs=4M iflag=direct 2>&1", way.disk),
        );
        let report = self.crossing(way, bytes, || self.client.sh(&line));
        let seconds =
            report.split_once("copied, ").and_then(|(_, rest)| rest.split(' ').next()?.parse::<f64>().ok());
        bytes as f64 / seconds.unwrap_or_else(|| panic!("no time: {report}"))
    }
}

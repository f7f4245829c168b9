//! Slots, and the adapters in lspci's output.

use softib_topo::pcie::{Slot, link_payload_gbps, read_lspci};
use softib_wire::Rate;

const LSPCI: &str = "\
0000:40:01.1 PCI bridge: Some Root Port
	Bus: primary=40, secondary=41, subordinate=41, sec-latency=0
		LnkCap:	Port #1, Speed 8GT/s, Width x16, ASPM L1
0000:41:00.0 Infiniband controller [0207]: Mellanox Technologies MT28908 Family [ConnectX-6] [15b3:101b]
		DevCap:	MaxPayload 512 bytes, PhantFunc 0
			MaxPayload 128 bytes, MaxReadReq 4096 bytes
		LnkCap:	Port #0, Speed 16GT/s, Width x16, ASPM not supported
		LnkSta:	Speed 8GT/s (downgraded), Width x8 (downgraded)
		LnkCap2: Supported Link Speeds: 2.5-16GT/s
		LnkSta2: Current De-emphasis Level: -6dB
		Product Name: ConnectX-6 VPI adapter card, HDR100, EDR IB and 100GbE
0000:41:00.2 Infiniband controller: Mellanox Technologies MT28908 Family [ConnectX-6 Virtual Function]
0000:42:00.0 Ethernet controller: Another Maker's Adapter
0000:43:00.0 InfiniBand: Mellanox Technologies MT26428 [ConnectX VPI PCIe 2.0 5GT/s - IB QDR / 10GigE]
	Capabilities: <access denied>
";

fn slot(name: &str) -> Slot {
    name.parse().unwrap()
}

/// The figures are those of pcie-bench's own model (Neugebauer et al., 2018).
#[test]
fn slots_carry_what_the_published_model_says() {
    for (name, encoded, payload) in [
        ("gen1x8", 16.0, 12.40),
        ("gen2x8", 32.0, 26.22),
        ("gen3x4", 31.51, 26.58),
        ("gen3x8", 63.02, 52.92),
        ("PCIe 3.0 x16", 126.03, 103.95),
        ("4x16", 252.06, 207.91),
        ("Gen5 x16", 504.12, 415.82),
        ("gen6x16", 968.0, 798.44),
    ] {
        assert!((slot(name).data_gbps() - encoded).abs() < 0.01, "{name}");
        assert!(
            (slot(name).payload_gbps(256) - payload).abs() < 0.01,
            "{name}: {}",
            slot(name).payload_gbps(256)
        );
    }
    for (size, payload) in [(128, 94.06), (512, 109.49)] {
        assert!((slot("gen3x16").payload_gbps(size) / payload - 1.0).abs() < 0.02, "{size}");
    }
    assert!(["gen7x16", "gen3x3", "x16", ""].iter().all(|name| name.parse::<Slot>().is_err()));
}

#[test]
fn each_link_has_the_slot_that_feeds_it() {
    for (link, gbps, cure) in [
        ("sdr", 7.9, "gen1x8"),
        ("qdr", 31.8, "gen2x16"),
        ("fdr", 54.2, "gen3x16"),
        ("hdr", 198.6, "gen4x16"),
        ("xdr", 794.6, "gen6x16"),
    ] {
        let link = Rate::from_name(link).unwrap();
        assert!((link_payload_gbps(link) - gbps).abs() < 0.05, "{link}");
        assert_eq!(Slot::feeding(link, 256).next(), Some(slot(cure)), "{link}");
    }
}

#[test]
fn lspci_gives_each_physical_adapter() {
    for text in [
        LSPCI.to_owned(),
        format!("$ sudo lspci -vv\r\n{}", LSPCI.replace('\n', "\r\n").replace('\t', " ")),
        LSPCI.to_uppercase(),
    ] {
        let [known, hidden] = &read_lspci(text.as_bytes().into()).unwrap()[..] else { panic!("{text}") };
        assert_eq!(
            (&*known.name, known.link, known.max_payload),
            ("0000:41:00.0", Rate::from_name("2xhdr"), Some(128))
        );
        assert_eq!(
            [known.slot, known.capable, known.upstream],
            ["gen3x8", "gen4x16", "gen3x16"].map(|it| Some(slot(it)))
        );
        assert_eq!((hidden.link, hidden.slot), (Rate::from_name("qdr"), None));
    }
    assert!(
        read_lspci("bash: lspci: not found\n".as_bytes().into())
            .unwrap_err()
            .to_string()
            .starts_with("line 1: the file has no PCI device")
    );
}

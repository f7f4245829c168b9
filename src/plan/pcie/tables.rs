//! What every link and every slot carries.

use softib_topo::pcie::{Slot, link_payload_gbps};
use softib_wire::{Rate, Speed, Width};

use crate::plan::table::{row, table};

pub fn links(max_payload: u32) -> String {
    let heading = Width::ALL.map(|width| format!("{}x", width.lanes()));
    let heading = [&["LINK".to_owned(), "LANE".to_owned()], &heading[..], &["4x NEEDS".to_owned()]].concat();
    let rows = Speed::ALL.map(|speed| {
        let widths = Width::ALL.map(|width| format!("{:.1}", link_payload_gbps(Rate { width, speed })));
        let slots: Vec<_> = Slot::feeding(Rate { width: Width::X4, speed }, max_payload)
            .take(2)
            .map(|it| it.to_string())
            .collect();
        let needs = if slots.is_empty() { "over gen6x16".to_owned() } else { slots.join(" or ") };
        [&[speed.name().to_owned(), format!("{:.1}", speed.data_gbps())], &widths[..], &[needs]].concat()
    });
    let title = "InfiniBand, in Gb/s each way: a lane after encoding, and payload in 4,096-byte packets";
    format!("{title}\n{}", table(&[&[heading], &rows[..]].concat()))
}

pub fn slots(max_payload: u32) -> String {
    const LANES: [u8; 5] = [1, 2, 4, 8, 16];
    let heading = row(["SLOT", "GT/s", "LANE"]
        .map(str::to_owned)
        .into_iter()
        .chain(LANES.map(|lanes| format!("x{lanes}"))));
    let rows = Slot::GENERATIONS.map(|generation| {
        let slots: Vec<_> = LANES.into_iter().filter_map(|lanes| Slot::new(generation, lanes)).collect();
        let lane = [
            format!("gen{generation}"),
            slots[0].transfers().to_string(),
            format!("{:.1}", slots[0].data_gbps()),
        ];
        row(lane.into_iter().chain(slots.iter().map(|slot| format!("{:.1}", slot.payload_gbps(max_payload)))))
    });
    let title =
        format!("PCIe, in Gb/s each way: a lane after encoding, and payload in {max_payload}-byte packets");
    format!("{title}\n{}", table(&Vec::from_iter([heading].into_iter().chain(rows))))
}

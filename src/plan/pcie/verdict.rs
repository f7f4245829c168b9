//! For one adapter: which of its link and its slot is the limit, and what would cure that.

use serde::Serialize;
use softib_topo::pcie::{Adapter, Slot, USUAL_MAX_PAYLOAD, link_payload_gbps};
use softib_wire::{Rate, Speed, Width};

use super::rounded;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Bottleneck {
    Link,
    Slot,
    Unknown,
}

/// Whether one adapter's slot feeds its link.
#[derive(Serialize)]
pub struct Verdict {
    name: Option<String>,
    model: Option<String>,
    link: Option<String>,
    link_gbps: Option<f64>,
    slot: Option<String>,
    slot_gbps: Option<f64>,
    max_payload: u32,
    bottleneck: Bottleneck,
    /// The PCIe link is slower or narrower than the adapter can make it.
    trained_down: bool,
    capable: Option<String>,
    /// The oldest slot that feeds the link, if this one does not.
    cure: Option<String>,
    #[serde(skip)]
    adapter: Adapter,
}

impl Verdict {
    pub fn on(adapter: Adapter) -> Self {
        let max_payload = adapter.max_payload.unwrap_or(USUAL_MAX_PAYLOAD);
        let (link_gbps, slot_gbps) =
            (adapter.link.map(link_payload_gbps), adapter.slot.map(|slot| slot.payload_gbps(max_payload)));
        let bottleneck = match link_gbps.zip(slot_gbps) {
            Some((link, slot)) if slot < link => Bottleneck::Slot,
            Some(_) => Bottleneck::Link,
            None => Bottleneck::Unknown,
        };
        let feeds = |slot: &Slot| Some(slot.payload_gbps(max_payload)) >= link_gbps;
        let cure = adapter.link.filter(|_| bottleneck != Bottleneck::Link).and_then(|link| {
            adapter.capable.filter(feeds).or_else(|| Slot::feeding(link, max_payload).next())
        });
        let text = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        Self {
            name: text(&adapter.name),
            model: text(&adapter.model),
            link: adapter.link.map(|link| link.to_string()),
            link_gbps: link_gbps.map(rounded),
            slot: adapter.slot.map(|slot| slot.to_string()),
            slot_gbps: slot_gbps.map(rounded),
            max_payload,
            bottleneck,
            trained_down: adapter
                .slot
                .zip(adapter.capable)
                .is_some_and(|(slot, capable)| is_below(slot, capable)),
            capable: adapter.capable.map(|slot| slot.to_string()),
            cure: cure.map(|slot| slot.to_string()),
            adapter,
        }
    }

    /// A link that trained down is no fault if it still feeds the adapter.
    pub fn is_bad(&self) -> bool {
        self.bottleneck == Bottleneck::Slot || (self.trained_down && self.bottleneck == Bottleneck::Unknown)
    }

    pub fn describe(&self) -> String {
        let Adapter { name, model, link, slot, capable, upstream, .. } = &self.adapter;
        let mut lines = Vec::new();
        let part = |what, name: &Option<String>, gbps: Option<f64>| {
            Some(format!("the {} {what} carries {:.1} Gb/s", name.as_ref()?, gbps?))
        };
        let (of_link, of_slot) =
            (part("link", &self.link, self.link_gbps), part("slot", &self.slot, self.slot_gbps));
        let (of_link, of_slot) = (of_link.unwrap_or_default(), of_slot.unwrap_or_default());
        let cures = || {
            let slots: Vec<_> = link
                .iter()
                .flat_map(|&link| Slot::feeding(link, self.max_payload))
                .take(3)
                .map(|it| it.to_string())
                .collect();
            if slots.is_empty() {
                "No one slot of up to 16 lanes feeds it.".to_owned()
            } else {
                format!("It needs {}.", slots.join(" or "))
            }
        };
        match (self.bottleneck, self.link_gbps, self.slot_gbps) {
            (Bottleneck::Link, ..) => {
                lines.push(format!("The link is the bottleneck, as it should be: {of_link}, and {of_slot}."))
            }
            (_, Some(link), Some(slot)) => {
                lines.push(format!(
                    "The slot is the bottleneck, at {:.0}% of the link: {of_slot}, and {of_link}.",
                    100.0 * slot / link
                ));
                lines.push(match capable.filter(|it| it.payload_gbps(self.max_payload) < link) {
                    Some(capable) => format!("{} The adapter itself goes no higher than {capable}.", cures()),
                    None => cures(),
                });
            }
            (_, Some(_), None) => lines.push(format!("The slot is unknown, and {of_link}. {}", cures())),
            (_, None, Some(slot)) => {
                let fed = Speed::ALL
                    .into_iter()
                    .map(|speed| Rate { width: Width::X4, speed })
                    .rfind(|&it| link_payload_gbps(it) <= slot);
                let fed = fed.map_or("no 4x link".to_owned(), |rate| format!("up to {rate}"));
                lines.push(format!(
                    "The link's rate is unknown, and {of_slot}, which feeds {fed}. Give the rate with --link."
                ));
            }
            (_, None, None) => lines.push(
                "Neither the link's rate nor the slot is known. Give them with --link and --slot.".to_owned(),
            ),
        }
        if slot.is_none() && !model.is_empty() {
            lines.push("lspci shows the slot only to root, and with -vv.".to_owned());
        }
        if let Some((slot, capable)) = slot.zip(*capable).filter(|_| self.trained_down) {
            let cause = match upstream {
                Some(above) if is_below(*above, capable) => {
                    format!("The port above it goes no higher than {above}.")
                }
                Some(_) => "The port above it can too, so reseat the card.".to_owned(),
                None => "Look at what the slot is wired for.".to_owned(),
            };
            lines.push(format!(
                "The PCIe link trained down to {slot}, and the adapter can do {capable}. {cause}"
            ));
        }
        let indent = if name.is_empty() { "" } else { "  " };
        let heading = (!name.is_empty()).then(|| format!("{name} {model}").trim_end().to_owned() + "\n");
        heading.into_iter().chain(lines.iter().map(|line| format!("{indent}{line}\n"))).collect()
    }
}

fn is_below(slot: Slot, other: Slot) -> bool {
    slot.generation() < other.generation() || slot.lanes() < other.lanes()
}

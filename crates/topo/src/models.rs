//! What is known of Mellanox's and NVIDIA's chips, by their device ids.

use softib_wire::Speed::{self, *};

use crate::Node;

/// How a driver's device names begin, the top speed, and the device ids. Switches have no driver.
const CHIPS: [(Option<&str>, Speed, &[u16]); 17] = [
    (Some("mthca"), Sdr, &[23108]),
    (Some("mthca"), Ddr, &[25204, 25208, 25218]),
    (Some("mlx4_"), Ddr, &[25418, 26418]),
    (Some("mlx4_"), Qdr, &[26428, 26438]),
    // Every ConnectX up to the third calls itself MT25408 in its default description.
    (Some("mlx4_"), Fdr, &[25408, 4099, 4100, 4103, 4104]),
    (Some("mlx5_"), Fdr, &[4113, 4114]),
    (Some("mlx5_"), Edr, &[4115, 4116, 4119, 4120, 4121, 4122, 41682]),
    (Some("mlx5_"), Hdr, &[4123, 4124, 41686]),
    (Some("mlx5_"), Ndr, &[4129, 41692]),
    (Some("mlx5_"), Xdr, &[4126, 4131]),
    (None, Ddr, &[47396]),
    (None, Qdr, &[48436, 48437, 48438]),
    (None, Fdr, &[51000]),
    (None, Edr, &[52000, 53000]),
    (None, Hdr, &[54000]),
    (None, Ndr, &[54002]),
    (None, Xdr, &[54004]),
];

impl Node {
    /// The fastest that the chip's lanes can run, if the chip is known.
    pub fn top_speed(&self) -> Option<Speed> {
        self.chip().map(|(_, speed)| speed)
    }

    /// How Linux's names for such adapters begin. A twin shows an adapter of no stated model as a ConnectX-5.
    pub(crate) fn device_prefix(&self) -> Option<&'static str> {
        self.chip().map_or((self.vendor_id == 0).then_some("mlx5_"), |(prefix, _)| prefix)
    }

    fn chip(&self) -> Option<(Option<&'static str>, Speed)> {
        // Some forms have no device ids, but a default description starts with one, as in `MT47396 Infiniscale-III`.
        let described = || self.description.strip_prefix("MT")?.split(' ').next()?.parse().ok();
        let id = Some(self.device_id).filter(|&id| id != 0).or_else(described)?;
        CHIPS.iter().find(|(.., ids)| ids.contains(&id)).map(|&(prefix, speed, _)| (prefix, speed))
    }
}

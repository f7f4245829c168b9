//! What carries a link over a distance, and the lengths that it is sold in. Lengths are in centimetres.

use softib_wire::Speed;

const COPPER_LENGTHS: [u32; 8] = [50, 100, 150, 200, 250, 300, 400, 500];
const OPTICAL_LENGTHS: [u32; 7] = [300, 500, 700, 1000, 1500, 2000, 3000];
/// Longer fibres are counted in steps of this.
const OPTICAL_STEP: u32 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Medium {
    /// A cable with its plugs fixed to it: its name, and its length as sold.
    Cable(&'static str, u32),
    /// Transceivers, and fibres between them: the mode, and how many metres the transceivers reach.
    Fibre(&'static str, u32),
}

/// How many metres each medium reaches. It is 0 where none is sold.
struct Reach {
    passive: u32,
    active_copper: u32,
    multimode: u32,
    single_mode: &'static [u32],
}

impl Reach {
    /// Passive copper at QDR, HDR and NDR, and most of NDR's optics, are from product sheets. The rest are estimates.
    fn of(speed: Speed, is_to_adapters: bool) -> Self {
        let (passive, active_copper, multimode, single_mode): (_, _, _, &[_]) = match speed {
            Speed::Sdr | Speed::Ddr | Speed::Qdr => (5, 0, 100, &[]),
            Speed::Fdr10 | Speed::Fdr => (3, 0, 100, &[]),
            Speed::Edr => (3, 0, 100, &[2000]),
            Speed::Hdr => (2, 4, 100, &[2000]),
            Speed::Ndr => (if is_to_adapters { 3 } else { 2 }, 5, 50, &[100, 500, 2000]),
            Speed::Xdr => (0, 3, 0, &[500, 2000]),
        };
        Self { passive, active_copper, multimode, single_mode }
    }
}

/// The cheapest medium that reaches, if any does. `can_be_one_cable` says whether a cable of that shape is made.
pub(super) fn choose(
    speed: Speed,
    length: u32,
    is_to_adapters: bool,
    can_be_one_cable: bool,
) -> Option<Medium> {
    let reach = Reach::of(speed, is_to_adapters);
    let copper = COPPER_LENGTHS.into_iter().find(|&sold| sold >= length && can_be_one_cable);
    let optical = optical_length(length);
    match copper {
        Some(sold) if sold <= 100 * reach.passive => Some(Medium::Cable("passive copper", sold)),
        Some(sold) if sold <= 100 * reach.active_copper => Some(Medium::Cable("active copper", sold)),
        _ if optical > 100 * reach.multimode => {
            let metres = reach.single_mode.iter().find(|&&metres| optical <= 100 * metres)?;
            Some(Medium::Fibre("single-mode", *metres))
        }
        // From NDR on, optics are sold only as transceivers.
        _ if can_be_one_cable && speed < Speed::Ndr => Some(Medium::Cable("active optical", optical)),
        _ => Some(Medium::Fibre("multimode", reach.multimode)),
    }
}

pub(super) fn optical_length(length: u32) -> u32 {
    OPTICAL_LENGTHS.into_iter().find(|&sold| sold >= length).unwrap_or(length.next_multiple_of(OPTICAL_STEP))
}

#[cfg(test)]
mod tests {
    use super::Medium::{Cable, Fibre};
    use super::*;

    #[test]
    fn each_medium_ends_at_its_reach() {
        for (speed, length, is_to_adapters, expected) in [
            (Speed::Ndr, 200, false, Some(Cable("passive copper", 200))),
            (Speed::Ndr, 201, false, Some(Cable("active copper", 250))),
            (Speed::Ndr, 300, true, Some(Cable("passive copper", 300))),
            (Speed::Ndr, 501, true, Some(Fibre("multimode", 50))),
            (Speed::Ndr, 5001, false, Some(Fibre("single-mode", 100))),
            (Speed::Hdr, 401, true, Some(Cable("active optical", 500))),
            (Speed::Xdr, 100, true, Some(Cable("active copper", 100))),
            (Speed::Xdr, 301, true, Some(Fibre("single-mode", 500))),
            (Speed::Qdr, 10_001, false, None),
        ] {
            assert_eq!(choose(speed, length, is_to_adapters, true), expected, "{speed:?} {length}");
        }
    }
}

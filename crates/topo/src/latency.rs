//! Typical delays of each generation's hardware. They are estimates, from vendors' figures and
//! published measurements.

use softib_wire::Speed;

/// One-way latencies for a small message, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Latencies {
    /// Both hosts and their adapters, together.
    pub hosts: f64,
    pub switch: f64,
    pub cable: f64,
}

impl Latencies {
    pub fn of(speed: Speed) -> Self {
        const FIVE_METRES: f64 = 25.0;
        let (hosts, switch) = match speed {
            Speed::Sdr => (3550.0, 200.0),
            Speed::Ddr => (2300.0, 140.0),
            Speed::Qdr => (1150.0, 100.0),
            Speed::Fdr10 | Speed::Fdr => (850.0, 200.0),
            Speed::Edr => (910.0, 90.0),
            Speed::Hdr | Speed::Ndr | Speed::Xdr => (1020.0, 130.0),
        };
        Self { hosts, switch, cable: FIVE_METRES }
    }

    /// The latency from one program to another, across this many switches.
    pub fn through(self, switches: f64) -> f64 {
        self.hosts + switches * self.switch + (switches + 1.0) * self.cable
    }
}

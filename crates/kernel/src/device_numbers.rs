//! The major and minor numbers of the files in `/dev/infiniband`.
//!
//! In a host's tree each file is a link to `/dev/null`, which the preload library shows as a device of its own.

use std::fmt;

use crate::paths::DeviceFile;
use crate::umad::Kind;

/// Where each link leads. No other link spells it so, which tells ours apart wherever a path starts.
pub const STAND_IN: &str = "/dev/../dev/null";

const INFINIBAND_MAJOR: u32 = 231;
const MISC_MAJOR: u32 = 10;
/// Linux gives rdma_cm any free minor. This one is set aside for local use, so it hides no device of the machine's.
const RDMA_CM_MINOR: u32 = 254;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

impl DeviceNumber {
    /// The first devices of each kind have Linux's fixed numbers. Later ones take turns from minor 256 on, where Linux
    /// would choose a free major, which here might be another driver's.
    pub fn of((kind, number): (DeviceFile, u32)) -> Self {
        let (first, fixed, turn) = match kind {
            DeviceFile::Connections => return Self { major: MISC_MAJOR, minor: RDMA_CM_MINOR },
            DeviceFile::Management(Kind::Umad) => (0, 64, 0),
            DeviceFile::Management(Kind::Issm) => (64, 64, 1),
            DeviceFile::Uverbs => (192, 32, 2),
        };
        let minor = if number < fixed { first + number } else { 256 + (number - fixed) * 3 + turn };
        Self { major: INFINIBAND_MAJOR, minor }
    }
}

impl fmt::Display for DeviceNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.major, self.minor)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::paths::is_taken_over;

    #[test]
    fn each_device_has_its_own_number_which_never_leads_to_the_machines() {
        let kinds =
            [DeviceFile::Uverbs, DeviceFile::Management(Kind::Umad), DeviceFile::Management(Kind::Issm)];
        let devices = kinds.into_iter().flat_map(|kind| (0..300).map(move |number| (kind, number)));
        let devices = devices.chain([(DeviceFile::Connections, 0)]);
        let numbers: HashSet<_> = devices.map(|device| DeviceNumber::of(device).to_string()).collect();
        assert_eq!(numbers.len(), 901);
        for folder in ["/sys/dev/char", "/dev/char"] {
            assert!(numbers.iter().all(|number| is_taken_over(format!("{folder}/{number}").as_bytes())));
        }
    }
}

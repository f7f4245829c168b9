//! The M_Key, without which a port cannot be managed (IBA 14.2.4).

use std::time::Instant;

use softib_wire::Lid;
use softib_wire::mad::{Class, Method};
use softib_wire::smp::Smp;
use softib_wire::smp::notice::BadMKey;

use crate::timers::Timer;
use crate::traps::Trap;
use crate::{Fabric, PortId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Granted,
    /// The request may read everything but the key.
    KeyHidden,
}

impl Fabric {
    /// `None` means that the request is a violation, which has been recorded and gets no response.
    #[inline]
    pub(crate) fn check_m_key(&mut self, port: PortId, slid: Lid, smp: &Smp, now: Instant) -> Option<Access> {
        let info = &mut self.ports[port.index()].info;
        if info.m_key == 0 {
            return Some(Access::Granted);
        }
        if smp.m_key == info.m_key {
            self.timers.stop(port, Timer::MKeyLease);
            return Some(Access::Granted);
        }
        match (smp.method, info.m_key_protect_bits) {
            (Method::GET, 0) => Some(Access::Granted),
            (Method::GET, 1) => Some(Access::KeyHidden),
            _ => {
                info.m_key_violations = info.m_key_violations.saturating_add(1);
                self.timers.start_lease(port, Timer::MKeyLease, info.m_key_lease_period, now);
                self.raise(port, Trap::BadMKey, describe(slid, smp).emit());
                None
            }
        }
    }
}

fn describe(slid: Lid, smp: &Smp) -> BadMKey {
    let mut details = BadMKey {
        lid: slid,
        method: smp.method,
        attribute: smp.attribute,
        modifier: smp.modifier,
        m_key: smp.m_key,
        ..BadMKey::default()
    };
    if smp.class == Class::SUBNET_DIRECTED {
        let path = &smp.return_path[..=usize::from(smp.hop_count)];
        let kept = path.len().min(details.return_path.len());
        details.return_path[..kept].copy_from_slice(&path[..kept]);
        (details.is_directed, details.path_is_truncated) = (true, kept < path.len());
        (details.dr_slid, details.hop_count) = (smp.dr_slid, smp.hop_count);
    }
    details
}

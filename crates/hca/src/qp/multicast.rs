//! Attaching a QP to multicast groups. Joining a group, which puts the port in the switches' tables,
//! is a separate matter between the program and the subnet administrator. RoCE needs no join.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use softib_wire::{Gid, Lid};

use crate::limits::MAX_ATTACHMENTS;
use crate::{Context, QpKind, ROCE_ADVICE, VerbError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    /// 0 on RoCE.
    pub mlid: Lid,
    pub mgid: Gid,
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the group {}", self.mgid)?;
        if self.mlid == Lid(0) { Ok(()) } else { write!(f, " (MLID {:#x})", self.mlid.0) }
    }
}

impl Context {
    /// RoCE ignores a group's LID.
    pub(crate) fn identify(&self, group: Group) -> Group {
        if self.view.is_ethernet() { Group { mlid: Lid(0), ..group } } else { group }
    }

    /// Attaching twice is as good as once.
    pub fn attach(&self, handle: u32, group: Group) -> Result<(), VerbError> {
        let (mut qp, group) = (self.qp(handle)?, self.identify(group));
        if qp.kind != QpKind::Ud {
            return Err(VerbError::invalid(format!("only a UD QP takes multicast, and this is {}", qp.kind)));
        }
        self.check_group(group)?;
        if qp.groups.contains(&group) {
            return Ok(());
        }
        if self.attachments.load(Relaxed) >= MAX_ATTACHMENTS {
            return Err(VerbError::exhausted(MAX_ATTACHMENTS, "attachments"));
        }
        self.services
            .attach(qp.qpn, group, true)
            .map_err(|error| VerbError::system("reach the fabric", error))?;
        self.attachments.fetch_add(1, Relaxed);
        qp.groups.insert(group);
        Ok(())
    }

    fn check_group(&self, group: Group) -> Result<(), VerbError> {
        const NEEDS: &str = "needs a GID that starts with ff";
        let (ip, has_lid) = (group.mgid.ip(), group.mlid.is_multicast());
        Err(VerbError::invalid(match self.view.is_ethernet() {
            true if ip.is_multicast() => return Ok(()),
            true => format!("{group} {NEEDS}, or an IPv4 multicast address"),
            false if has_lid && ip.is_multicast() && ip.is_ipv6() => return Ok(()),
            false if ip.is_multicast() && (ip.is_ipv4() || group.mlid == Lid(0)) => {
                format!("{group} {NEEDS}, and a LID from 0xc000 to 0xfffe. {ROCE_ADVICE}")
            }
            false => format!("{group} {NEEDS}, and a LID from 0xc000 to 0xfffe"),
        }))
    }

    /// Keeps a QP that has just been created from receiving what it sends to a group.
    pub fn block_own_multicast(&self, handle: u32) -> Result<(), VerbError> {
        self.qp(handle)?.blocks_own_multicast = true;
        Ok(())
    }

    pub fn detach(&self, handle: u32, group: Group) -> Result<(), VerbError> {
        // The port may be about to leave the group, and the switches would then drop what is still held up.
        self.linger(handle);
        let (mut qp, group) = (self.qp(handle)?, self.identify(group));
        if !qp.groups.remove(&group) {
            return Err(VerbError::invalid(format!("the QP is not attached to {group}")));
        }
        self.attachments.fetch_sub(1, Relaxed);
        // With the fabric gone, nothing can arrive anyway.
        let _ = self.services.attach(qp.qpn, group, false);
        Ok(())
    }
}

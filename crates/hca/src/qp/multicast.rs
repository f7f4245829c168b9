//! Attaching a QP to multicast groups. Joining a group, which puts the port in the switches' tables,
//! is a separate matter between the program and the subnet administrator. RoCE needs no join.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use softib_wire::Lid;

use super::pair::Qp;
use crate::device::Device;
use crate::limits::MAX_ATTACHMENTS;
use crate::verbs::{Group, QpKind, ROCE_ADVICE, VerbError};

/// How many attachments a device has.
#[derive(Default)]
pub struct Attachments(AtomicU32);

impl Attachments {
    /// Attaching twice is as good as once.
    pub fn add(&self, device: &Device, qp: &mut Qp, group: Group) -> Result<(), VerbError> {
        let (kind, group) = (qp.requester.kind, group.on(&device.view));
        if kind != QpKind::Ud {
            return Err(VerbError::invalid(format!("only a UD QP takes multicast, and this is {kind}")));
        }
        check_group(device, group)?;
        if qp.groups.contains(&group) {
            return Ok(());
        }
        if self.0.load(Relaxed) >= MAX_ATTACHMENTS {
            return Err(VerbError::exhausted(MAX_ATTACHMENTS, "attachments"));
        }
        device
            .services
            .attach(qp.requester.qpn, group, true)
            .map_err(|error| VerbError::system("reach the fabric", error))?;
        self.0.fetch_add(1, Relaxed);
        qp.groups.insert(group);
        Ok(())
    }

    pub fn remove(&self, device: &Device, qp: &mut Qp, group: Group) -> Result<(), VerbError> {
        let group = group.on(&device.view);
        if !qp.groups.remove(&group) {
            return Err(VerbError::invalid(format!("the QP is not attached to {group}")));
        }
        self.0.fetch_sub(1, Relaxed);
        // With the fabric gone, nothing can arrive anyway.
        let _ = device.services.attach(qp.requester.qpn, group, false);
        Ok(())
    }
}

fn check_group(device: &Device, group: Group) -> Result<(), VerbError> {
    const NEEDS: &str = "needs a GID that starts with ff";
    // A guest's driver does not tell its adapter the LID.
    let (ip, has_lid) = (group.mgid.ip(), group.mlid.is_multicast() || device.is_guest);
    Err(VerbError::invalid(match device.view.is_ethernet() {
        true if ip.is_multicast() => return Ok(()),
        true => format!("{group} {NEEDS}, or an IPv4 multicast address"),
        false if has_lid && ip.is_multicast() && ip.is_ipv6() => return Ok(()),
        false if ip.is_multicast() && (ip.is_ipv4() || group.mlid == Lid(0)) => {
            format!("{group} {NEEDS}, and a LID from 0xc000 to 0xfffe. {ROCE_ADVICE}")
        }
        false => format!("{group} {NEEDS}, and a LID from 0xc000 to 0xfffe"),
    }))
}

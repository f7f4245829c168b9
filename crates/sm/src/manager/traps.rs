//! Traps: each is repressed, passed to subscribers, and followed up with as little as will do.

use std::time::Instant;

use softib_wire::mad::{Class, Method, Status};
use softib_wire::message::{Message, Peer};
use softib_wire::smp::notice::{LocalChange, trap};
use softib_wire::smp::{Notice, Smp, attribute};

use super::SubnetManager;
use crate::{Error, Event};

impl SubnetManager {
    pub(super) fn handle_trap(&mut self, peer: Peer, smp: &Smp, now: Instant) {
        if (smp.class, smp.attribute) != (Class::SUBNET_LID_ROUTED, attribute::NOTICE) {
            return;
        }
        let notice = Notice::parse(&smp.data);
        // A trap from the manager's own port can come with no source LID.
        let issuer = if peer.lid.is_unicast() { peer.lid } else { notice.issuer_lid };
        let repress =
            Smp { method: Method::TRAP_REPRESS, status: Status::OK, m_key: self.config.m_key, ..*smp };
        self.outbox.push_back(Message { peer: Peer { lid: issuer, ..peer }, bytes: repress.emit().to_vec() });
        if !self.is_master() {
            return;
        }
        self.forward_notice(issuer, &smp.data, now);
        if !notice.is_generic {
            return;
        }
        let port = self.plan.as_ref().and_then(|plan| Some((&plan.survey, plan.owner(issuer)?)));
        match (notice.trap_number, port) {
            (trap::LOCAL_CHANGE, Some((survey, end))) => {
                let (guid, change) = (survey.end_port(end).guid, LocalChange::parse(&notice.details));
                if change.other_local_changes && change.change_flags & LocalChange::SM_PRIORITY != 0 {
                    self.claimants.insert(guid);
                }
                self.due.ports.insert(guid);
                self.due.setbacks = 0;
            }
            (trap::LINK_STATE_CHANGE | trap::LOCAL_CHANGE | trap::SYSTEM_GUID_CHANGE, _) => {
                self.due.heavy = true;
                self.due.setbacks = 0;
            }
            (number, Some((survey, end))) => {
                let problem = complaint(number).map(|what| Error::Reports { place: survey.name(end), what });
                problem.into_iter().for_each(|problem| self.tell(Event::Problem(problem)));
            }
            (_, None) => {}
        }
    }
}

/// Completes "the port reports ..." (IBA 14.2.5.1).
fn complaint(trap_number: u16) -> Option<&'static str> {
    Some(match trap_number {
        129 => "too many errors on a link",
        130 => "too many buffer overruns on a link",
        131 => "a link whose flow control has stalled",
        trap::BAD_M_KEY => "a management request with a wrong M_Key",
        trap::BAD_PKEY | trap::BAD_PKEY_AT_SWITCH => "a packet with a P_Key that it does not admit",
        trap::BAD_QKEY => "a datagram with a wrong Q_Key",
        _ => return None,
    })
}

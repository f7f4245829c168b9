//! A direct copy must not overtake an earlier send to the same bytes whose payload is still in an inbox: that send has
//! been acknowledged. The owner may be stopped, so the sender lands such payloads itself.

use softib_shm::inbox::Inbox;
use softib_shm::lock::Waiting;
use softib_shm::seal::Obstacle;
use softib_shm::switchboard::Member;
use softib_sys::program::Span;

use super::destination::Target;
use crate::peer::Peer;
use crate::verbs::QpHandle;

/// Lands what the QPs that share the target's CQ have for these bytes. The caller has entered the target.
#[inline]
pub fn land_in_own_inbox(member: &Member, target: &Target, spans: &[Span]) -> Result<(), Obstacle> {
    let qps = target.inbox.qps_with_payloads_for(spans);
    qps.into_iter().try_for_each(|qp| land(member, &target.peer, &target.inbox, qp))
}

/// Lands what any QP of the target's device has for these bytes. The caller has entered the target.
#[inline]
pub fn land_in_any_inbox(member: &Member, target: &Target, spans: &[Span]) -> Result<(), Obstacle> {
    let segment = &target.peer.segment;
    for qp in segment.qps_with_payloads_for(spans) {
        if qp == target.handle {
            land(member, &target.peer, &target.inbox, qp)?;
            continue;
        }
        // An inbox stays where it is only while one of its QPs is entered.
        let Some(responder) = segment.open_responder(qp).map_err(|_| Obstacle::Busy)? else { continue };
        let _entered = responder.try_enter(member, segment)?;
        if let Some((queues, _)) = responder.settings() {
            land(member, &target.peer, &segment.open_inbox(queues.inbox).map_err(|_| Obstacle::Busy)?, qp)?;
        }
    }
    Ok(())
}

fn land(member: &Member, owner: &Peer, inbox: &Inbox, qp: QpHandle) -> Result<(), Obstacle> {
    let unread = inbox.unread(member, Waiting::Forbidden).ok_or(Obstacle::Busy)?;
    // A damaged record is for its owner to report.
    unread.iter().filter(|record| record.qp() == qp).for_each(|record| _ = owner.land(&record));
    Ok(())
}

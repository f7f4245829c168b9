//! Taking a key away from senders that may be using it at this moment.

use std::collections::BTreeSet;

use crate::cq::Cqs;
use crate::device::Device;
use crate::messages::Watched;
use crate::verbs::Key;

/// Revokes a key, and waits for whoever may be using it.
pub fn withdraw(device: &Device, key: Key) -> Quiesced {
    let _ = device.own.segment.revoke(key);
    quiesce(device, &[key])
}

/// Waits for whoever may have looked these keys up before they were revoked or changed.
pub fn quiesce(device: &Device, keys: &[Key]) -> Quiesced {
    let visits_of = |qp| {
        let responder = device.queues.responder(qp)?;
        responder.settings().map(|_| responder.visits())
    };
    let watched = device.messages.watched(&device.own.doorbell, device.queues.qps.extent(), visits_of);
    for responder in watched.iter().filter_map(|watched| device.queues.responder(watched.qp)) {
        responder.wait_until_unused(&device.member, keys);
    }
    device.wait_for_memory_users();
    Quiesced(watched)
}

/// The QPs in which a sender may have used a key, and no longer does.
pub struct Quiesced(Vec<Watched>);

impl Quiesced {
    /// Lands the payloads of small sends that are still in those QPs' inboxes.
    pub fn land_payloads(self, device: &Device, cqs: &Cqs) {
        let inboxes = self.0.iter().filter_map(|watched| Some(device.queues.qps.get(watched.qp)?.recv_cq()));
        BTreeSet::from_iter(inboxes).into_iter().for_each(|cq| _ = cqs.service(cq));
        // A QP that no sender has entered since it was looked at now has nothing left to land.
        for watched in self.0.iter().filter(|watched| watched.is_idle) {
            if let Some(responder) = device.queues.responder(watched.qp)
                && let Ok(entered) = responder.try_enter(&device.member, &device.own.segment)
                && responder.visits() == watched.visits
            {
                entered.set_watched(false);
                device.messages.unwatch(watched.qp);
            }
        }
    }
}

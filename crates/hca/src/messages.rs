//! What has come by a device's doorbell: work for its thread, and which of its QPs senders are using.
//!
//! To revoke a key is to wait for the senders that may be using it. Looking at every QP would make
//! `ibv_dereg_mr` slow where there are thousands. So a QP that stays idle is taken off the list, and its
//! next sender rings the doorbell before it checks a key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use softib_shm::doorbell::{Doorbell, Message};

use crate::table::lock;
use crate::verbs::QpHandle;

/// A list as short as this is cheaper to keep than to rebuild.
const SHORT_LIST: usize = 32;
/// A QP comes off the list once it has been idle at this many revocations in a row.
const IDLE_LOOKS: u8 = 8;

#[derive(Default)]
pub(crate) struct Messages(Mutex<State>);

#[derive(Default)]
struct State {
    pending: BTreeSet<Message>,
    /// By QP: its count of visits at the last look, and for how many looks that has not changed.
    watched: BTreeMap<QpHandle, (u32, u8)>,
}

impl State {
    /// `extent` is one more than the highest QP handle.
    fn read(&mut self, doorbell: &Doorbell, extent: u32) -> bool {
        let (mut has_work, mut has_overflowed) = (false, false);
        doorbell.drain(|message| match message {
            Message::InUse(qp) => drop(self.watched.insert(qp, (0, 0))),
            _ => {
                (has_work, has_overflowed) = (true, has_overflowed || message == Message::Overflow);
                self.pending.insert(message);
            }
        });
        self.watched.extend((0..if has_overflowed { extent } else { 0 }).map(|qp| (QpHandle(qp), (0, 0))));
        has_work
    }
}

/// A QP on the list, as it was when a revocation began.
#[derive(Clone, Copy)]
pub(crate) struct Watched {
    pub qp: QpHandle,
    pub visits: u32,
    pub is_idle: bool,
}

impl Messages {
    /// For the device's thread. It reads the doorbell only if that `has_rung`.
    pub fn take(&self, doorbell: &Doorbell, extent: u32, has_rung: bool) -> BTreeSet<Message> {
        let mut state = lock(&self.0);
        has_rung.then(|| state.read(doorbell, extent));
        std::mem::take(&mut state.pending)
    }

    /// Has the thread do something again at its next turn.
    pub fn repeat(&self, message: Message) {
        lock(&self.0).pending.insert(message);
    }

    pub fn watch(&self, qp: QpHandle) {
        lock(&self.0).watched.insert(qp, (0, 0));
    }

    /// The QP is gone, or the caller has entered it and marked it so that its next sender rings.
    pub fn unwatch(&self, qp: QpHandle) {
        lock(&self.0).watched.remove(&qp);
    }

    /// Every QP in which a sender may have checked a key before now. `visits_of` gives `None` for no such QP.
    pub fn watched(
        &self,
        doorbell: &Doorbell,
        extent: u32,
        visits_of: impl Fn(QpHandle) -> Option<u32>,
    ) -> Vec<Watched> {
        let mut state = lock(&self.0);
        if state.read(doorbell, extent) {
            doorbell.ring(Message::Wake);
        }
        let (is_long, mut list) = (state.watched.len() > SHORT_LIST, Vec::new());
        state.watched.retain(|&qp, (seen, looks)| {
            let Some(visits) = visits_of(qp) else { return false };
            (*seen, *looks) = (visits, if visits == *seen { looks.saturating_add(1) } else { 0 });
            list.push(Watched { qp, visits, is_idle: is_long && *looks >= IDLE_LOOKS });
            true
        });
        list
    }
}

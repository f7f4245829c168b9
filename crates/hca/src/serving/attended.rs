//! A sender's mailbox, while this device attends it.

use std::time::{Duration, Instant};

use softib_shm::mailbox::Phase;
use softib_shm::segment::Worker;
use softib_sys::shm::file_size_limit;

use super::batch::{self, Connection};
use crate::device::Device;
use crate::rules::Settings;
use crate::verbs::QpHandle;

/// A mailbox that stays empty this long is closed.
pub const LONGEST_IDLE: Duration = Duration::from_micros(100);

pub struct Attended {
    connection: Connection,
    /// `None` if the mailbox had requests at the last look.
    idle_since: Option<Instant>,
}

impl Attended {
    pub fn open(device: &Device, qp: QpHandle) -> Option<Self> {
        let slot = device.queues.qps.get(qp)?;
        let responder = slot.responder.get()?.clone();
        let invitation = responder.activity.invitations.get()?;
        let settings = Settings::from_words(responder.settings()?.1)?;
        let sender = device.peer(invitation.sender).ok()??;
        let mailbox = sender.segment.open_mailbox(invitation.place).ok()?;
        // Reads are answered by writing to the sender's file.
        let end = sender.segment.data_of(&mailbox).1 + size_of_val(&*mailbox.data) as u64;
        let status =
            mailbox.status(invitation.ticket).ok().filter(|status| status.phase == Phase::Invited)?;
        (end <= file_size_limit()).then(|| mailbox.shift(status, Phase::Listening, 0))??;
        let connection = Connection { qpn: slot.qpn(), responder, settings, sender, invitation, mailbox };
        Some(Self { connection, idle_since: None })
    }

    /// The processor that the sender was on when it opened the mailbox.
    pub fn senders_processor(&self) -> u32 {
        self.connection.invitation.cpu
    }

    /// Carries out one batch. `None` once the mailbox is closed.
    pub fn serve(&mut self, device: &Device) -> Option<()> {
        let status = self
            .connection
            .mailbox
            .status(self.connection.invitation.ticket)
            .ok()
            .filter(|status| status.phase == Phase::Listening)?;
        let waiting = self.connection.mailbox.waiting(status);
        if waiting == 0 {
            let now = device.scheduler.now();
            let is_over = now - *self.idle_since.get_or_insert(now) > LONGEST_IDLE;
            return (!is_over || self.connection.mailbox.shift(status, Phase::Closed, status.done).is_none())
                .then_some(());
        }
        self.idle_since = None;
        let _using_memory = device.use_memory();
        device.own.segment.permit(Worker::Responder).grant();
        let busy = self.connection.mailbox.shift(status, Phase::Busy, status.done)?;
        // Whatever is out of the ordinary is left to the sender, which can explain it.
        let done = batch::carry_out(device, &self.connection, status.done, waiting).unwrap_or(0);
        let phase = if done == 0 { Phase::Closed } else { Phase::Listening };
        self.connection
            .mailbox
            .shift(busy, phase, status.done.wrapping_add(done))
            .filter(|_| done != 0)
            .map(drop)
    }
}

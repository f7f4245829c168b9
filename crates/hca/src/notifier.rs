//! A CQ's completion events: one for each time that it is armed.
//!
//! The owner's side raises them by writing to the channel. For a receive that would mean waking the device's thread,
//! only for it to wake the program. So a CQ that has many events keeps a pipe of ready-made ones, and a sender moves
//! one into the channel with `splice`. That is a single step, so the owner can always tell how many have been raised,
//! which `ibv_destroy_cq` must report exactly, whenever a sender dies.

use std::cell::{Cell, OnceCell};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags};
use rustix::pipe::{self, SpliceFlags};
use softib_shm::arming::{Arming, Request};
use softib_shm::doorbell::{create_pipe, open_both_ends};
use softib_shm::inbox::{Inbox, PipeName};
use softib_sys::fd::PrivateFd;
use softib_sys::tools::{self, Handoff};

use crate::events::CompletionChannel;

const EVENT_SIZE: usize = 8;
/// Each side takes descriptors for direct events only after this many of the other kind.
const EVENTS_BEFORE_DIRECT: u32 = 16;
/// A device has at most this many stocks and routes together.
const MOST_USERS: usize = 32;
const RESTOCK: u64 = 256;

/// Bounds the descriptors that a device spends on direct events. Each user keeps a clone.
#[derive(Clone, Default)]
pub(crate) struct Quota(Arc<()>);

impl Quota {
    fn take(&self) -> Option<Self> {
        (Arc::strong_count(&self.0) <= MOST_USERS).then(|| self.clone())
    }
}

pub(crate) struct Notifier {
    channel: Option<Arc<CompletionChannel>>,
    /// The program's own name for the CQ, which is all that an event holds.
    user_handle: u64,
    /// A sender may have claimed it since.
    arming: Arming,
    armings: u32,
    inbox: Option<Inbox>,
    /// Events that did not fit in the channel, and are still to be raised.
    owed: u32,
    stock: Option<Stock>,
}

/// Ready-made events for senders to raise.
struct Stock {
    pipe: PrivateFd,
    written: u64,
    /// How many events senders have claimed, and how many of those we have raised for them.
    claimed: u64,
    made_up: u64,
    _quota: Quota,
}

impl Stock {
    fn open(quota: &Quota) -> Option<Self> {
        let _quota = quota.take()?;
        let pipe = PrivateFd::new(create_pipe().ok()?);
        Some(Self { pipe, written: 0, claimed: 0, made_up: 0, _quota })
    }

    fn replenish(&mut self, user_handle: u64) {
        if self.made_up != 0 {
            // A sender that we took for dead may have raised its event after all.
            self.made_up = self.made_up.min(self.claimed.saturating_sub(self.raised()));
        }
        if self.written <= self.claimed - self.made_up {
            let events = [user_handle.to_ne_bytes(); RESTOCK as usize];
            self.written += rustix::io::write(&self.pipe, events.as_flattened()).map_or(0, |_| RESTOCK);
        }
    }

    fn raised(&self) -> u64 {
        self.written - rustix::io::ioctl_fionread(&self.pipe).unwrap_or(0) / EVENT_SIZE as u64
    }

    /// Empties it, so that a sender which was stopped can raise no more, and returns how many were raised.
    fn close(self) -> u64 {
        let mut events = [0; 2 * RESTOCK as usize * EVENT_SIZE];
        let left =
            std::iter::from_fn(|| rustix::io::read(&self.pipe, &mut events).ok().filter(|bytes| *bytes != 0));
        self.written - (left.sum::<usize>() / EVENT_SIZE) as u64
    }
}

impl Notifier {
    pub fn new(channel: Option<Arc<CompletionChannel>>, user_handle: u64) -> Self {
        Self { channel, user_handle, arming: Arming::Nothing, armings: 0, inbox: None, owed: 0, stock: None }
    }

    #[inline]
    pub fn arming(&self) -> Arming {
        self.arming
    }

    pub fn has_channel(&self) -> bool {
        self.channel.is_some()
    }

    pub fn has_been_armed(&self) -> bool {
        self.armings != 0
    }

    /// Whether the program has asked for an event before, and not yet for the next.
    pub fn is_between_armings(&self) -> bool {
        self.has_been_armed() && self.arming == Arming::Nothing
    }

    /// Whether a request stands that no sender has claimed.
    pub fn is_waiting(&self) -> bool {
        self.arming != Arming::Nothing && !self.is_claimed()
    }

    /// Shows senders its requests in this inbox, in place of any other. The caller then looks for completions.
    pub fn move_to(&mut self, inbox: Inbox) {
        self.withdraw();
        self.inbox = Some(inbox);
        self.offer_stock();
        self.publish();
    }

    /// The caller then looks for completions.
    pub fn arm(&mut self, arming: Arming, quota: &Quota) {
        self.withdraw();
        self.arming = self.arming.max(arming);
        // A debugging tool must see the event pass from one of its own threads.
        if self.armings == EVENTS_BEFORE_DIRECT
            && self.channel.is_some()
            && self.inbox.is_some()
            && !tools::is_present()
        {
            self.stock = self.stock.take().or_else(|| Stock::open(quota));
            self.offer_stock();
        }
        self.stock.iter_mut().for_each(|stock| stock.replenish(self.user_handle));
        self.armings = self.armings.wrapping_add(1);
        self.publish();
    }

    /// Raises the event, unless a sender has. Returns as [`Self::raise_owed`].
    #[cold]
    #[must_use]
    pub fn raise(&mut self) -> bool {
        self.withdraw();
        let is_ours = std::mem::take(&mut self.arming) != Arming::Nothing;
        self.owed = self.owed.saturating_add((is_ours && self.channel.is_some()).into());
        Handoff::CqEvent(self.user_handle).publish();
        self.raise_owed()
    }

    /// Raises the events that senders claimed, and then died or failed to raise. Returns as [`Self::raise_owed`].
    #[must_use]
    pub fn make_up_for_senders(&mut self) -> bool {
        if self.is_claimed() {
            self.withdraw();
        }
        if let Some(stock) = &mut self.stock {
            let missing = stock.claimed.saturating_sub(stock.raised());
            self.owed += missing.saturating_sub(std::mem::replace(&mut stock.made_up, missing)) as u32;
        }
        self.raise_owed()
    }

    /// Returns whether it has raised all. If not it must be called again, or the program could sleep for good.
    #[must_use]
    pub fn raise_owed(&mut self) -> bool {
        while self.owed != 0
            && self.channel.as_ref().is_some_and(|channel| channel.push(self.user_handle, 0).is_ok())
        {
            self.owed -= 1;
        }
        self.owed == 0
    }

    /// Withdraws its unread events, and returns how many the program has read.
    pub fn close(self) -> u32 {
        let by_senders = self.stock.map_or(0, Stock::close) as u32;
        self.channel.map_or(0, |channel| channel.retire(self.user_handle, by_senders))
    }

    fn is_claimed(&self) -> bool {
        self.inbox.as_ref().is_some_and(|inbox| inbox.trigger().is_claimed())
    }

    /// Takes the request back from senders. It still stands here, unless one of them has claimed it.
    fn withdraw(&mut self) {
        if self.arming != Arming::Nothing && self.inbox.as_ref().is_some_and(|inbox| inbox.trigger().disarm())
        {
            self.arming = Arming::Nothing;
            self.stock.iter_mut().for_each(|stock| stock.claimed += 1);
        }
    }

    fn publish(&self) {
        self.inbox.iter().for_each(|inbox| inbox.trigger().arm(self.arming, self.armings));
    }

    fn offer_stock(&self) {
        if let (Some(inbox), Some(stock), Some(channel)) = (&self.inbox, &self.stock, &self.channel)
            && let Some(names) = name_of(&stock.pipe).zip(name_of(&**channel))
        {
            inbox.offer_pipes(names.into());
        }
    }
}

fn name_of(pipe: impl AsFd) -> Option<PipeName> {
    let status = rustix::fs::fstat(&pipe)
        .ok()
        .filter(|status| FileType::from_raw_mode(status.st_mode) == FileType::Fifo)?;
    Some(PipeName { fd: pipe.as_fd().as_raw_fd() as u32, inode: status.st_ino as u32 })
}

/// Opens another process's pipe. The process id may be another's by now, so nothing is opened before it is checked.
fn open_pipe(pid: u32, name: PipeName) -> Option<OwnedFd> {
    let path = rustix::fs::open(
        format!("/proc/{pid}/fd/{}", name.fd),
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
    )
    .ok()?;
    (name_of(&path)?.inode == name.inode).then(|| open_both_ends(path).ok())?
}

/// A sender's way to raise the events of one CQ.
#[derive(Default)]
pub(crate) struct EventRoute {
    events: Cell<u32>,
    /// The stock and the channel, or `None` if they are out of reach.
    pipes: OnceCell<Option<([PrivateFd; 2], Quota)>>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Raised {
    /// By us or by another.
    Yes,
    /// The owner must look at its CQ.
    No,
    /// The owner must [make up](Notifier::make_up_for_senders) for it.
    OnlyClaimed,
}

impl EventRoute {
    #[cold]
    pub fn raise(&self, (inbox, request): (&Inbox, Request), owners_pid: u32, quota: &Quota) -> Raised {
        self.events.update(|events| events.saturating_add(1));
        let Some(names) = inbox.pipes().filter(|_| self.events.get() > EVENTS_BEFORE_DIRECT) else {
            return Raised::No;
        };
        let open = || {
            let (quota, [stock, channel]) = (quota.take()?, names.map(|name| open_pipe(owners_pid, name)));
            Some(([stock?, channel?].map(PrivateFd::new), quota))
        };
        let Some(([stock, channel], _)) = self.pipes.get_or_init(open) else { return Raised::No };
        let splice = || pipe::splice(stock, None, channel, None, EVENT_SIZE, SpliceFlags::NONBLOCK);
        if !inbox.trigger().claim(request) || splice() == Ok(EVENT_SIZE) {
            Raised::Yes
        } else {
            Raised::OnlyClaimed
        }
    }
}

//! One open device with its objects, from opening to closing.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use softib_sys::program::ProgramMemory;
use softib_sys::thread::Thread;

use crate::address::AddressHandles;
use crate::background::Background;
use crate::cq::{Cq, Cqs};
use crate::device::Device;
use crate::domain::Domains;
use crate::keys::Keys;
use crate::pace;
use crate::peer::ProcessFiles;
use crate::qp::{Qps, Resources};
use crate::scheduler::{Scheduler, System};
use crate::services::{Opening, Services};
use crate::serving::Server;
use crate::srq::Srqs;
use crate::table::{Live, lock};
use crate::verbs::{Completion, CqHandle, PdHandle, VerbError};
use crate::words::counted;

const ARMING_PAUSE: Duration = Duration::from_micros(20);

/// Each kind of object has a table with its verbs, and knows only the tables listed before it. The few verbs that
/// need later ones too are methods of the context.
///
/// Locks are taken in this order: changes of an inbox, a QP's send side, its receive side, the keys, a shared
/// responder, a CQ, its inbox.
pub struct Context {
    pub device: Arc<Device>,
    pub domains: Arc<Domains>,
    pub addresses: Arc<AddressHandles>,
    pub cqs: Arc<Cqs>,
    pub keys: Arc<Keys>,
    pub srqs: Arc<Srqs>,
    pub qps: Arc<Qps>,
    server: Arc<Server>,
    thread: Mutex<Option<Thread>>,
}

impl Context {
    /// `register` gives the daemon this process's files. Also returns the program's descriptor for
    /// asynchronous events. The caller must [`close`](Self::close) the context.
    pub fn open<S: Services + 'static>(
        memory: ProgramMemory,
        services: S,
        register: impl FnOnce(&mut S, &ProcessFiles) -> io::Result<Opening>,
    ) -> io::Result<(Arc<Self>, OwnedFd)> {
        let (context, events, background) = Self::open_without_thread(memory, (services, System), register)?;
        *lock(&context.thread) = Some(background.spawn()?);
        Ok((context, events))
    }

    /// As [`Self::open`], for a caller that keeps the time and does the background work itself.
    pub fn open_without_thread<S: Services + 'static>(
        memory: ProgramMemory,
        surroundings: (S, impl Scheduler + 'static),
        register: impl FnOnce(&mut S, &ProcessFiles) -> io::Result<Opening>,
    ) -> io::Result<(Arc<Self>, OwnedFd, Background)> {
        let (device, events) = Device::open(memory, surroundings, register)?;
        let (device, domains) = (Arc::new(device), Arc::new(Domains::new()));
        let addresses = Arc::new(AddressHandles::new(&device, &domains));
        let cqs = Arc::new(Cqs::new(&device));
        let keys = Arc::new(Keys::new(&device, &domains, &cqs));
        let srqs = Arc::new(Srqs::new(&device, &domains));
        let qps = Arc::new(Qps::new(Resources {
            device: Arc::clone(&device),
            domains: Arc::clone(&domains),
            addresses: Arc::clone(&addresses),
            cqs: Arc::clone(&cqs),
            keys: Arc::clone(&keys),
            srqs: Arc::clone(&srqs),
            mailboxes: Default::default(),
        }));
        let server = Arc::new(Server::new(&device));
        let background = Background::new(&device, &cqs, &qps, &server);
        let context =
            Self { device, domains, addresses, cqs, keys, srqs, qps, server, thread: Mutex::default() };
        Ok((Arc::new(context), events, background))
    }

    /// Stops the device. Once this returns, nothing more lands in the program's memory.
    pub fn close(&self) {
        self.qps.end_held("the device was closed");
        self.device.begin_closing();
        if let Some(thread) = lock(&self.thread).take() {
            thread.join();
        }
        self.qps.withdraw_all();
        self.note_leaks();
    }

    fn note_leaks(&self) {
        if !self.device.is_driver {
            self.describe_leaks().inspect(|leaks| self.device.note(leaks));
        }
    }

    /// Sums up the objects that still exist. It never waits for a lock, so it gives `None` if another thread is
    /// changing a table, as well as if nothing is left.
    fn describe_leaks(&self) -> Option<String> {
        let (queues, keys) = (&self.device.queues, self.keys.try_count()?);
        let kinds = [
            (queues.qps.try_count()?, "QP", 0),
            (self.cqs.try_count()?, "CQ", 0),
            (queues.srqs.try_count()?, "SRQ", 0),
            (keys.regions, "memory region", keys.pinned_bytes),
            (keys.windows, "memory window", 0),
            (self.addresses.try_count()?, "address handle", 0),
            (self.domains.try_count()?, "protection domain", 0),
        ];
        let describe = |(count, noun, bytes)| match bytes {
            0 => counted(count as u64, noun),
            _ => format!("{} ({})", counted(count as u64, noun), counted(bytes, "byte")),
        };
        let left = Vec::from_iter(kinds.into_iter().filter(|(count, ..)| *count != 0).map(describe));
        (!left.is_empty()).then(|| format!("the program never destroyed {}", left.join(", ")))
    }

    /// For a process that is exiting with the device open. Its other threads may still be using it.
    pub fn prepare_for_exit(&self) {
        self.qps.end_held("the process exited");
        self.note_leaks();
    }

    /// Stops the device and never frees it, for a caller that may have interrupted one of its verbs. It takes no
    /// lock. Peers get no more answers once the device's thread has ended.
    pub fn abandon(self: Arc<Self>) {
        self.device.begin_closing();
        std::mem::forget(self);
    }

    pub fn dealloc_pd(&self, handle: PdHandle) -> Result<(), VerbError> {
        self.domains.dealloc(handle, || self.keys.count_in(handle))
    }

    pub fn resize_cq(&self, handle: CqHandle, entries: u32) -> Result<u32, VerbError> {
        self.qps.catch_up();
        self.cqs.resize(handle, entries, |inbox| self.qps.redirect(handle, inbox))
    }

    /// Gives up to `most` completions to `take`, and returns how many. A poll that finds none lends its thread to
    /// whatever work of the device is waiting.
    #[inline]
    pub fn poll_cq(
        &self,
        handle: CqHandle,
        most: usize,
        take: impl FnMut(&Completion),
    ) -> Result<usize, VerbError> {
        let (device, mut cq) = (&*self.device, self.cqs.lock(handle)?);
        // Most polls find nothing, and a library makes several between a message's arrival and its answer.
        if cq.is_idle() && !self.has_work_to_lend() {
            cq.note_empty_poll(device);
            drop(cq);
            if !pace::idle(device) {
                return Ok(0);
            }
            cq = self.cqs.lock(handle)?;
        }
        self.poll_locked(handle, cq, most, take)
    }

    #[inline]
    fn has_work_to_lend(&self) -> bool {
        self.server.has_mailboxes() || self.device.timers.has_early() || self.device.schedule.has_holders()
    }

    #[inline(never)]
    fn poll_locked<'a>(
        &'a self,
        handle: CqHandle,
        mut cq: Live<'a, Cq>,
        most: usize,
        take: impl FnMut(&Completion),
    ) -> Result<usize, VerbError> {
        let device = &*self.device;
        if cq.len() < most {
            if cq.has_streams() {
                let streams = cq.streams();
                drop(cq);
                streams.into_iter().for_each(|qp| self.qps.poll_mailbox(qp));
                cq = self.cqs.lock(handle)?;
            }
            cq.collect_for_poll(device);
        }
        if cq.len().min(cq.limit_poll(device, most)) == 0 {
            let is_hiding = cq.len() != 0;
            cq.note_empty_poll(device);
            let is_armed = cq.is_armed();
            drop(cq);
            if is_hiding || !self.lend_thread(handle, is_armed) {
                return Ok(0);
            }
            cq = self.cqs.lock(handle)?;
            cq.collect_for_poll(device);
        }
        let most = cq.limit_poll(device, most);
        let count = cq.take(device, most, take);
        drop(cq);
        if count != 0 {
            if device.is_recorded {
                crate::transport::record_poll(device);
            }
            self.keys.mark_arrivals();
            pace::found_work();
        }
        Ok(count)
    }

    /// For a poll of `cq` that has found nothing. Returns whether the CQ is worth another look.
    #[inline]
    fn lend_thread(&self, cq: CqHandle, is_armed: bool) -> bool {
        let device = &*self.device;
        self.server.serve_while_polling();
        device.timers.take_early().into_iter().for_each(|qp| _ = self.qps.nudge(qp));
        // A send completes before its answer arrives. A program that is woken by the answer may poll for the send once.
        if is_armed && device.schedule.wait_for_timer() {
            return true;
        }
        if device.schedule.has_holders() {
            if is_armed {
                // The program is about to sleep, and the completions will wake it.
                self.qps.run_ready();
                return true;
            } else if let Some(qp) = device.schedule.take_for_poll(cq, device.scheduler.now()) {
                self.qps.run_held_for_poll(qp);
                return true;
            } else if !device.schedule.is_waiting_for_time() {
                return false;
            }
        }
        // "Empty" must not be a time slice old. A program that next hears of a disconnect would
        // destroy its QP, and with it the peer's last message.
        pace::idle(device)
    }

    /// Asks for one event, at the next completion or the next solicited one.
    pub fn arm_cq(&self, handle: CqHandle, solicited_only: bool) -> Result<(), VerbError> {
        let device = &*self.device;
        if device.schedule.is_strict() {
            self.complete_before_arming(handle);
        }
        let mut cq = self.cqs.lock(handle)?;
        cq.arm(device, solicited_only);
        let streams = cq.streams();
        drop(cq);
        streams.into_iter().for_each(|qp| self.qps.await_mailbox(qp));
        if device.schedule.has_holders() {
            self.qps.run_ready();
        }
        Ok(())
    }

    /// Gives completions every chance to fall between the program's last poll and its arming.
    #[cold]
    fn complete_before_arming(&self, handle: CqHandle) {
        self.qps.run_ready();
        let (schedule, scheduler) = (&self.device.schedule, &self.device.scheduler);
        let start = scheduler.now();
        let end = start + schedule.allowance(start);
        while self.cqs.find(handle).is_some_and(|cq| cq.could_race_arming()) && scheduler.now() < end {
            scheduler.pause(ARMING_PAUSE);
        }
        schedule.spend(scheduler.now() - start);
    }
}

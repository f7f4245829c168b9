//! A CQ's request for an event. It gives one event, so whoever is to raise that must first claim it: a sender that
//! has added a completion, or the owner.

use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use crate::seal::{Damaged, seal, unseal};
use crate::sync::{AtomicU64, fence, shared_struct};

/// Which completions raise the event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arming {
    #[default]
    Nothing,
    Solicited,
    Everything,
}

const CLAIMED: u64 = 3;

shared_struct! {
    #[repr(align(128))]
    pub struct Trigger {
        /// Sealed: the request's number, above two bits for its [`Arming`] or `CLAIMED`.
        word: AtomicU64,
    }
}

/// A request that a sender has seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(u64);

impl Trigger {
    /// For the owner, when no request stands. It then looks for completions: either it finds a sender's, or that
    /// sender finds this request.
    pub fn arm(&self, arming: Arming, number: u32) {
        self.word.store(seal(u64::from(number) << 2 | arming as u64), Release);
        fence(SeqCst);
    }

    /// For the owner. Returns whether a sender had claimed the request.
    pub fn disarm(&self) -> bool {
        self.word.swap(seal(0), SeqCst) == seal(CLAIMED)
    }

    pub fn is_claimed(&self) -> bool {
        self.word.load(Acquire) == seal(CLAIMED)
    }

    /// For a sender that has just added a completion which `needs` so much arming.
    #[inline]
    pub fn request(&self, needs: Arming) -> Result<Option<Request>, Damaged> {
        fence(SeqCst);
        let word = unseal(self.word.load(Acquire))?;
        Ok((needs as u64..CLAIMED).contains(&(word & 3)).then_some(Request(word)))
    }

    /// For a sender. It fails if someone else has raised the event, or the owner has armed again and so looked again.
    pub fn claim(&self, Request(word): Request) -> bool {
        self.word.compare_exchange(seal(word), seal(CLAIMED), SeqCst, SeqCst).is_ok()
    }
}

//! The QP that a request comes from.

use std::cell::Cell;
use std::net::Ipv4Addr;

use bitflags::bitflags;
use softib_wire::transport::Qpn;

use crate::attributes::QpAttributes;
use crate::device::Device;
use crate::finding::Finding;
use crate::peer::Peer;
use crate::rules::keys::{Backing, Claim, Granted, KeyFault, KeyLookup};
use crate::verbs::{PdHandle, QpKind};

/// What the transports need to know of a QP, besides its queue.
pub struct Requester {
    pub qpn: Qpn,
    pub kind: QpKind,
    pub pd: PdHandle,
    pub blocks_own_multicast: bool,
    /// Set where it stands for a QP beyond the gateway, which has this address.
    pub external: Option<Ipv4Addr>,
    /// Its `state` and `rq_psn` are out of date: senders change those, in the QP's shared responder.
    pub attributes: QpAttributes,
}

/// A requester during one try at its first request.
pub struct Origin<'a> {
    pub device: &'a Device,
    requester: &'a Requester,
    /// The first request has had to wait. If the QP is draining, no other may start.
    pub is_resuming: bool,
    /// The QP is in SQD. It is set only while a flight lasts.
    pub is_draining: bool,
    /// The call that posted the request has returned, so another thread may be freeing its buffers.
    pub is_unattended: bool,
    /// The try is made before an RNR timer is up.
    pub is_early: bool,
    /// What the keys that have been checked so far lead to.
    pub memory: Cell<Touched>,
    /// A hazard that the try has come across.
    pub finding: Cell<Option<Box<Finding>>>,
}

bitflags! {
    /// The kinds of memory that a request uses. Only the kernel may touch any of these.
    #[derive(Clone, Copy, Default, PartialEq, Eq)]
    pub struct Touched: u8 {
        const ON_DEMAND = 1;
        const DISTRUSTED_HERE = 1 << 1;
        const DISTRUSTED_THERE = 1 << 2;
        const GUEST = 1 << 3;
    }
}

impl Requester {
    #[inline]
    pub fn on<'a>(&'a self, device: &'a Device, is_resuming: bool) -> Origin<'a> {
        Origin {
            device,
            requester: self,
            is_resuming,
            is_draining: false,
            is_unattended: false,
            is_early: false,
            memory: Cell::default(),
            finding: Cell::new(None),
        }
    }
}

impl Origin<'_> {
    pub fn name(&self) -> String {
        match self.external {
            Some(external) => format!("{external} QP {}", self.qpn),
            None => format!("{} QP {}", self.device.own.label, self.qpn),
        }
    }

    /// Whether all the memory so far can be reached by ordinary loads and stores.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.memory.get().is_empty()
    }

    /// Checks a key of this device's, or of a `responder`'s, and notes what it leads to.
    #[inline]
    pub fn check(&self, responder: Option<&Peer>, claim: &Claim) -> Result<Granted, KeyFault> {
        let checked = responder.unwrap_or(&self.device.own).check(claim);
        if !checked.is_ok_and(|granted| granted.backing == Backing::Plain) {
            self.note(responder, claim, checked);
        }
        checked
    }

    #[cold]
    fn note(&self, responder: Option<&Peer>, claim: &Claim, checked: Result<Granted, KeyFault>) {
        let backing = checked.map(|granted| granted.backing);
        self.memory.update(|so_far| match backing {
            Ok(Backing::OnDemand) => so_far | Touched::ON_DEMAND,
            Ok(Backing::Guest) => so_far | Touched::GUEST,
            Ok(_) if responder.is_some() => so_far | Touched::DISTRUSTED_THERE,
            Ok(_) => so_far | Touched::DISTRUSTED_HERE,
            Err(_) => so_far,
        });
        if let Ok(Backing::Retained(cause)) | Err(KeyFault::Stale(cause)) = backing {
            let owner = responder.map(|peer| peer.label.clone());
            self.find(Finding::StaleKey { claim: *claim, owner, cause, is_retained: backing.is_ok() });
        }
    }

    /// Names the `receive` whose keys have just been checked, if one of them was stale.
    #[cold]
    pub fn name_receive(&self, receive: impl FnOnce() -> String) {
        let mut finding = self.finding.take();
        if let Some(Finding::StaleKey { owner: Some(owner), .. }) = finding.as_deref_mut() {
            *owner = receive();
        }
        self.finding.set(finding);
    }

    #[cold]
    pub fn find(&self, finding: Finding) {
        self.finding.set(Some(Box::new(finding)));
    }
}

impl std::ops::Deref for Origin<'_> {
    type Target = Requester;

    #[inline]
    fn deref(&self) -> &Requester {
        self.requester
    }
}

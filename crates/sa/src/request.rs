//! A request whose header was accepted.

use softib_topo::End;
use softib_wire::Lid;
use softib_wire::mad::Status;
use softib_wire::message::Peer;
use softib_wire::sa::{Pattern, Record, SaHeader, status};

use crate::view::{EndPort, View};

pub(crate) struct Request<'a> {
    pub view: View<'a>,
    pub peer: Peer,
    pub header: SaHeader,
    pub data: &'a [u8],
    pub requester: EndPort,
    /// Whether the request gave the SA_Key.
    pub is_trusted: bool,
}

impl<'a> Request<'a> {
    pub fn query<R: Record>(&self) -> Result<Query<R>, Status> {
        let record = R::decode(self.data).ok_or(status::REQUEST_INVALID)?;
        Ok(Query { record, mask: self.header.component_mask })
    }

    pub fn sees(&self, end: End) -> bool {
        self.view.sees(self.requester.end, end)
    }

    /// The ports from [`View::end_ports`] that the requester may learn of.
    pub fn visible_ports(&self, lid: Option<Lid>) -> impl Iterator<Item = EndPort> {
        self.view.end_ports(lid).filter(|port| self.sees(port.end))
    }
}

/// A request's record, and which of its components count.
#[derive(Clone, Copy)]
pub(crate) struct Query<R> {
    pub record: R,
    pub mask: u64,
}

impl<R: Record> Query<R> {
    /// Whether all of these components are given.
    pub fn has(&self, components: u64) -> bool {
        self.mask & components == components
    }

    /// A component's value, if it is given.
    pub fn given<T>(&self, component: u64, value: T) -> Option<T> {
        self.has(component).then_some(value)
    }

    /// A pattern that matches the given components exactly, except for those that the caller judges in another way.
    pub fn pattern_without(&self, components: u64) -> Pattern<R> {
        Pattern::new(&self.record, self.mask & !components)
    }
}

//! A request as it stands in a [mailbox](softib_shm::mailbox).
//!
//! Its slot describes it. In the mailbox's data it has room for its payload, padded to 8 bytes, and then the word
//! that the responder's sequence is to hold once it is done.

use std::sync::atomic::Ordering::Relaxed;

use softib_shm::mailbox::Mailbox;
use softib_wire::transport::Psn;

use crate::verbs::{Key, Operation, Remote, RemoteAddress, Rkey};

/// Above this a copy costs more than the system call that it would save.
pub const MOST_BYTES: u32 = 8192;
/// The word of an atomic's slot in which the responder leaves what it found.
pub const RESULT: usize = 3;

const WRITE: u64 = 0;
const READ: u64 = 1;
const COMPARE_SWAP: u64 = 2;
const FETCH_ADD: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handed {
    pub operation: Operation,
    pub length: u32,
    pub psn: Psn,
    /// Where its data are. It is a multiple of 8.
    pub offset: u32,
}

#[inline]
pub fn padded(length: u32) -> u32 {
    length.next_multiple_of(8)
}

impl Handed {
    /// Whether a request is of a kind and size that can be handed over.
    #[inline]
    pub fn can_be(operation: &Operation, length: u64) -> bool {
        match operation {
            Operation::Write(_) | Operation::Read(_) => (1..=MOST_BYTES.into()).contains(&length),
            Operation::CompareSwap { .. } | Operation::FetchAdd { .. } => length == 8,
            _ => false,
        }
    }

    /// The data that a request of this length takes.
    #[inline]
    pub fn size(length: u32) -> u32 {
        padded(length) + 8
    }

    #[inline]
    pub fn end(&self) -> u32 {
        self.offset + Self::size(self.length)
    }

    /// Writes all but a write's payload and the sequence.
    #[inline]
    pub fn write(&self, mailbox: &Mailbox, number: u16) {
        let (kind, remote, operand) = match self.operation {
            Operation::Read(remote) => (READ, remote, 0),
            Operation::CompareSwap { remote, compare, swap } => {
                mailbox.data[self.offset as usize / 8].store(swap, Relaxed);
                (COMPARE_SWAP, remote, compare)
            }
            Operation::FetchAdd { remote, add } => (FETCH_ADD, remote, add),
            Operation::Write(remote) => (WRITE, remote, 0),
            _ => unreachable!("`can_be` has refused it"),
        };
        let what = u64::from(remote.rkey.get()) << 32 | u64::from(self.length) << 2 | kind;
        mailbox.write(
            number,
            [remote.address.0, what, u64::from(self.psn.get()) << 32 | u64::from(self.offset), operand],
        );
    }

    /// `None` unless the request could have been handed over, and its data lie within the mailbox.
    #[inline]
    pub fn read(mailbox: &Mailbox, number: u16) -> Option<Self> {
        let [address, what, place, operand] = mailbox.read(number);
        let (remote, length, offset) = (
            Remote { address: RemoteAddress(address), rkey: Rkey(Key((what >> 32) as u32)) },
            what as u32 >> 2,
            place as u32,
        );
        let data = mailbox.data.get(offset as usize / 8..)?.get(..Self::size(length) as usize / 8)?;
        let operation = match what & 3 {
            WRITE => Operation::Write(remote),
            READ => Operation::Read(remote),
            COMPARE_SWAP => Operation::CompareSwap { remote, compare: operand, swap: data[0].load(Relaxed) },
            _ => Operation::FetchAdd { remote, add: operand },
        };
        (offset % 8 == 0 && Self::can_be(&operation, length.into())).then_some(Self {
            operation,
            length,
            psn: Psn::new((place >> 32) as u32),
            offset,
        })
    }
}

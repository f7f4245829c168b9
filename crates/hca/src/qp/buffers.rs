//! A held request's own buffers, between its post and its start.

use std::ops::Range;

use softib_sys::local::Local;
use softib_sys::pages::overlap;
use softib_sys::peer::{Direction, Piece};
use softib_sys::tools::{self, Loan};
use softib_wire::transport::Qpn;

use super::held::{Chosen, HeldQueue};
use crate::device::Device;
use crate::finding::Finding;
use crate::request::Request;
use crate::rules::keys::{Backing, Claim, Granted, KeyFault, KeyLookup};
use crate::verbs::{Access, Operation, PdHandle, SendFlags};

const CHUNK: usize = 16 << 10;
static POISON: [u8; CHUNK] = [0xdb; CHUNK];
/// The strict policy has a tool report any access to a source up to this long. Programs often read longer ones in flight.
const SHORT_SOURCE: u64 = 4096;
/// A read is not checked for races if more requests than this are held behind it.
const LOOK_AHEAD: usize = 256;

fn granted<'a>(
    device: &'a Device,
    pd: PdHandle,
    request: &'a Request,
) -> impl Iterator<Item = Result<Granted, KeyFault>> + 'a {
    let needs = if request.operation.fetches() { Access::LOCAL_WRITE } else { Access::empty() };
    request.sges.iter().map(move |sge| device.own.check(&Claim::local(*sge, pd, needs)))
}

fn plain<'a>(device: &'a Device, pd: PdHandle, request: &'a Request) -> impl Iterator<Item = Granted> + 'a {
    granted(device, pd, request).flatten().filter(|granted| granted.backing == Backing::Plain)
}

/// The memory behind a request's entries. Their own addresses need not be the process's, as in a zero-based region.
fn memory_of<'a>(
    device: &'a Device,
    pd: PdHandle,
    request: &'a Request,
) -> impl Iterator<Item = Range<u64>> + 'a {
    granted(device, pd, request).flatten().map(|granted| granted.span()).map(|span| span.address..span.end())
}

pub fn share_memory(device: &Device, pd: PdHandle, [a, b]: [&Request; 2]) -> bool {
    memory_of(device, pd, a).any(|a| memory_of(device, pd, b).any(|b| overlap(&a, &b).is_some()))
}

fn chunks(whole: Local<'_>) -> impl Iterator<Item = Local<'_>> {
    let rests = (0..whole.length()).step_by(CHUNK).map(move |offset| whole.after(offset));
    rests.map(|rest| rest.first(rest.length().min(CHUNK as u32)))
}

/// Has a debugging tool check a source while the program's own call is on the stack.
pub fn check_source(device: &Device, pd: PdHandle, request: &Request) {
    plain(device, pd, request).for_each(|granted| tools::check_buffer(granted.span(), false));
}

/// What a source holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Checksum {
    /// Of all but the last byte.
    body: u32,
    last: Option<u8>,
}

/// `None` if a key does not allow it, or the memory cannot be read. Unless the program is `in_call`, it may have unmapped
/// its buffers by a way that we do not see. So it may under a debugging tool, which takes the place of our hooks.
pub fn checksum(device: &Device, pd: PdHandle, request: &Request, in_call: bool) -> Option<Checksum> {
    let (_using_memory, mut hasher) = (device.use_memory(), crc32fast::Hasher::new());
    let mut copy = smallvec::SmallVec::<[u8; 256]>::from_elem(0, request.length.min(CHUNK as u64) as usize);
    let mut last = None;
    for granted in granted(device, pd, request) {
        let granted = granted.ok()?;
        for chunk in chunks(device.memory.granted(&granted)) {
            let copy = &mut copy[..chunk.length() as usize];
            if in_call && !tools::is_present() && granted.backing == Backing::Plain {
                chunk.copy_to(Local::of_mut(copy));
            } else {
                let piece = Piece { local: Local::of_mut(copy), remote: chunk.span().address };
                device.own.memory.copy(Direction::FromPeer, &[piece]).ok()?;
            }
            let (end, body) = copy.split_last()?;
            hasher.update(last.replace(*end).as_slice());
            hasher.update(body);
        }
    }
    Some(Checksum { body: hasher.finalize(), last })
}

/// What has become of a source that was good when it was posted. `next` is the request behind it.
/// A key that has gone stale is the transport's to report.
pub fn fate(
    device: &Device,
    pd: PdHandle,
    request: &Request,
    chosen: &Chosen,
    next: Option<&Request>,
    in_call: bool,
) -> Option<Finding> {
    let posted = chosen.checksum?;
    for granted in granted(device, pd, request) {
        match granted.map(|granted| granted.backing) {
            Ok(Backing::Retained(_)) | Err(KeyFault::Stale(_)) => return None,
            Ok(_) => {}
            Err(_) => return Some(Finding::SourceDeregistered),
        }
    }
    let mut freed = chosen.frees.iter().flat_map(|watch| watch.freed());
    if freed.any(|block| memory_of(device, pd, request).any(|buffer| overlap(&block, &buffer).is_some())) {
        return Some(Finding::SourceFreed);
    }
    match checksum(device, pd, request, in_call) {
        None => Some(Finding::SourceFreed),
        // Setting a final flag and writing the buffer again leaves the peer with the same, whichever write carries it.
        Some(now) if now.body == posted.body && next.is_some_and(|next| repeats_write(request, next)) => None,
        Some(now) => (now != posted).then_some(Finding::SourceChanged),
    }
}

fn repeats_write(first: &Request, next: &Request) -> bool {
    matches!(first.operation, Operation::Write(_))
        && first.operation == next.operation
        && first.length > 1
        && first.buffers().eq(next.buffers())
}

/// Spoils the buffers of a read or an atomic, which hold nothing that can be relied on until it completes.
pub fn poison(device: &Device, pd: PdHandle, request: &Request) {
    for granted in plain(device, pd, request) {
        tools::check_buffer(granted.span(), true);
        for chunk in chunks(device.memory.granted(&granted)) {
            tools::copy(Local::of(&POISON).first(chunk.length()), chunk);
        }
    }
}

/// Tells a debugging tool that a request's buffers are the adapter's.
///
/// Poison reports a read as well as a write, and a program may read its source. So by default a source is poisoned only
/// if the same call has already posted one that was then changed.
pub fn lend(device: &Device, pd: PdHandle, request: &Request, queue: &HeldQueue) -> Option<Loan> {
    let loan = Loan::begin(plain(device, pd, request).map(|granted| granted.span()))?;
    if request.operation.fetches()
        || queue.faulty_site.get() == Some(request.site.0[0])
        || device.schedule.is_strict() && request.length <= SHORT_SOURCE
    {
        loan.poison();
    }
    Some(loan)
}

/// Ends the loan of a request that is about to run, and has left `queue`. `fate` is what has become of its source.
///
/// A race detector cannot forget an access of the adapter's, and a program may learn that a request has run in ways
/// that the detector does not see. So it is shown only those to a source that is known to have been misused, and
/// those of a read or an atomic that the program can learn of only from a completion.
#[cold]
pub fn end_loan(
    device: &Device,
    (pd, qpn): (PdHandle, Qpn),
    loan: Loan,
    request: &Request,
    queue: &HeldQueue,
    fate: Option<&Finding>,
) {
    let (site, fetches) = (request.site.0[0], request.operation.fetches());
    if matches!(fate, Some(Finding::SourceChanged)) {
        queue.faulty_site.set(Some(site));
    }
    let later = || queue.requests.iter().map(|held| &held.request);
    let needs_completion = || {
        granted(device, pd, request).all(|granted| granted.is_ok())
            && queue.requests.len() <= LOOK_AHEAD
            && later().all(|later| matches!(later.operation, Operation::Read(_)))
            && later().chain([request]).any(|request| request.flags.contains(SendFlags::SIGNALED))
    };
    if matches!(fate, Some(Finding::SourceChanged | Finding::SourceFreed)) || fetches && needs_completion() {
        loan.report_races(fetches, qpn.get(), site);
    }
}

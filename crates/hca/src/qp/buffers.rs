//! A held request's own buffers, between its post and its start.

use softib_sys::local::Local;
use softib_sys::pages::overlap;
use softib_sys::peer::{Direction, Piece};
use softib_sys::tools;

use super::held::Chosen;
use crate::device::Device;
use crate::finding::Finding;
use crate::request::Request;
use crate::rules::keys::{Backing, Claim, Granted, KeyFault, KeyLookup};
use crate::verbs::{Access, PdHandle};

const CHUNK: usize = 16 << 10;
static POISON: [u8; CHUNK] = [0xdb; CHUNK];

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

fn chunks(whole: Local<'_>) -> impl Iterator<Item = Local<'_>> {
    let rests = (0..whole.length()).step_by(CHUNK).map(move |offset| whole.after(offset));
    rests.map(|rest| rest.first(rest.length().min(CHUNK as u32)))
}

/// Has a debugging tool check a source while the program's own call is on the stack.
pub fn check_source(device: &Device, pd: PdHandle, request: &Request) {
    plain(device, pd, request).for_each(|granted| tools::check_buffer(granted.span(), false));
}

/// `None` if a key does not allow it, or the memory cannot be read. Unless the program is `in_call`, it may have unmapped
/// its buffers by a way that we do not see.
pub fn checksum(device: &Device, pd: PdHandle, request: &Request, in_call: bool) -> Option<u32> {
    let (_using_memory, mut hasher) = (device.use_memory(), crc32fast::Hasher::new());
    let mut copy = smallvec::SmallVec::<[u8; 256]>::from_elem(0, request.length.min(CHUNK as u64) as usize);
    for granted in granted(device, pd, request) {
        let granted = granted.ok()?;
        for chunk in chunks(device.memory.granted(&granted)) {
            let copy = &mut copy[..chunk.length() as usize];
            if in_call && granted.backing == Backing::Plain {
                chunk.copy_to(Local::of_mut(copy));
            } else {
                let piece = Piece { local: Local::of_mut(copy), remote: chunk.span().address };
                device.own.memory.copy(Direction::FromPeer, &[piece]).ok()?;
            }
            hasher.update(copy);
        }
    }
    Some(hasher.finalize())
}

/// What has become of a source that was good when it was posted. A key that has gone stale is the transport's to report.
pub fn fate(
    device: &Device,
    pd: PdHandle,
    request: &Request,
    chosen: &Chosen,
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
    if freed.any(|block| request.buffers().any(|buffer| overlap(&block, &buffer).is_some())) {
        return Some(Finding::SourceFreed);
    }
    match checksum(device, pd, request, in_call) {
        None => Some(Finding::SourceFreed),
        Some(now) => (now != posted).then_some(Finding::SourceChanged),
    }
}

/// Spoils the buffers of a read or an atomic, which hold nothing that can be relied on until it completes.
pub fn poison(device: &Device, pd: PdHandle, request: &Request) {
    for granted in plain(device, pd, request) {
        tools::check_buffer(granted.span(), true);
        for chunk in chunks(device.memory.granted(&granted)) {
            Local::of(&POISON).first(chunk.length()).copy_to(chunk);
        }
    }
}

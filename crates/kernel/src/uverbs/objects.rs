//! Commands for domains, address handles, memory keys, CQs and SRQs.

use rustix::io::Errno;
use softib_hca::{Access, CompletionChannel, CqHandle, Registration, VerbError, WindowKind};
use zerocopy::transmute;

use super::abi::{AllocMw, CreateAh, CreateCq, CreateSrq, Destination, ModifySrq, RegisterMr};
use super::daemon::IDLE_RING;
use super::{Call, EventCounts, ObjectKind, acknowledgements};

type Outcome = Result<(), VerbError>;

/// A response of two words, followed by the provider's ring.
fn with_ring(words: [u32; 2]) -> [[u32; 2]; 3] {
    let [offset, size]: [[u32; 2]; 2] = transmute!(IDLE_RING);
    [words, offset, size]
}

pub(super) fn alloc_pd(call: &Call<'_>) -> Outcome {
    call.command.respond(call.context.domains.alloc()?)
}

pub(super) fn dealloc_pd(call: &Call<'_>) -> Outcome {
    call.context.dealloc_pd(call.command.read()?)
}

pub(super) fn create_ah(call: &Call<'_>) -> Outcome {
    let CreateAh {
        pd,
        dgid,
        flow_label,
        sgid_index,
        hop_limit,
        traffic_class,
        dlid,
        sl,
        src_path_bits,
        static_rate,
        is_global,
        port,
        ..
    } = call.command.read()?;
    let destination = Destination {
        dgid,
        flow_label,
        dlid,
        reserved: 0,
        sgid_index,
        hop_limit,
        traffic_class,
        sl,
        src_path_bits,
        static_rate,
        is_global,
        port,
    };
    let handle = call.context.addresses.create(pd, destination.into())?;
    // Given 0 for its own number, the provider would look for an Ethernet address.
    call.command.respond([handle.0, handle.0 + 1, 0])
}

pub(super) fn destroy_ah(call: &Call<'_>) -> Outcome {
    call.context.addresses.destroy(call.command.read()?)
}

pub(super) fn register(call: &Call<'_>) -> Outcome {
    let RegisterMr { start, length, hca_va, pd, access } = call.command.read()?;
    let registration =
        Registration { pd, address: start, length, iova: hca_va, access: Access::from_bits_retain(access) };
    let (handle, key) = call.context.keys.register(&registration)?;
    call.command.respond([handle.0, key.0, key.0])
}

pub(super) fn deregister(call: &Call<'_>) -> Outcome {
    call.context.keys.deregister(call.command.read()?)
}

pub(super) fn alloc_window(call: &Call<'_>) -> Outcome {
    let request: AllocMw = call.command.read()?;
    let kind = [WindowKind::Type1, WindowKind::Type2].into_iter().find(|kind| *kind as u8 == request.kind);
    let kind =
        kind.ok_or_else(|| VerbError::invalid(format!("there is no window of type {}", request.kind)))?;
    let (handle, rkey) = call.context.keys.alloc_window(request.pd, kind)?;
    call.command.respond([handle.0, rkey.get()])
}

pub(super) fn dealloc_window(call: &Call<'_>) -> Outcome {
    call.context.keys.dealloc_window(call.command.read()?)
}

pub(super) fn create_channel(call: &Call<'_>) -> Outcome {
    let (channel, fd) = CompletionChannel::new().map_err(|error| VerbError::system("make a pipe", error))?;
    call.command.respond(call.program.add_channel(fd, channel))
}

pub(super) fn create_cq(call: &Call<'_>) -> Outcome {
    let request: CreateCq = call.command.read()?;
    let channel = (request.comp_channel >= 0).then(|| {
        let unknown = || {
            VerbError::new(
                Errno::BADF,
                format!("descriptor {} is not a completion channel", request.comp_channel),
            )
        };
        call.program.channel(request.comp_channel).ok_or_else(unknown)
    });
    call.program.adopt(ObjectKind::Cq, request.user_handle)?;
    let (handle, capacity) = call.context.cqs.create(
        request.cqe,
        request.comp_vector,
        channel.transpose()?,
        request.user_handle,
    )?;
    call.command.respond(with_ring([handle.0, capacity]))
}

pub(super) fn resize_cq(call: &Call<'_>) -> Outcome {
    let [handle, entries] = call.command.read()?;
    call.command.respond(with_ring([call.context.resize_cq(CqHandle(handle), entries)?, 0]))
}

pub(super) fn destroy_cq(call: &Call<'_>) -> Outcome {
    let handle = call.command.read()?;
    let user_handle = call.context.cqs.user_handle(handle)?;
    let read = call.context.cqs.destroy(handle)?;
    acknowledgements::watch(call, ObjectKind::Cq, user_handle, read);
    call.command.respond([read.completion, read.asynchronous])
}

pub(super) fn create_srq(call: &Call<'_>) -> Outcome {
    let request: CreateSrq = call.command.read()?;
    call.program.adopt(ObjectKind::Srq, request.user_handle)?;
    let handle =
        call.context.srqs.create(request.pd, request.max_wr, request.max_sge, request.user_handle)?;
    let granted = call.context.srqs.query(handle)?;
    let ring: [u32; 4] = transmute!(IDLE_RING);
    call.command.respond([[handle.0, granted.max_wr, granted.max_sge, 0], ring])
}

pub(super) fn modify_srq(call: &Call<'_>) -> Outcome {
    const LIMIT: u32 = 1 << 1;
    let request: ModifySrq = call.command.read()?;
    match request.mask {
        0 => Ok(()),
        LIMIT => call.context.srqs.set_limit(request.srq, request.srq_limit),
        _ => Err(VerbError::invalid(
            "only IBV_SRQ_LIMIT can be changed; the device lacks IBV_DEVICE_SRQ_RESIZE",
        )),
    }
}

pub(super) fn query_srq(call: &Call<'_>) -> Outcome {
    let srq = call.context.srqs.query(call.command.read()?)?;
    call.command.respond([srq.max_wr, srq.max_sge, srq.limit, 0])
}

pub(super) fn destroy_srq(call: &Call<'_>) -> Outcome {
    let handle = call.command.read()?;
    let user_handle = call.context.srqs.user_handle(handle)?;
    let read = EventCounts { completion: 0, asynchronous: call.context.srqs.destroy(handle)? };
    acknowledgements::watch(call, ObjectKind::Srq, user_handle, read);
    call.command.respond(read.asynchronous)
}

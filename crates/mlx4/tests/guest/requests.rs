//! What only a guest's kernel asks of an adapter, between two guests that have chosen the same numbers.

use softib_mlx4::abi::command::{Command, Status, opcode};
use softib_mlx4::abi::contexts::{QpContext, RegionContext};
use softib_mlx4::abi::entries::{
    Control, Cqe, FastRegistration, Invalidation, RemoteAddress, cqe_opcode, wqe_opcode,
};
use softib_pci::Function;

use crate::driver::*;
use crate::fabric::Fabric;

const FLUSHED: u8 = 0x05;
const BAD_REGISTRATION: u8 = 0x06;
const REMOTE_ACCESS: u8 = 0x13;
const RNR_RETRIES: u8 = 0x16;
const FAST_KEY: u32 = KEYS[2] + 7;
const IOVA: u64 = 0x7000_0ffe;

struct Pair {
    guests: [Driver; 2],
    polled: [u64; 2],
    fabric: Fabric,
}

impl Pair {
    fn connect(qp: usize) -> Self {
        let fabric = Fabric::start();
        let [mut a, mut b] = ["node1", "node4"].map(|host| Driver::open(fabric.directory(), host));
        a.connect(qp, b.lid);
        b.connect(qp, a.lid);
        Self { guests: [a, b], polled: [0; 2], fabric }
    }

    #[track_caller]
    fn poll(&mut self, side: usize) -> Cqe {
        let (at, [a, b]) = (CQ + 32 * self.polled[side], &mut self.guests);
        let (own, other) = if side == 0 { (a, b) } else { (b, a) };
        own.work_until(|own| other.adapter.work().is_ok() && own.read::<1>(at + 31)[0] >> 7 == 0);
        self.polled[side] += 1;
        Cqe::parse(&own.read(at))
    }

    /// Returns the syndrome of its completion.
    #[track_caller]
    fn request(&mut self, (side, qp): (usize, usize), (opcode, detail): (u8, u32), segments: &[u8]) -> u8 {
        self.guests[side].post_send(
            qp,
            Control { opcode, detail, is_signalled: true, ..Control::default() },
            segments,
        );
        self.poll(side).syndrome
    }

    /// The second guest's, of the last two bytes of one page and the first two of an earlier one.
    fn register(&mut self) -> u8 {
        self.guests[1].write(DATA, [DATA + 5 * PAGE, DATA + 2 * PAGE].map(u64::to_be_bytes).as_flattened());
        let region = FastRegistration {
            rights: ALL_RIGHTS,
            key: FAST_KEY,
            page_list: DATA,
            start: IOVA,
            length: 4,
            page_shift: 12,
        };
        self.request((1, RC), (wqe_opcode::FAST_REGISTER, 0), &region.emit())
    }

    fn write(&mut self, rkey: u32, address: u64) -> u8 {
        self.guests[0].write(DATA, b"abcd");
        let segments = [RemoteAddress { address, rkey }.emit(), buffer(KEYS[0], DATA, 4)].concat();
        self.request((0, RC), (wqe_opcode::WRITE, 0), &segments)
    }

    fn failures(&self) -> String {
        softib_daemon::log::messages(self.fabric.directory(), softib_daemon::log::Level::Failure).join("\n")
    }
}

#[test]
fn a_fast_registration_joins_scattered_pages_until_a_peer_invalidates_it() {
    let mut pair = Pair::connect(RC);
    assert_eq!([pair.register(), pair.write(FAST_KEY, IOVA)], [0, 0]);
    assert_eq!([DATA + 6 * PAGE - 2, DATA + 2 * PAGE].map(|at| pair.guests[1].read(at)), [*b"ab", *b"cd"]);
    pair.guests[1].post_receive(RC, &[]);
    assert_eq!(pair.request((0, RC), (wqe_opcode::SEND_WITH_INVALIDATE, FAST_KEY), &[]), 0);
    let received = pair.poll(1);
    assert_eq!((received.opcode, received.detail), (cqe_opcode::RECEIVE_WITH_INVALIDATE, FAST_KEY));
    assert_eq!(pair.write(FAST_KEY, IOVA), REMOTE_ACCESS);
    while !pair.failures().contains("whose fast-registered region has been invalidated") {
        std::thread::yield_now();
    }
}

#[test]
fn a_region_must_be_invalidated_before_it_is_registered_again() {
    let mut pair = Pair::connect(RC);
    let invalidate = |pair: &mut Pair| {
        pair.request((1, RC), (wqe_opcode::INVALIDATE, 0), &Invalidation { key: FAST_KEY }.emit())
    };
    assert_eq!([pair.register(), invalidate(&mut pair), invalidate(&mut pair), pair.register()], [0; 4]);
    assert_eq!([pair.register(), invalidate(&mut pair)], [BAD_REGISTRATION, FLUSHED]);
}

#[test]
fn a_peer_cannot_use_the_kernels_own_key() {
    let mut pair = Pair::connect(RC);
    assert_eq!(pair.write(KEYS[0], DATA), REMOTE_ACCESS);
    assert_eq!(pair.guests[1].read(DATA), [0; 4]);
}

#[test]
fn a_region_over_every_address_reaches_only_ram() {
    let mut pair = Pair::connect(RC);
    let region = RegionContext::parse(&pair.guests[1].mailbox_for(opcode::SW2HW_MPT, 2).try_into().unwrap());
    let region = RegionContext { rotated_key: 5, rights: ALL_RIGHTS, ..region };
    assert_eq!(pair.guests[1].command(opcode::SW2HW_MPT, 5, &region.emit()), 0);
    assert_eq!([pair.write(0x500, RAM - 4), pair.write(0x500, RAM)], [0, REMOTE_ACCESS]);
    pair.guests[1].assert_only_ram_was_written();
}

#[test]
fn queues_cannot_outgrow_their_guest() {
    let (mut pair, number) = (Pair::connect(RC), qpn(WITH_SRQ).get());
    let guest = &mut pair.guests[0];
    let context = QpContext::parse(&guest.mailbox_for(opcode::RST2INIT_QP, number).try_into().unwrap());
    for (sq_log_size, status) in [(15, Status::LimitExceeded as u8), (10, 0)] {
        assert_eq!(
            guest.command(opcode::RST2INIT_QP, number, &QpContext { sq_log_size, ..context }.emit()),
            status
        );
    }
}

#[test]
fn a_region_that_is_changed_in_place_takes_effect_when_the_driver_says() {
    let mut pair = Pair::connect(RC);
    let (target, entry) = (&mut pair.guests[1], REGIONS + 3 * 64);
    target.order(opcode::HW2SW_MPT, 3);
    target.write(
        entry,
        &RegionContext { status: 0, start: 0x9000, ..RegionContext::parse(&target.read(entry)) }.emit(),
    );
    target.order(opcode::SYNC_TPT, 0);
    assert_eq!([pair.write(KEYS[1], 0x9000), pair.write(KEYS[1], DATA)], [0, REMOTE_ACCESS]);
    assert_eq!(pair.guests[1].read(DATA), *b"abcd");
}

/// The QPs have an `rnr_retry` of 0, so one false "no receive" would fail the send.
#[test]
fn a_receive_that_rang_no_doorbell_is_found_at_the_first_try() {
    for qp in [RC, WITH_SRQ] {
        let mut pair = Pair::connect(qp);
        for round in 0..2 * DEPTH {
            pair.guests[0].write(DATA, &round.to_be_bytes());
            pair.guests[1].post_receive(qp, &buffer(KEYS[1], DATA, 2));
            assert_eq!(pair.request((0, qp), (wqe_opcode::SEND, 0), &buffer(KEYS[1], DATA, 2)), 0);
            assert_eq!(pair.poll(1).wqe_index % DEPTH, round % DEPTH);
            assert_eq!(pair.guests[1].read(DATA), round.to_be_bytes());
        }
        assert_eq!(pair.request((0, qp), (wqe_opcode::SEND, 0), &[]), RNR_RETRIES);
    }
}

/// Linux drains a QP in this way before it destroys one.
#[test]
fn a_receive_that_is_posted_after_the_error_is_flushed() {
    let mut pair = Pair::connect(RC);
    pair.guests[0].order(opcode::TO_ERR_QP, qpn(RC).get());
    for _ in 0..2 {
        pair.guests[0].post_receive(RC, &[]);
        assert_eq!(pair.poll(0).syndrome, FLUSHED);
    }
}

#[test]
fn a_command_that_cannot_be_done_has_the_right_status() {
    let mut pair = Pair::connect(RC);
    for (opcode, modifier, input, status) in [
        (0x65, 0, MAILBOX, Status::BadOpcode),
        (opcode::HW2SW_CQ, 77, MAILBOX, Status::BadResource),
        (opcode::INIT2RTR_QP, qpn(RC).get(), MAILBOX, Status::BadQpState),
        (opcode::SW2HW_CQ, 2, RAM - 8, Status::BadParameter),
        (opcode::QUERY_PORT, 2, MAILBOX, Status::BadParameter),
    ] {
        assert_eq!(
            pair.guests[0].execute(Command { opcode, modifier, input, ..Command::default() }),
            status as u8
        );
    }
}

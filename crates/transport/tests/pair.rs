//! A requester and a responder on a virtual clock, over a link that loses, repeats and reorders packets.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;
use softib_transport::*;
use softib_wire::packet::{Aeth, AtomicEth, Body, Headers, Place, Reth, Trailer};
use softib_wire::transport::{Psn, Qpn};
use softib_wire::{Mtu, Pkey};

const KEY: u32 = 7;
const MEMORY: usize = 1 << 14;
const LATENCY: Duration = Duration::from_micros(5);
const PATIENT: Retries =
    Retries { timeout: Some(Duration::from_micros(500)), retry_count: 200, rnr_retry: 7 };

#[derive(Default)]
struct Host {
    memory: Vec<u8>,
    counter: u64,
    receives: u32,
    partial: Vec<u8>,
    received: Vec<(Vec<u8>, Option<Trailer>)>,
}

impl Host {
    fn range(&mut self, target: &Reth) -> Result<&mut [u8], Refusal> {
        let rest = self.memory.get_mut(target.address as usize..).filter(|_| target.rkey == KEY);
        rest.and_then(|rest| rest.get_mut(..target.length as usize)).ok_or(Refusal::Nak(Nak::Access))
    }

    fn require_receive(&self) -> Result<(), Refusal> {
        if self.receives == 0 { Err(Refusal::NotReady(3)) } else { Ok(()) }
    }

    fn deliver(&mut self, bytes: Vec<u8>, end: Delivery) {
        self.receives -= 1;
        self.received.push((bytes, end.trailer));
    }
}

impl Target for Host {
    fn receive(&mut self, offset: u32, bytes: &[u8], end: Option<Delivery>) -> Result<(), Refusal> {
        self.require_receive()?;
        assert!(offset == 0 || offset as usize == self.partial.len());
        self.partial.splice(offset as usize.., bytes.iter().copied());
        end.into_iter().for_each(|end| self.deliver(self.partial.clone(), end));
        Ok(())
    }

    fn write(
        &mut self,
        target: &Reth,
        offset: u32,
        bytes: &[u8],
        end: Option<Delivery>,
    ) -> Result<(), Refusal> {
        end.map_or(Ok(()), |_| self.require_receive())?;
        self.range(target)?[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        end.into_iter().for_each(|end| self.deliver(Vec::new(), end));
        Ok(())
    }

    fn read(&mut self, source: &Reth, bytes: &mut [u8]) -> Result<(), Refusal> {
        bytes.copy_from_slice(&self.range(source)?[..bytes.len()]);
        Ok(())
    }

    fn update(&mut self, _: &Body, _: &[u8]) -> Result<u64, Refusal> {
        self.counter += 1;
        Ok(self.counter - 1)
    }
}

struct Pair {
    requester: Requester,
    responder: Responder,
    host: Host,
    /// Of each work: what it sends, or what it has fetched.
    buffers: Vec<Vec<u8>>,
    now: Instant,
    /// By when they arrive, and in which order they were sent.
    link: BTreeMap<(Instant, u64), Vec<u8>>,
    carried: u64,
    /// How many in a hundred are lost, and as many again repeated and delayed.
    damage: u8,
    posts_receives: bool,
    random: Rng,
}

impl Pair {
    fn new(seed: u64, is_reliable: bool, retries: Retries, damage: u8) -> Self {
        let mut random = Rng::with_seed(seed);
        let connection =
            Connection { is_reliable, mtu: Mtu::B256, pkey: Pkey::DEFAULT, dest_qpn: Qpn::new(9) };
        // The PSNs soon wrap.
        let (start, reads) = (Psn::new(0xff_ffff - random.u32(..200)), random.u8(1..=4));
        Self {
            requester: Requester::new(
                connection,
                start,
                retries,
                Window { packets: random.u32(1..=40), reads, longest_read: random.u32(1..=30) },
            ),
            responder: Responder::new(connection, start, reads),
            host: Host { memory: vec![0; MEMORY], ..Host::default() },
            buffers: Vec::new(),
            now: Instant::now(),
            link: BTreeMap::new(),
            carried: 0,
            damage,
            posts_receives: true,
            random,
        }
    }

    fn post(&mut self, operation: Operation, buffer: Vec<u8>) {
        // A write must not overtake a read of the same bytes.
        let has_fence = matches!(operation, Operation::Write(..));
        self.requester.post(Work { operation, is_solicited: false, has_fence });
        self.buffers.push(buffer);
    }

    fn carry(&mut self, packet: Vec<u8>) {
        let mut happens = || self.random.u8(..100) < self.damage;
        let (is_lost, is_repeated, is_delayed) = (happens(), happens(), happens());
        for copy in u32::from(is_lost)..=u32::from(is_repeated) {
            let delay = if is_delayed { self.random.u32(1..40) } else { 1 } + copy;
            self.link.insert((self.now + delay * LATENCY, self.carried), packet.clone());
            self.carried += 1;
        }
    }

    /// Gives the responder a request with no payload, and returns its answer.
    fn run_responder(&mut self, request: &Headers) -> Headers {
        let mut answer = Vec::new();
        self.responder.handle_request(request, &[], &mut self.host).unwrap();
        assert!(self.responder.poll_transmit(&mut self.host, &mut answer).unwrap());
        Headers::parse(&answer).unwrap().0
    }

    /// Until nothing is left to happen.
    fn run(&mut self) {
        loop {
            while let Some(Outgoing { headers, work, payload }) = self.requester.poll_transmit(self.now) {
                let (mut packet, part) = (Vec::new(), payload.start as usize..payload.end as usize);
                headers.emit(part.len(), &mut packet).copy_from_slice(&self.buffers[work as usize][part]);
                self.carry(packet);
            }
            let arrival = self.link.keys().next().map(|(at, _)| *at);
            // Answers to what arrives together leave together.
            let mut packet = Vec::new();
            if arrival != Some(self.now) && self.responder.poll_transmit(&mut self.host, &mut packet).unwrap()
            {
                self.carry(packet);
                continue;
            }
            let Some(next) = arrival.into_iter().chain(self.requester.poll_timeout()).min() else { return };
            self.now = next;
            self.requester.handle_timeout(next);
            self.host.receives +=
                u32::from(self.posts_receives && self.host.receives == 0 && self.random.bool());
            if arrival == Some(next) {
                let (_, packet) = self.link.pop_first().unwrap();
                self.arrive(&packet);
            }
        }
    }

    fn arrive(&mut self, packet: &[u8]) {
        let Ok((headers, payload)) = Headers::parse(packet) else { return };
        self.responder.handle_request(&headers, payload, &mut self.host).unwrap();
        match self.requester.handle_answer(&headers, payload.len(), self.now) {
            Some(Landing::Payload(work, offset)) => {
                assert_eq!(
                    self.buffers[work as usize].len(),
                    offset as usize,
                    "each byte lands once, and in order"
                );
                self.buffers[work as usize].extend(payload);
            }
            Some(Landing::Word(work, found)) => self.buffers[work as usize].extend(found.to_be_bytes()),
            None => {}
        }
    }

    /// Posts random work. Returns the host as it should end, and the buffers.
    fn post_mixture(&mut self, count: u32) -> (Host, Vec<Vec<u8>>) {
        let (mut host, mut buffers) =
            (Host { memory: vec![0; MEMORY], receives: count, ..Host::default() }, Vec::new());
        for number in 0..count {
            let length = [0, 1, 256, 512, self.random.u32(..4000)][self.random.usize(..5)];
            let mut bytes = vec![0; length as usize];
            self.random.fill(&mut bytes);
            let target = Reth { address: self.random.u64(..10_000), rkey: KEY, length };
            let data = self.random.bool().then_some(number.to_be_bytes());
            let end = Delivery { trailer: data.map(Trailer::Immediate), is_solicited: false };
            let operation = [
                Operation::Send(length, end.trailer),
                Operation::Write(target, data),
                Operation::Read(target),
                Operation::FetchAdd(AtomicEth::default()),
            ][self.random.usize(..4)];
            let sent = match operation {
                Operation::Send(..) => host.receive(0, &bytes, Some(end)).map(|()| bytes.clone()),
                Operation::Write(..) => {
                    host.write(&target, 0, &bytes, data.map(|_| end)).map(|()| bytes.clone())
                }
                Operation::Read(_) => host.read(&target, &mut bytes).map(|()| Vec::new()),
                _ => host
                    .update(&Body::Read(target), &[])
                    .map(|found| bytes = found.to_be_bytes().into())
                    .map(|()| Vec::new()),
            };
            self.post(operation, sent.unwrap());
            buffers.push(bytes);
        }
        (host, buffers)
    }
}

#[test]
fn every_byte_arrives_once_and_in_order_and_no_atomic_runs_twice() {
    for seed in 0..1000 {
        let mut pair = Pair::new(seed, true, PATIENT, [0, 1, 5, 20][seed as usize % 4]);
        let (host, buffers) = pair.post_mixture(60);
        pair.run();
        let ends = (pair.requester.failure(), pair.responder.failure(), pair.requester.succeeded());
        assert_eq!(ends, (None, None, 60), "seed {seed}");
        assert!(pair.host.received == host.received && pair.host.memory == host.memory, "seed {seed}");
        assert!(pair.buffers == buffers && pair.host.counter == host.counter, "seed {seed}");
        assert_eq!(pair.requester.next_psn(), pair.responder.expected());
    }
}

#[test]
fn an_unreliable_message_arrives_whole_or_not_at_all() {
    let mut pair = Pair::new(1, false, PATIENT, 5);
    pair.host.receives = 1000;
    (0..200).for_each(|number| pair.post(Operation::Send(1000, None), vec![number; 1000]));
    pair.run();
    assert_eq!(pair.requester.succeeded(), 200);
    assert!((50..200).contains(&pair.host.received.len()));
    assert!(pair.host.received.iter().all(|(bytes, _)| *bytes == [bytes[0]; 1000]));
}

#[test]
fn a_dead_link_fails_after_each_retry_has_waited_its_timeout() {
    let mut pair = Pair::new(1, true, Retries { retry_count: 3, ..PATIENT }, 0);
    pair.post(Operation::Send(0, None), Vec::new());
    let (start, mut tries) = (pair.now, 0);
    while pair.requester.poll_transmit(pair.now).is_some() {
        (pair.now, tries) = (pair.requester.poll_timeout().unwrap(), tries + 1);
        pair.requester.handle_timeout(pair.now);
    }
    assert_eq!((pair.requester.failure(), tries), (Some(Failure::RetriesExceeded), 4));
    assert_eq!(pair.now - start, 4 * PATIENT.timeout.unwrap());
}

#[test]
fn a_refusal_fails_the_work_that_it_is_for_and_none_before() {
    let good = Reth { address: 0, rkey: KEY, length: 600 };
    for (operation, failure) in [
        (Operation::Write(Reth { rkey: 8, ..good }, None), Failure::Refused(Nak::Access)),
        (Operation::Read(Reth { address: MEMORY as u64 - 599, ..good }), Failure::Refused(Nak::Access)),
        (Operation::Send(600, None), Failure::RnrRetriesExceeded),
    ] {
        let mut pair = Pair::new(1, true, Retries { rnr_retry: 2, ..PATIENT }, 0);
        pair.posts_receives = false;
        pair.post(Operation::Read(good), Vec::new());
        [Operation::Write(good, None), operation].into_iter().for_each(|it| pair.post(it, vec![1; 600]));
        pair.run();
        assert_eq!((pair.requester.succeeded(), pair.requester.failure()), (2, Some(failure)));
    }
}

#[test]
fn no_ack_has_the_psn_of_a_read() {
    let (mut pair, range) = (Pair::new(1, true, PATIENT, 0), Reth { address: 0, rkey: KEY, length: 0 });
    let request = |pair: &mut Pair, operation| {
        pair.post(operation, Vec::new());
        let headers = pair.requester.poll_transmit(pair.now).unwrap().headers;
        pair.run_responder(&headers);
        headers
    };
    let write = request(&mut pair, Operation::Write(range, None));
    request(&mut pair, Operation::Read(range));
    let answer = pair.run_responder(&write);
    assert!(matches!(answer.body, Body::Acknowledge(_)) && answer.psn == write.psn, "{answer:?}");
}

#[test]
fn an_empty_read_response_completes_an_atomic_write() {
    let mut pair = Pair::new(1, true, PATIENT, 0);
    pair.post(Operation::AtomicWrite(Reth { address: 0, rkey: KEY, length: 8 }), vec![0; 8]);
    let request = pair.requester.poll_transmit(pair.now).unwrap().headers;
    let answer = Headers { body: Body::ReadResponse(Place::Only, Some(Aeth::default())), ..request };
    assert_eq!(pair.requester.handle_answer(&answer, 0, pair.now), None);
    assert_eq!((pair.requester.succeeded(), pair.requester.failure()), (1, None));
}

#[test]
fn forged_packets_stop_neither_end_from_coming_to_rest() {
    for seed in 0..2000 {
        let mut pair = Pair::new(seed, seed % 4 != 0, Retries { retry_count: 2, ..PATIENT }, 0);
        let first = pair.responder.expected();
        (0..8).for_each(|_| pair.post(Operation::Send(600, None), vec![0; 600]));
        for forged in 0..40 {
            let mut packet = vec![0; 12 + [0, 4, 16, 28, 256, 272][pair.random.usize(..6)]];
            (packet[0], packet[8]) = (pair.random.u8(..0x30), pair.random.u8(..));
            packet[9..12].copy_from_slice(&first.after(pair.random.u32(..12)).get().to_be_bytes()[1..]);
            packet
                .iter_mut()
                .skip(12)
                .take(16)
                .for_each(|byte| *byte = [0, 0, 1, 7, 0x21, 0xff][pair.random.usize(..6)]);
            pair.link.insert((pair.now + forged * LATENCY / 4, u64::MAX - u64::from(forged)), packet);
        }
        pair.run();
        assert!(pair.requester.succeeded() == 8 || pair.requester.failure().is_some(), "seed {seed}");
    }
}

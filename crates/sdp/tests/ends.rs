//! Two ends of a connection, whose steps a seed puts in order.

use std::collections::{BTreeSet, VecDeque};
use std::net::Ipv4Addr;

use fastrand::Rng;
use softib_sdp::{Hello, HelloAck, Readable, Receives, Region, Settings, Stream, Violation};
use softib_wire::cm::IpHeader;

const SOURCE: Region = Region { length: 600, rkey: 7, address: 0x1000 };

struct End {
    stream: Stream,
    receives: Receives,
    source: Vec<u8>,
    sink: Vec<u8>,
    to_write: VecDeque<u8>,
    written: Vec<u8>,
    read: Vec<u8>,
    is_reading: bool,
    /// Messages that have landed in this end's receives.
    landed: VecDeque<Vec<u8>>,
    fetching: Option<Region>,
    /// The types of the messages that it has sent.
    kinds: BTreeSet<u8>,
}

fn pair(rng: &mut Rng, lengths: [usize; 2]) -> [End; 2] {
    let receives = [(); 2].map(|()| Receives { count: rng.u16(4..12), size: rng.u32(33..100) });
    [0, 1].map(|side| {
        let (own, peers, sink_size) = (receives[side], receives[1 - side], [0, 150, 600][rng.usize(..3)]);
        End {
            stream: Stream::new(Settings { own, peers, source: SOURCE, sink_size, longest_buffered: 200 }),
            receives: own,
            source: vec![0; SOURCE.length as usize],
            sink: vec![0; sink_size as usize],
            to_write: (0..lengths[side]).map(|_| rng.u8(..)).collect(),
            written: Vec::new(),
            read: Vec::new(),
            is_reading: true,
            landed: VecDeque::new(),
            fetching: None,
            kinds: BTreeSet::new(),
        }
    })
}

const STEPS: usize = 6;

impl End {
    /// Tries one kind of step, and returns whether anything happened.
    fn step(&mut self, other: &mut End, kind: usize, rng: &mut Rng) -> bool {
        match kind {
            0 => self.write(rng),
            1 => self.send(other),
            2 => self.landed.pop_front().map(|bytes| self.stream.handle_message(&bytes).unwrap()).is_some(),
            3 => self.stream.poll_read().map(|region| self.fetching = Some(region)).is_some(),
            4 => self.fetch(other),
            _ => self.is_reading && self.consume(rng),
        }
    }

    fn write(&mut self, rng: &mut Rng) -> bool {
        if !self.stream.is_writable() {
            return false;
        }
        let most = if rng.bool() { 40 } else { self.source.len() };
        let length = rng.usize(1..=most).min(self.to_write.len());
        rng.fill(&mut self.source);
        self.source.iter_mut().zip(self.to_write.drain(..length)).for_each(|(slot, byte)| *slot = byte);
        self.written.extend(&self.source[..length]);
        self.stream.write(length as u32);
        if self.to_write.is_empty() {
            self.stream.finish();
        }
        true
    }

    fn send(&mut self, other: &mut End) -> bool {
        let mut message = vec![0; self.receives.size as usize];
        let Some(length) = self.stream.poll_message(&self.source, &mut message) else { return false };
        assert!(length <= other.receives.size as usize, "the message is longer than its receive");
        assert!(other.landed.len() < other.receives.count.into(), "no receive is posted");
        self.kinds.insert(message[0]);
        other.landed.push_back(message[..length].to_vec());
        true
    }

    fn fetch(&mut self, other: &End) -> bool {
        let Some(Region { length, rkey, address }) = self.fetching.take() else { return false };
        assert_eq!(rkey, SOURCE.rkey);
        let bytes = &other.source[(address - SOURCE.address) as usize..][..length as usize];
        self.sink[..bytes.len()].copy_from_slice(bytes);
        self.stream.handle_read();
        true
    }

    fn consume(&mut self, rng: &mut Rng) -> bool {
        let bytes = match self.stream.readable() {
            None => return false,
            Some(Readable::Bytes(bytes)) => bytes,
            Some(Readable::Sink(range)) => &self.sink[range],
        };
        let count = rng.usize(1..=2 * bytes.len()).min(bytes.len());
        self.read.extend(&bytes[..count]);
        self.stream.consume(count);
        true
    }
}

/// Runs until neither end can do anything. Some steps are far likelier than others, so that queues fill.
fn settle([one, other]: &mut [End; 2], rng: &mut Rng) {
    let odds = [(); 2 * STEPS].map(|()| [1, 1, 4, 20][rng.usize(..4)]);
    for _ in 0..100_000 {
        let mut order = Vec::from_iter(0..2 * STEPS);
        order.sort_by_cached_key(|step| rng.u32(..1000) / odds[*step]);
        let has_moved = order.into_iter().any(|step| match step.checked_sub(STEPS) {
            None => one.step(other, step, rng),
            Some(step) => other.step(one, step, rng),
        });
        if !has_moved {
            return;
        }
    }
    panic!("the ends answer each other for ever");
}

fn has_delivered(from: &End, to: &End) -> bool {
    from.to_write.is_empty() && to.read == from.written && to.stream.peer_has_finished()
}

#[test]
fn every_byte_arrives_once_and_in_order() {
    let mut kinds = BTreeSet::new();
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let lengths = [rng.usize(..6000), rng.usize(..6000)];
        let mut ends = pair(rng, lengths);
        settle(&mut ends, rng);
        let [one, other] = &ends;
        assert!(has_delivered(one, other) && has_delivered(other, one), "seed {seed}");
        assert!(one.stream.is_over() && other.stream.is_over(), "seed {seed}");
        kinds.extend(&one.kinds);
    }
    // DisConn, SendSm, RdmaRdCompl, SrcAvail and Data.
    assert_eq!(kinds, BTreeSet::from([0x02, 0x04, 0x06, 0xfe, 0xff]));
}

#[test]
fn a_reader_that_stops_holds_up_only_its_own_direction() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let mut ends = pair(rng, [4000; 2]);
        ends.iter_mut().for_each(|end| end.is_reading = false);
        settle(&mut ends, rng);
        assert!(ends.iter().all(|end| !end.to_write.is_empty()), "seed {seed}");
        ends[1].is_reading = true;
        settle(&mut ends, rng);
        assert!(has_delivered(&ends[0], &ends[1]) && !ends[1].stream.is_over(), "seed {seed}");
        ends[0].is_reading = true;
        settle(&mut ends, rng);
        assert!(has_delivered(&ends[1], &ends[0]), "seed {seed}");
    }
}

#[test]
fn an_abort_is_not_taken_for_the_end_of_the_stream() {
    let rng = &mut Rng::with_seed(1);
    let mut ends = pair(rng, [5000, 0]);
    let [one, other] = &mut ends;
    assert!(one.write(rng) && one.send(other));
    one.stream.abort();
    settle(&mut ends, rng);
    let [one, other] = &ends;
    assert!(one.kinds.contains(&0x03) && one.stream.is_over() && other.stream.is_over());
    assert!(
        !other.stream.peer_has_finished() && one.written.starts_with(&other.read) && !other.read.is_empty()
    );
}

fn message(mid: u8, sequence: u32, body: &[u8]) -> Vec<u8> {
    let words = [16 + body.len() as u32, sequence, 0].map(u32::to_be_bytes);
    [&[mid, 0, 0, 8], words.as_flattened(), body].concat()
}

fn fresh() -> Stream {
    let own = Receives { count: 4, size: 64 };
    Stream::new(Settings { own, peers: own, source: SOURCE, sink_size: 100, longest_buffered: 200 })
}

#[test]
fn what_the_protocol_forbids_is_named() {
    let data = |sequence| message(0xff, sequence, b"x");
    for (messages, violation) in [
        (vec![vec![0xff; 15]], Violation::Length(15)),
        (vec![[data(1), vec![0]].concat()], Violation::Length(18)),
        (vec![data(2)], Violation::Sequence(2)),
        (vec![data(1), data(2), data(3)], Violation::Credit),
        (vec![message(0x02, 1, &[]), data(2)], Violation::OutOfTurn(0xff)),
        (vec![message(0x06, 1, &[0, 0, 0, 1])], Violation::OutOfTurn(0x06)),
        (vec![message(0xfd, 1, &[0; 20])], Violation::Unsupported(0xfd)),
    ] {
        let mut stream = fresh();
        assert_eq!(messages.iter().try_for_each(|bytes| stream.handle_message(bytes)), Err(violation));
    }
}

#[test]
fn a_request_for_larger_receives_is_answered_with_their_size() {
    let (mut stream, mut answer) = (fresh(), [0; 64]);
    stream.handle_message(&message(0x0b, 1, &[0, 1, 0, 0])).unwrap();
    let length = stream.poll_message(&[], &mut answer).unwrap();
    assert_eq!(answer[..length], [0x0c, 0, 0, 4, 0, 0, 0, 20, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 64]);
}

#[test]
fn damaged_messages_never_cause_a_panic() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let [mut one, mut other] = pair(rng, [3000; 2]);
        for _ in 0..300 {
            std::mem::swap(&mut one, &mut other);
            let _ = (one.write(rng), one.consume(rng), one.stream.poll_read(), one.stream.handle_read());
            let mut bytes = vec![0; one.receives.size as usize];
            let Some(length) = one.stream.poll_message(&one.source, &mut bytes) else { continue };
            if rng.u8(..10) == 0 {
                bytes[rng.usize(..length.min(32))] = rng.u8(..);
            }
            if other.stream.handle_message(&bytes[..length]).is_err() {
                break;
            }
        }
    }
}

#[test]
fn a_hello_has_its_fields_in_their_places() {
    let [source, destination] = [1, 9].map(|host| Ipv4Addr::new(10, 77, 0, host).into());
    let receives = Receives { count: 32, size: 4096 };
    let hello = Hello { addresses: IpHeader { source, source_port: 0x1234, destination }, receives };
    let bytes = hello.emit();
    assert_eq!(bytes[..8], [0, 0, 0, 32, 0, 0, 0, 92]);
    assert_eq!(bytes[16..32], [0x22, 0x40, 0, 1, 0, 0, 16, 0, 0, 0, 16, 0, 0x12, 0x34, 0, 0]);
    assert_eq!([&bytes[44..48], &bytes[60..64]], [[10, 77, 0, 1], [10, 77, 0, 9]]);
    assert_eq!(Hello::parse(&bytes), Ok(hello));
    assert_eq!(HelloAck::parse(&HelloAck(receives).emit()), Ok(HelloAck(receives)));

    let with = |index: usize, byte| Hello::parse(&[&bytes[..index], &[byte], &bytes[index + 1..]].concat());
    assert_eq!(with(16, 0x11), Err(Violation::Version(1)));
    assert_eq!(with(17, 0x50), Err(Violation::Addresses));
    assert_eq!([with(3, 2), with(26, 0)], [Err(Violation::Receives); 2]);
    assert_eq!(Hello::parse(&bytes[..60]), Err(Violation::Length(60)));
}

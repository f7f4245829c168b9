//! A packet's transport headers, from its BTH to its payload (IBA 9.2 and 9.3).

use std::fmt;

use super::{Bth, Place, opcode};
use crate::Pkey;
use crate::layout::layout;
use crate::transport::{Psn, Qpn};

layout! {
    /// What a write or a read names.
    pub struct Reth[16] {
        address: u64 = (0, 64),
        rkey: u32 = (64, 32),
        length: u32 = (96, 32),
    }
}

layout! {
    pub struct AtomicEth[28] {
        address: u64 = (0, 64),
        rkey: u32 = (64, 32),
        swap_or_add: u64 = (96, 64),
        compare: u64 = (160, 64),
    }
}

layout! {
    /// A responder's aeth.
    pub struct Aeth[4] {
        syndrome: u8 = (0, 8),
        /// How many messages it has completed.
        msn: u32 = (8, 24),
    }
}

layout! {
    pub struct Deth[8] {
        qkey: u32 = (0, 32),
        source: Qpn = (40, 24),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Headers {
    /// RC, and otherwise UC or UD.
    pub is_reliable: bool,
    pub pkey: Pkey,
    pub dest_qpn: Qpn,
    pub psn: Psn,
    pub is_solicited: bool,
    pub wants_ack: bool,
    pub body: Body,
}

/// Immediate data, in the wire's order.
pub type Immediate = [u8; 4];

/// What only the last packet of a send can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trailer {
    Immediate(Immediate),
    Invalidate(u32),
}

/// An opcode, with the headers that it calls for. An optional one is there only where the packet's place has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    Send(Place, Option<Trailer>),
    Write(Place, Option<Reth>, Option<Immediate>),
    AtomicWrite(Reth),
    Read(Reth),
    CompareSwap(AtomicEth),
    FetchAdd(AtomicEth),
    Datagram(Deth, Option<Immediate>),
    ReadResponse(Place, Option<Aeth>),
    Acknowledge(Aeth),
    /// With what the word held.
    AtomicAcknowledge(Aeth, u64),
}

/// Why bytes are no packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    CutShort,
    Opcode(u8),
    Padding,
    Version(u8),
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CutShort => f.write_str("it ends within its headers"),
            Self::Opcode(code) => write!(f, "it has the unknown opcode {code:#x}"),
            Self::Version(version) => write!(f, "its transport version is {version}, not 0"),
            Self::Padding => f.write_str("its payload and padding are not whole words"),
        }
    }
}

impl Body {
    /// Whether a responder sends it.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::ReadResponse(..) | Self::Acknowledge(_) | Self::AtomicAcknowledge(..))
    }

    fn parse(code: u8, rest: &mut &[u8]) -> Result<Self, Malformed> {
        use opcode::*;
        const PLACES: [Place; 4] = [Place::First, Place::Middle, Place::Last, Place::Only];
        let (service, operation) = (code & 0xe0, code & 0x1f);
        let among = |codes: [u8; 4]| {
            codes.into_iter().zip(PLACES).find(|(it, _)| *it == operation).map(|(_, place)| place)
        };
        let is_connected = service == RC || service == UC;
        Ok(if service == UD && [SEND, SEND_WITH_IMMEDIATE].map(among).contains(&Some(Place::Only)) {
            Self::Datagram(Deth::parse(take(rest)?), take_if(among(SEND).is_none(), rest)?.copied())
        } else if let Some(place) = among(SEND).filter(|_| is_connected) {
            Self::Send(place, None)
        } else if let Some(place) = among(SEND_WITH_IMMEDIATE).filter(|_| is_connected) {
            Self::Send(place, Some(Trailer::Immediate(*take(rest)?)))
        } else if let Some(place) = among(WRITE).or(among(WRITE_WITH_IMMEDIATE)).filter(|_| is_connected) {
            let target = take_if(place.begins(), rest)?.map(Reth::parse);
            Self::Write(place, target, take_if(among(WRITE).is_none(), rest)?.copied())
        } else if service != RC {
            return Err(Malformed::Opcode(code));
        } else if let Some(place) = among(SEND_WITH_INVALIDATE) {
            Self::Send(place, Some(Trailer::Invalidate(u32::from_be_bytes(*take(rest)?))))
        } else if let Some(place) = among(READ_RESPONSE) {
            Self::ReadResponse(place, take_if(place != Place::Middle, rest)?.map(Aeth::parse))
        } else {
            match operation {
                READ => Self::Read(Reth::parse(take(rest)?)),
                ATOMIC_WRITE => Self::AtomicWrite(Reth::parse(take(rest)?)),
                COMPARE_SWAP => Self::CompareSwap(AtomicEth::parse(take(rest)?)),
                FETCH_ADD => Self::FetchAdd(AtomicEth::parse(take(rest)?)),
                ACKNOWLEDGE => Self::Acknowledge(Aeth::parse(take(rest)?)),
                ATOMIC_ACKNOWLEDGE => {
                    Self::AtomicAcknowledge(Aeth::parse(take(rest)?), u64::from_be_bytes(*take(rest)?))
                }
                _ => return Err(Malformed::Opcode(code)),
            }
        })
    }

    /// Appends its headers, and returns the low five bits of its opcode.
    fn emit(&self, out: &mut Vec<u8>) -> u8 {
        use opcode::*;
        let (first, second, code): (&[u8], &[u8], _) = match *self {
            Self::Send(place, None) => (&[], &[], SEND[place as usize]),
            Self::Send(place, Some(Trailer::Immediate(ref data))) => {
                (data, &[], SEND_WITH_IMMEDIATE[place as usize])
            }
            Self::Send(place, Some(Trailer::Invalidate(rkey))) => {
                out.extend(rkey.to_be_bytes());
                return SEND_WITH_INVALIDATE[place as usize];
            }
            Self::Write(place, target, immediate) => {
                out.extend(target.iter().flat_map(Reth::emit).chain(immediate.into_iter().flatten()));
                return if immediate.is_some() { WRITE_WITH_IMMEDIATE } else { WRITE }[place as usize];
            }
            Self::Datagram(deth, immediate) => {
                out.extend(deth.emit().into_iter().chain(immediate.into_iter().flatten()));
                return if immediate.is_some() { SEND_WITH_IMMEDIATE } else { SEND }[Place::Only as usize];
            }
            Self::ReadResponse(place, aeth) => {
                out.extend(aeth.iter().flat_map(Aeth::emit));
                return READ_RESPONSE[place as usize];
            }
            Self::AtomicWrite(target) => (&target.emit(), &[], ATOMIC_WRITE),
            Self::Read(target) => (&target.emit(), &[], READ),
            Self::CompareSwap(atomic) => (&atomic.emit(), &[], COMPARE_SWAP),
            Self::FetchAdd(atomic) => (&atomic.emit(), &[], FETCH_ADD),
            Self::Acknowledge(aeth) => (&aeth.emit(), &[], ACKNOWLEDGE),
            Self::AtomicAcknowledge(aeth, found) => (&aeth.emit(), &found.to_be_bytes(), ATOMIC_ACKNOWLEDGE),
        };
        out.extend(first.iter().chain(second));
        code
    }
}

fn take<'a, const N: usize>(rest: &mut &'a [u8]) -> Result<&'a [u8; N], Malformed> {
    let (header, after) = rest.split_first_chunk().ok_or(Malformed::CutShort)?;
    *rest = after;
    Ok(header)
}

fn take_if<'a, const N: usize>(
    is_there: bool,
    rest: &mut &'a [u8],
) -> Result<Option<&'a [u8; N]>, Malformed> {
    is_there.then(|| take(rest)).transpose()
}

impl Headers {
    /// Those of a UD send with no immediate data.
    pub fn datagram(pkey: Pkey, dest_qpn: Qpn, deth: Deth) -> Self {
        let (psn, body) = (Psn::default(), Body::Datagram(deth, None));
        Self { is_reliable: false, pkey, dest_qpn, psn, is_solicited: false, wants_ack: false, body }
    }

    /// Takes a packet from its BTH on, without its CRCs. Also returns the payload, without its padding.
    pub fn parse(mut bytes: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let Bth { opcode: code, is_solicited, padding, pkey, dest_qpn, wants_ack, psn, version, .. } =
            Bth::parse(take(&mut bytes)?);
        if version != 0 {
            return Err(Malformed::Version(version));
        }
        let (body, is_reliable) = (Body::parse(code, &mut bytes)?, code & 0xe0 == opcode::RC);
        let length = bytes.len().checked_sub(padding.into()).filter(|_| bytes.len().is_multiple_of(4));
        let headers = Self { is_reliable, pkey, dest_qpn, psn, is_solicited, wants_ack, body };
        Ok((headers, &bytes[..length.ok_or(Malformed::Padding)?]))
    }

    /// Appends the headers, and room for a payload with its padding. Returns the payload's place, for the caller to fill.
    pub fn emit<'a>(&self, length: usize, out: &'a mut Vec<u8>) -> &'a mut [u8] {
        self.emit_alone(length, out);
        let payload = out.len();
        out.resize(payload + length.next_multiple_of(4), 0);
        &mut out[payload..][..length]
    }

    /// Appends only the headers. A payload of this length must follow, padded to whole words.
    pub fn emit_alone(&self, length: usize, out: &mut Vec<u8>) {
        let Self { pkey, dest_qpn, psn, is_solicited, wants_ack, .. } = *self;
        let start = out.len();
        out.extend(Bth::default().emit());
        let service = match self.body {
            Body::Datagram(..) => opcode::UD,
            _ if self.is_reliable => opcode::RC,
            _ => opcode::UC,
        };
        let (opcode, padding) = (service | self.body.emit(out), (length.next_multiple_of(4) - length) as u8);
        let bth = Bth {
            opcode,
            is_solicited,
            is_migrated: true,
            padding,
            version: 0,
            pkey,
            dest_qpn,
            wants_ack,
            psn,
        }
        .emit();
        out[start..][..bth.len()].copy_from_slice(&bth);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::super::crc::tests::bytes;
    use super::*;

    #[test]
    fn an_adapters_read_request() {
        let packet = bytes("0c40ffff 00000240 809e782d 9a195f87 d879e000 7001037a 00000faf");
        let (headers, payload) = Headers::parse(&packet).unwrap();
        let target = Reth { address: 0x9a19_5f87_d879_e000, rkey: 0x7001_037a, length: 0xfaf };
        assert_eq!((headers.body, headers.psn, payload), (Body::Read(target), Psn::new(0x9e_782d), &[][..]));
        let mut again = Vec::new();
        headers.emit(0, &mut again);
        assert_eq!(again, packet);
    }

    #[test]
    fn each_service_has_its_own_opcodes() {
        let is_known = |code: &u8| Headers::parse(&[&[*code][..], &[0; 63]].concat()).is_ok();
        let count = |service: u8| (service..service + 32).filter(is_known).count();
        assert_eq!([0, 0x20, 0x40, 0x60, 0x80].map(count), [24, 12, 0, 2, 0]);
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 4096, ..Config::default() })]

        #[test]
        fn whatever_parses_survives_a_round_trip(code in 0..0x70u8, rest in prop::collection::vec(any::<u8>(), 0..60)) {
            if let Ok((headers, payload)) = Headers::parse(&[&[code], &rest[..]].concat()) {
                let mut again = Vec::new();
                headers.emit(payload.len(), &mut again).copy_from_slice(payload);
                prop_assert_eq!(again[0], code);
                prop_assert_eq!(Headers::parse(&again), Ok((headers, payload)));
            }
        }
    }
}

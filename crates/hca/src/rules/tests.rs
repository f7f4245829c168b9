use softib_sys::program::Span;
use softib_wire::{Gid, Guid, Lid, Mtu};

use super::keys::Grant;
use super::*;
use crate::verbs::{Key, Lkey, PdHandle};

const KEY: Key = Key(0x1ab);
const SETTINGS: Settings = Settings {
    kind: QpKind::Rc,
    port: 2,
    pd: PdHandle(3),
    receive_pd: PdHandle(4),
    access: Access::REMOTE_WRITE.union(Access::REMOTE_ATOMIC),
    max_reads: 2,
    qkey: 5,
    pkey_index: 0x106,
    mtu: Mtu::B1024,
    min_rnr_timer: 7,
    peer_lid: Lid(8),
    hop_limit: 64,
    peer_gid: Gid { prefix: 9, guid: Guid(10) },
    peer_qpn: Qpn::MULTICAST,
};
/// Requests name its first byte 0x1000, and it lies at 0x5000.
const REGION: Grant = Grant {
    pd: PdHandle(3),
    access: Access::all().difference(Access::ON_DEMAND),
    iova: 0x1000,
    length: 64,
    address: 0x5000,
    region: 1,
    is_window: false,
    qpn: None,
};

struct OneRegion;

impl KeyLookup for OneRegion {
    fn grant(&self, key: Key) -> Result<Grant, KeyFault> {
        if key == KEY { Ok(REGION) } else { Err(KeyFault::Unknown) }
    }

    fn check(&self, claim: &Claim) -> Result<Granted, KeyFault> {
        self.grant(claim.key)?.check(claim)
    }
}

fn rules(settings: &Settings) -> Rules<'_, OneRegion> {
    Rules { qpn: Qpn::new(1), settings, keys: &OneRegion }
}

fn request(operation: Operation, length: u32, psn: u32) -> Inbound {
    Inbound::of(operation, length, Psn::new(psn), Mtu::B1024)
}

#[test]
fn only_the_last_request_is_a_duplicate_even_where_psns_wrap() {
    let (rules, last) = (rules(&SETTINGS), request(Operation::Send, 3000, 0xff_ffff));
    let admit = |sequence, request| {
        rules.admit(QpState::Rts, Sequence::from_bits(Sequence::to_bits(sequence)), &request)
    };
    let (before, after) = (Sequence::starting_at(last.psn), Sequence::after(last.psn, last.packets));
    assert_eq!([admit(before, last), admit(after, last)], [Ok(Admission::New), Ok(Admission::Duplicate)]);
    assert_eq!(admit(after, request(Operation::Send, 1, 2)), Ok(Admission::New));
    for psn in [0xff_fffe, 1, 3] {
        assert_eq!(
            admit(after, request(Operation::Send, 1, psn)),
            Err(Rejection::Sequence { expected: Psn::new(2) })
        );
    }
    assert!(admit(Sequence::starting_at(after.expected), last).is_err());
}

#[test]
fn a_transfer_needs_the_qps_rights_the_key_and_the_whole_range() {
    let at = |address, rkey| Remote { address: RemoteAddress(address), rkey: Rkey(rkey) };
    let locate = |operation, length| {
        rules(&SETTINGS)
            .locate(&request(operation, length, 0))
            .map(|granted| granted.span())
            .map_err(|why| why.nak())
    };
    assert_eq!(locate(Operation::Write(at(0x1008, KEY)), 56), Ok(Span { address: 0x5008, length: 56 }));
    assert_eq!(locate(Operation::Write(at(0, Key(0))), 0), Ok(Span::default()));
    for (address, key, length) in
        [(0x1008, KEY, 57), (0xfff, KEY, 1), (u64::MAX, KEY, 2), (0x1000, Key(KEY.0 + 1), 1)]
    {
        assert_eq!(locate(Operation::Write(at(address, key)), length), Err(Some(Nak::Access)));
    }
    for operation in
        [Operation::Read(at(0x1000, KEY)), Operation::FetchAdd { remote: at(0x1004, KEY), add: 1 }]
    {
        assert_eq!(locate(operation, 8), Err(Some(Nak::InvalidRequest)));
    }
}

#[test]
fn a_receive_is_checked_only_as_far_as_the_message_goes() {
    let settings = Settings { receive_pd: PdHandle(3), ..SETTINGS };
    let entries = [(40, Key(0)), (32, KEY), (8, Key(0))].map(|(length, key)| ScatterEntry {
        address: 0x1000,
        length,
        lkey: Lkey(key),
    });
    let scatter = |length| {
        let mut lengths = Vec::new();
        let outcome = rules(&settings)
            .scatter(entries.into_iter(), (40, length), |granted| lengths.push(granted.span().length));
        outcome.map(|()| lengths).map_err(|fault| fault.explain().0)
    };
    assert_eq!([scatter(72), scatter(73)], [Ok(vec![32]), Err(crate::Status::LocalProtection)]);
}

#[test]
fn settings_and_grants_survive_their_words() {
    assert_eq!(Settings::from_words(SETTINGS.to_words()), Some(SETTINGS));
    let window = Grant { is_window: true, qpn: Some(Qpn::new(9)), ..REGION };
    assert_eq!([REGION, window].map(|grant| Grant::from_words(grant.to_words())), [REGION, window]);
}

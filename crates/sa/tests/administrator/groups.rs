use std::net::Ipv6Addr;

use softib_sa::{GroupChange, GroupDefinition, GroupError, Member};
use softib_topo::End;
use softib_wire::mad::{Method, Status};
use softib_wire::sa::{JoinState, McMemberRecord as Record, PathRecord, Selector, status};
use softib_wire::{Gid, Lid, Mtu, Pkey, Rate, Sl, Speed, Width};

use crate::client::{Client, each};
use crate::model::{MLIDS, gid, guid};

const INVALID: Result<Record, Status> = Err(status::REQUEST_INVALID);
const FIRST: Lid = Lid(0xc000);

fn mgid(text: &str) -> Gid {
    Gid::from_bytes(text.parse::<Ipv6Addr>().unwrap().octets())
}

pub fn member(port: End, join_state: JoinState) -> Record {
    Record {
        mgid: mgid("ff12::1"),
        port_gid: gid(port),
        qkey: 7,
        pkey: Pkey::DEFAULT,
        join_state,
        ..Record::default()
    }
}

impl Client {
    pub fn join(&mut self, record: Record) -> Result<Record, Status> {
        self.ask(Method::SET, Record::TO_CREATE, record)
    }

    pub fn leave(&mut self, record: Record) -> Result<Record, Status> {
        self.ask(Method::DELETE, Record::TO_JOIN, record)
    }
}

#[test]
fn a_join_is_answered_once_its_tree_is_loaded() {
    let (mut client, hosts) = Client::new();
    let request = |client: &Client, host| {
        client.request(Method::SET, Record::TO_CREATE, &member(host, JoinState::FULL))
    };
    let members = |count: usize| {
        hosts[..count].iter().map(|&host| Member { port: guid(host), join_state: JoinState::FULL })
    };
    client.send(&request(&client, hosts[0]));
    assert_eq!(
        client.sa.poll_group_change(),
        Some(GroupChange { mlid: FIRST, members: members(1).collect() })
    );
    // The client asks again, and two more join, while the tree is on its way.
    for host in &hosts[..3] {
        client.send(&request(&client, *host));
    }
    assert_eq!(client.sa.poll_transmit(), None);
    client.sa.group_loaded(FIRST);
    assert_eq!(std::iter::from_fn(|| client.sa.poll_transmit()).count(), 2);
    assert_eq!(client.drain().len(), 2);
    assert_eq!(client.changes, [GroupChange { mlid: FIRST, members: members(3).collect() }]);
}

#[test]
fn a_group_lasts_as_long_as_a_full_member() {
    let (mut client, [a, b, ..]) = Client::new();
    assert_eq!(client.join(member(a, JoinState::SEND_ONLY)), INVALID);
    let incomplete = client.ask(Method::SET, Record::TO_JOIN, member(a, JoinState::FULL));
    assert_eq!(incomplete, Err(status::INSUFFICIENT_COMPONENTS));
    let created = client.join(member(a, JoinState::SEND_ONLY_FULL)).unwrap();
    assert_eq!((created.mlid, created.mtu, created.rate, created.scope), (FIRST, 5, 16, 2));

    let joined =
        client.at(b).ask(Method::SET, Record::TO_JOIN, Record { qkey: 0, ..member(b, JoinState::SEND_ONLY) });
    assert_eq!(joined, Ok(Record { port_gid: gid(b), join_state: JoinState::SEND_ONLY, ..created }));
    assert!(client.changes.last().unwrap().members.iter().all(|member| !member.join_state.receives()));
    assert_eq!(client.join(member(b, JoinState::NON_MEMBER)).unwrap().join_state, JoinState(6));
    assert_eq!(client.leave(member(b, JoinState(3))), INVALID);
    assert_eq!(client.leave(member(b, JoinState::SEND_ONLY)).unwrap().join_state, JoinState::NON_MEMBER);

    assert_eq!(client.leave(member(a, JoinState::SEND_ONLY_FULL)), INVALID, "only a itself may");
    client.at(a).leave(member(a, JoinState::SEND_ONLY_FULL)).unwrap();
    assert_eq!(client.changes.last(), Some(&GroupChange { mlid: FIRST, members: vec![] }));
    assert_eq!(client.all::<Record>(), []);
}

#[test]
fn a_join_must_suit_the_group_and_the_port() {
    let (mut client, [a, slow, small, outsider, other, ..]) = Client::new();
    client.subnet.rates.insert(slow, Rate { width: Width::X4, speed: Speed::Qdr });
    client.subnet.mtus.insert(small, Mtu::B2048);
    client.subnet.pkeys.insert(outsider, vec![Pkey(0x8002)]);
    client.join(member(a, JoinState::FULL)).unwrap();
    for host in [slow, small, outsider] {
        assert_eq!(client.at(host).join(member(host, JoinState::FULL)), INVALID);
    }
    let good = member(other, JoinState::FULL);
    client.at(other);
    for bad in
        [Record { qkey: 8, ..good }, Record { sl: Sl::new(1), ..good }, Record { pkey: Pkey(0x8002), ..good }]
    {
        assert_eq!(client.join(bad), INVALID);
    }
    let foreign = Record { port_gid: Gid { prefix: 1, ..good.port_gid }, ..good };
    assert_eq!(client.join(foreign), Err(status::INVALID_GID));
    let modest = Record { mtu_selector: Selector::LessThan, mtu: 5, ..good };
    assert_eq!(client.ask(Method::SET, Record::TO_CREATE | Record::MTU, modest), INVALID);
    let created =
        client.ask(Method::SET, Record::TO_CREATE | Record::MTU, Record { mgid: mgid("ff12::2"), ..modest });
    assert_eq!(created.unwrap().mtu, 4);
}

#[test]
fn mgids_are_checked_or_assigned_until_mlids_run_out() {
    let (mut client, [a, ..]) = Client::new();
    let with = |text| Record { mgid: mgid(text), ..member(a, JoinState::FULL) };
    for bad in ["fe80::1", "ff22::1", "ff12:a01b::1", "ff12:401b:ffff::1"] {
        assert_eq!(client.join(with(bad)), INVALID, "{bad}");
    }
    assert_eq!(client.join(Record { mlid: Lid(0xc002), ..with("ff05::5") }).unwrap().mlid, Lid(0xc002));
    let groups: Vec<_> = (1..MLIDS).map(|_| client.join(with("::")).unwrap()).collect();
    assert_eq!(groups[1].mgid, mgid("ff12:a01b:fe80::1"));
    assert_eq!(each(groups[..3].to_vec(), |group| group.mlid.0), [0xc000, 0xc001, 0xc003]);
    assert_eq!(client.join(with("::")), Err(status::NO_RESOURCES));
    client.leave(groups[7]).unwrap();
    assert_eq!(client.join(with("::")).unwrap().mlid, groups[7].mlid);
}

#[test]
fn a_predefined_group_outlasts_its_members() {
    let (mut client, [a, b, ..]) = Client::new();
    let broadcast = crate::client::broadcast_group();
    assert_eq!(broadcast.mgid, mgid("ff12:401b:ffff::ffff:ffff"));
    let mut define = |definition| client.sa.define_group(client.now, &client.subnet, &definition);
    assert_eq!([define(broadcast), define(broadcast)], [Ok(FIRST); 2]);
    assert_eq!(define(GroupDefinition { rate: 1, ..broadcast }), Err(GroupError::Rate(broadcast.mgid, 1)));

    let joined = Record { mgid: broadcast.mgid, qkey: 0xb1b, ..member(a, JoinState::FULL) };
    client.join(joined).unwrap();
    let on_link = Record { mgid: mgid("ff12:601b:ffff::1"), ..joined };
    assert_eq!(client.join(Record { qkey: 1, ..on_link }), INVALID);
    client.join(on_link).unwrap();

    let to_group = PathRecord { dgid: broadcast.mgid, sgid: gid(a), ..PathRecord::default() };
    let paths = client.table(PathRecord::SGID | PathRecord::DGID, to_group);
    assert_eq!(each(paths, |path| (path.dlid, path.mtu, path.rate)), [(FIRST, 4, 3)]);
    assert_eq!(
        client.table(PathRecord::SGID | PathRecord::DGID, PathRecord { sgid: gid(b), ..to_group }),
        []
    );

    client.sa.port_departed(client.now, &client.subnet, guid(a));
    assert_eq!(client.sa.groups().collect::<Vec<_>>(), [GroupChange { mlid: FIRST, members: vec![] }]);
    assert_eq!(std::iter::from_fn(|| client.sa.poll_group_change()).count(), 2);
}

#[test]
fn only_trusted_queries_name_members() {
    let (mut client, [a, b, outsider, ..]) = Client::new();
    client.subnet.pkeys.insert(outsider, vec![Pkey(0x8002)]);
    client.join(member(a, JoinState::FULL)).unwrap();
    client.join(member(b, JoinState::NON_MEMBER)).unwrap();
    let summary = |record: Record| (record.port_gid, record.join_state, record.proxy_join);
    assert_eq!(each(client.all(), summary), [(Gid::default(), JoinState::NONE, false)]);
    client.sm_key = 1;
    let expected = [(gid(a), JoinState::FULL, false), (gid(b), JoinState::NON_MEMBER, true)];
    assert_eq!(each(client.all(), summary), expected);
    assert_eq!(
        each(client.table(Record::JOIN_STATE, member(a, JoinState::NON_MEMBER)), summary),
        expected[1..]
    );
    assert_eq!(client.at(outsider).all::<Record>(), []);
}

use std::time::Duration;

use softib_topo::End;
use softib_wire::Pkey;
use softib_wire::mad::Method;
use softib_wire::sa::{ServiceRecord as Record, status};

use crate::client::{Client, each};
use crate::model::gid;

pub const WHOLE: u64 = Record::ID | Record::GID | Record::PKEY | Record::LEASE | Record::KEY | Record::NAME;

pub fn service(port: End, id: u64, lease: u32) -> Record {
    Record {
        id,
        gid: gid(port),
        pkey: Pkey::DEFAULT,
        lease,
        key: [9; 16],
        name: [b'n'; 64],
        data: [id as u8; 64],
    }
}

#[test]
fn a_service_lasts_for_its_lease() {
    let (mut client, [a, ..]) = Client::new();
    let start = client.now;
    for (id, lease) in [(1, 10), (2, 4), (3, Record::FOREVER)] {
        client.ask(Method::SET, WHOLE, service(a, id, lease)).unwrap();
    }
    client.now += Duration::from_secs(3);
    client.ask(Method::SET, WHOLE, service(a, 2, 20)).unwrap();
    assert_eq!(each(client.all::<Record>(), |found| found.lease), [7, 20, Record::FOREVER]);
    for seconds in [10, 23] {
        assert_eq!(client.sa.poll_timeout(), Some(start + Duration::from_secs(seconds)));
        client.sa.handle_timeout(start + Duration::from_secs(seconds));
    }
    assert_eq!(client.sa.poll_timeout(), None);
    assert_eq!(each(client.all::<Record>(), |found| found.id), [3]);
}

#[test]
fn services_are_found_by_key_or_data_and_deleted() {
    let (mut client, [a, ..]) = Client::new();
    let [one, two] = [1, 2].map(|id| service(a, id, Record::FOREVER));
    assert_eq!(client.ask(Method::SET, Record::ID, one), Err(status::REQUEST_INVALID));
    assert_eq!(client.ask(Method::SET, WHOLE, one), Ok(Record { key: [0; 16], ..one }));
    client.ask(Method::SET, WHOLE, two).unwrap();
    for data in 7..=36 {
        assert_eq!(each(client.table(1 << data, two), |found| (found.id, found.key)), [(2, [0; 16])]);
    }
    assert_eq!(client.table(Record::KEY, Record { key: [8; 16], ..one }), []);
    client.sm_key = 1;
    assert_eq!(client.table(Record::KEY, one), [one, two]);
    assert_eq!(client.ask(Method::DELETE, Record::NAME, one), Ok(one));
    assert_eq!(client.ask(Method::DELETE, WHOLE, one), Err(status::NO_RECORDS));
}

#[test]
fn a_service_stays_in_its_partition() {
    let (mut client, [a, outsider, ..]) = Client::new();
    client.subnet.pkeys.insert(a, vec![Pkey::DEFAULT, Pkey(0x8002)]);
    let private = Record { pkey: Pkey(0x8002), ..service(a, 1, 5) };
    assert_eq!(
        client.ask(Method::SET, WHOLE, Record { gid: gid(outsider), ..private }),
        Err(status::REQUEST_INVALID)
    );
    client.ask(Method::SET, WHOLE, private).unwrap();
    assert_eq!(client.at(outsider).all::<Record>(), []);
    assert_eq!(client.ask(Method::DELETE, Record::NAME, private), Err(status::NO_RECORDS));
    assert_eq!(client.at(a).all::<Record>().len(), 1);
}

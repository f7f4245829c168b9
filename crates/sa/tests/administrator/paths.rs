use softib_topo::End;
use softib_wire::mad::{Method, Status};
use softib_wire::sa::Selector::{Best, Exactly, GreaterThan, LessThan};
use softib_wire::sa::{HEADER_SIZE, MultiPathRecord, PathRecord, Record, SaHeader, status};
use softib_wire::{Gid, Lid, Mtu, Pkey, Rate, Sl, Speed, Width};

use crate::client::{Client, each};
use crate::model::{Model, gid, lid, switch};

const GIDS: u64 = PathRecord::SGID | PathRecord::DGID;
const LIDS: u64 = PathRecord::SLID | PathRecord::DLID;

fn between(from: End, to: End) -> PathRecord {
    PathRecord { sgid: gid(from), dgid: gid(to), slid: lid(from), dlid: lid(to), ..PathRecord::default() }
}

#[test]
fn a_path_is_found_by_gid_or_lid() {
    let (mut client, hosts) = Client::new();
    let asked = between(hosts[0], hosts[5]);
    let expected = PathRecord {
        reversible: true,
        pkey: Pkey::DEFAULT,
        mtu_selector: Exactly,
        mtu: 5,
        rate_selector: Exactly,
        rate: 16,
        lifetime_selector: Exactly,
        lifetime: 18,
        ..asked
    };
    for mask in [GIDS, LIDS, GIDS | LIDS, PathRecord::SGID | PathRecord::DLID, GIDS | PathRecord::SERVICE_ID]
    {
        assert_eq!(client.ask(Method::GET, mask, asked), Ok(expected));
    }
    assert_eq!(client.ask(Method::GET, GIDS, between(hosts[0], hosts[0])).unwrap().lifetime, 0);
    assert_eq!(client.table(PathRecord::SGID, asked).len(), 9);
    assert_eq!(client.all::<PathRecord>().len(), 81);

    let mismatched = PathRecord { dlid: lid(hosts[1]), ..asked };
    assert_eq!(client.ask(Method::GET, GIDS | LIDS, mismatched), Err(status::REQUEST_INVALID));
    let foreign = PathRecord { dgid: Gid { prefix: 0xfec0 << 48, ..asked.dgid }, ..asked };
    assert_eq!(client.ask(Method::GET, GIDS, foreign), Err(status::NO_RECORDS));
    assert_eq!(client.ask(Method::GET, GIDS | 1, asked), Err(status::INSUFFICIENT_COMPONENTS));
}

#[test]
fn selectors_choose_within_the_narrowest_link() {
    let (mut client, hosts) = Client::new();
    let middle = End { port: 2, ..switch(1) };
    client.subnet.rates.insert(middle, Rate { width: Width::X4, speed: Speed::Fdr });
    client.subnet.mtus.insert(middle, Mtu::B1024);
    let near = client.ask(Method::GET, GIDS, between(hosts[0], hosts[3])).unwrap();
    assert_eq!((near.mtu, near.rate), (5, 16));

    let asked = between(hosts[0], hosts[5]);
    let none = Err(status::NO_RECORDS);
    for (mtu_selector, mtu, expected) in [
        (Best, 0, Ok(3)),
        (GreaterThan, 2, Ok(3)),
        (GreaterThan, 3, none),
        (LessThan, 3, Ok(2)),
        (LessThan, 1, none),
        (Exactly, 1, Ok(1)),
        (Exactly, 4, none),
        (Exactly, 6, Err(status::REQUEST_INVALID)),
    ] {
        let found =
            client.ask(Method::GET, GIDS | PathRecord::MTU, PathRecord { mtu_selector, mtu, ..asked });
        assert_eq!(found.map(|path| path.mtu), expected, "{mtu_selector:?} {mtu}");
    }
    // The codes are of 56, 40, 60 and 30 Gb/s. These ports know no code for 50.
    for (rate_selector, rate, expected) in [
        (Best, 0, Ok(12)),
        (GreaterThan, 7, Ok(12)),
        (GreaterThan, 8, none),
        (LessThan, 12, Ok(7)),
        (LessThan, 7, Ok(4)),
        (Exactly, 12, Ok(12)),
    ] {
        let found =
            client.ask(Method::GET, GIDS | PathRecord::RATE, PathRecord { rate_selector, rate, ..asked });
        assert_eq!(found.map(|path| path.rate), expected, "{rate_selector:?} {rate}");
    }
    let slow = PathRecord { lifetime_selector: GreaterThan, lifetime: 18, ..asked };
    assert_eq!(client.table(GIDS | PathRecord::LIFETIME, slow), []);
}

#[test]
fn paths_follow_the_forwarding_tables() {
    let (mut client, hosts) = Client::new();
    let (there, back) = (between(hosts[0], hosts[5]), between(hosts[5], hosts[0]));
    // A loop, the wrong host, the switch itself, and no port at all.
    for wrong in [1, 3, 0, 9, 0xff] {
        client.subnet.routes.insert((switch(1).node, there.dlid), wrong);
        assert_eq!(client.table(GIDS, there), []);
        assert_eq!(each(client.table(GIDS, back), |path| path.reversible), [false]);
        assert_eq!(client.table(GIDS | PathRecord::REVERSIBLE, PathRecord { reversible: true, ..back }), []);
    }
}

#[test]
fn a_path_needs_a_partition_and_a_lane() {
    let (mut client, hosts) = Client::new();
    client.subnet.pkeys.insert(hosts[0], vec![Pkey::DEFAULT, Pkey(0x0002), Pkey(0x0003)]);
    client.subnet.pkeys.insert(hosts[5], vec![Pkey::DEFAULT, Pkey(0x0002), Pkey(0x8003)]);
    let asked = between(hosts[0], hosts[5]);
    assert_eq!(each(client.table(GIDS, asked), |path| path.pkey), [Pkey(0x0003)]);
    for (pkey, count) in [(0xffff, 1), (0x8002, 0), (0x8003, 1), (0x8004, 0), (0, 0)] {
        assert_eq!(
            client.table(GIDS | PathRecord::PKEY, PathRecord { pkey: Pkey(pkey), ..asked }).len(),
            count
        );
    }
    client.subnet.lanes.insert(End { port: 2, ..switch(1) }, [0x01, 0xf0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(
        each(client.table(GIDS | PathRecord::SL, PathRecord { sl: Sl::new(1), ..asked }), |path| path
            .sl
            .get()),
        [1]
    );
    assert_eq!(client.table(GIDS | PathRecord::SL, PathRecord { sl: Sl::new(2), ..asked }), []);
}

#[test]
fn each_pair_of_lids_is_a_path_and_distinct_ones_come_first() {
    let mut client = Client::on(Model::new(3, 2, 1));
    let asked = between(client.subnet.host(0), client.subnet.host(5));
    let summary = |path: PathRecord| (path.slid.0, path.dlid.0, path.preference);
    let all = [(16, 36, 0), (17, 37, 0), (16, 37, 2), (17, 36, 2)];
    assert_eq!(each(client.table(GIDS, asked), summary), all);
    for path_count in 0..=4 {
        let found = client.table(GIDS | PathRecord::PATH_COUNT, PathRecord { path_count, ..asked });
        assert_eq!(each(found, summary), all[..path_count.into()]);
    }
    assert_eq!(client.ask(Method::GET, GIDS, asked).map(summary), Ok(all[0]));
    assert_eq!(each(client.table(LIDS, PathRecord { dlid: Lid(37), ..asked }), summary), [(16, 37, 0)]);
}

#[test]
fn multipath_gives_a_path_and_its_alternate() {
    let (mut client, hosts) = Client::new();
    let mut ask = |mask: u64, gids: &[Gid]| -> Result<Vec<(Lid, Lid)>, Status> {
        let mut record = MultiPathRecord { source_count: 2, destination_count: 2, ..Default::default() };
        record.demands[5] = 2;
        let header = SaHeader::request(Method::GET_MULTI, MultiPathRecord::ATTRIBUTE, mask).segmented();
        let mut request = header.with(&record)[..HEADER_SIZE + MultiPathRecord::SIZE].to_vec();
        request.extend(gids.iter().flat_map(|gid| gid.to_bytes()));
        client.exchange(&request).map(|paths| each(paths, |path: PathRecord| (path.slid, path.dlid)))
    };
    let counts = MultiPathRecord::SOURCE_COUNT | MultiPathRecord::DESTINATION_COUNT;
    let [a, b, c, d, ..] = hosts;
    let gids = [a, b, c, d].map(gid);
    assert_eq!(
        ask(counts | MultiPathRecord::PATH_COUNT, &gids),
        Ok(vec![(lid(a), lid(c)), (lid(b), lid(d))])
    );
    assert_eq!(ask(counts, &gids).unwrap().len(), 4);
    assert_eq!(ask(counts, &gids[..3]), Err(status::REQUEST_INVALID));
    assert_eq!(ask(counts, &[Gid::default(); 4]), Err(status::INVALID_GID));
    assert_eq!(ask(MultiPathRecord::SOURCE_COUNT, &gids), Err(status::INSUFFICIENT_COMPONENTS));
}

use softib_topo::End;
use softib_wire::mad::{ClassPortInfo, Method, Status};
use softib_wire::sa::*;
use softib_wire::smp::{NodeDescription, NodeInfo, PortInfo, capability as port_capability};
use softib_wire::{Lid, Pkey};

use crate::client::{Client, each};
use crate::model::{M_KEY, Model, gid, guid, lid, switch};

#[test]
fn what_is_not_served_is_refused_with_the_right_status() {
    let (mut client, _) = Client::new();
    assert_eq!(client.ask(Method::GET, 0, ClassPortInfo::default()).unwrap().class_version, 2);
    assert_eq!(client.ask(Method::SET, 0, NodeRecord::default()), Err(Status::UNSUPPORTED_ATTRIBUTE));
    assert_eq!(client.ask(Method::GET, 0, InformInfo::default()), Err(Status::UNSUPPORTED_ATTRIBUTE));
    assert_eq!(
        client.ask(Method::GET_TRACE_TABLE, 0, PathRecord::default()),
        Err(Status::UNSUPPORTED_METHOD)
    );
    let mut request = client.request(Method::GET, 0, &NodeRecord::default());
    assert_eq!(client.exchange::<NodeRecord>(&request), Err(status::TOO_MANY_RECORDS));
    assert_eq!(client.exchange::<NodeRecord>(&request[..100]), Err(status::REQUEST_INVALID));
    request[2] = 1;
    assert_eq!(client.exchange::<NodeRecord>(&request), Err(Status::BAD_VERSION));
}

#[test]
fn nodes_are_found_by_any_component() {
    let mut client = Client::on(Model::new(3, 2, 1));
    let host = client.subnet.host(3);
    assert_eq!(client.all::<NodeRecord>().len(), 9);
    let mut description = NodeDescription::new("node 6");
    description.bytes[20] = b'x';
    let info = NodeInfo {
        guid: guid(host),
        port_guid: guid(host),
        node_type: NodeInfo::SWITCH,
        ..NodeInfo::default()
    };
    let asked = NodeRecord { lid: Lid(lid(host).0 + 1), info, description };
    for mask in [NodeRecord::LID, NodeRecord::NODE_GUID, NodeRecord::PORT_GUID, NodeRecord::DESCRIPTION] {
        let found = client.ask(Method::GET, mask, asked).unwrap();
        assert_eq!((found.lid, found.info.port_guid, found.info.local_port), (lid(host), guid(host), 1));
        assert_eq!(client.ask(Method::GET, mask | NodeRecord::NODE_TYPE, asked), Err(status::NO_RECORDS));
    }
    assert_eq!(each(client.table(NodeRecord::NODE_TYPE, asked), |found| found.lid.0), [4, 8, 12]);
    assert_eq!(client.table(NodeRecord::LID, NodeRecord { lid: Lid::PERMISSIVE, ..asked }), []);
}

#[test]
fn keys_are_for_trusted_requests() {
    let (mut client, hosts) = Client::new();
    let info = PortInfo { m_key: M_KEY, ..PortInfo::default() };
    let asked = PortInfoRecord { lid: lid(hosts[1]), info, ..PortInfoRecord::default() };
    assert_eq!(client.ask(Method::GET, PortInfoRecord::LID, asked).unwrap().info.m_key, 0);
    assert_eq!(client.table(PortInfoRecord::M_KEY, asked), [], "a guess is not confirmed");
    assert_eq!(client.try_table(0, PkeyTableRecord::default()), Err(status::REQUEST_INVALID));

    client.sm_key = 1;
    assert_eq!(client.ask(Method::GET, PortInfoRecord::LID, asked).unwrap().info.m_key, M_KEY);
    let blocks = client.table(PkeyTableRecord::LID, PkeyTableRecord { lid: asked.lid, ..Default::default() });
    assert_eq!(each(blocks, |found| (found.block, found.keys[0])), [(0, Pkey::DEFAULT), (1, Pkey(0))]);
    let managers =
        each(client.all::<SmInfoRecord>(), |found| (found.lid, found.info.state, found.info.sm_key));
    assert_eq!(managers, [(lid(switch(0)), 3, 0), (lid(hosts[1]), 2, 0)]);

    client.sm_key = 2;
    client.send(&client.request(Method::GET, PortInfoRecord::LID, &asked));
    assert_eq!(client.drain(), []);
}

#[test]
fn ports_match_capabilities_exactly_or_by_bit() {
    let (mut client, _) = Client::new();
    assert_eq!(client.all::<PortInfoRecord>().len(), 6 + 3 * 5);
    let mut asked = PortInfoRecord::default();
    assert_eq!(client.table(PortInfoRecord::CAPABILITY_MASK, asked).len(), 3 * 4);
    client.modifier = PortInfoRecord::MATCH_CAPABILITY_BITS;
    assert_eq!(client.table(PortInfoRecord::CAPABILITY_MASK, asked).len(), 6 + 3 * 5);
    asked.info.capability_mask = port_capability::EXTENDED_SPEEDS;
    assert_eq!(client.table(PortInfoRecord::CAPABILITY_MASK, asked).len(), 9);
}

#[test]
fn limited_members_do_not_see_each_other() {
    let (mut client, hosts) = Client::new();
    client.subnet.pkeys.extend(hosts.map(|host| (host, vec![Pkey(0x7fff)])));
    client.subnet.pkeys.insert(hosts[0], vec![Pkey(0x7fff), Pkey(0), Pkey(0x0002)]);
    client.subnet.pkeys.insert(hosts[4], vec![Pkey(0x8002)]);
    let visible = [switch(0), switch(1), switch(2), hosts[0], hosts[4]].map(lid);
    assert_eq!(each(client.all::<NodeRecord>(), |found| found.lid), visible);
    assert_eq!(each(client.all::<GuidInfoRecord>(), |found| found.lid), visible.map(|lid| [lid; 2]).concat());
    assert!(client.all::<PortInfoRecord>().iter().all(|found| visible.contains(&found.lid)));
    assert!(
        client
            .all::<PathRecord>()
            .iter()
            .all(|path| visible.contains(&path.slid) && visible.contains(&path.dlid))
    );
    assert_eq!(client.all::<LinkRecord>().len(), 2 * (2 + 2));
}

#[test]
fn links_are_found_from_either_end() {
    let (mut client, hosts) = Client::new();
    assert_eq!(client.all::<LinkRecord>().len(), 2 * (6 + 2));
    let link = LinkRecord { from_lid: lid(switch(1)), from_port: 4, to_port: 1, to_lid: lid(hosts[3]) };
    for mask in [
        LinkRecord::TO_LID,
        LinkRecord::FROM_LID | LinkRecord::FROM_PORT,
        LinkRecord::FROM_LID | LinkRecord::TO_LID,
    ] {
        assert_eq!(client.table(mask, link), [link]);
    }
    assert_eq!(each(client.table(LinkRecord::FROM_LID, link), |found| found.from_port), [1, 2, 3, 4]);
}

#[test]
fn switches_tables_come_in_blocks() {
    let mut client = Client::on(Model::new(3, 5, 0));
    let middle = lid(switch(1));
    assert_eq!(client.all::<SwitchInfoRecord>().len(), 3);
    let blocks = client
        .table(LinearForwardingRecord::LID, LinearForwardingRecord { lid: middle, ..Default::default() });
    assert_eq!([4, 5, 8, 12, 36, 40].map(|lid| blocks[0].ports[lid]), [1, 0xff, 0, 2, 3, 4]);
    assert_eq!(each(blocks, |found| (found.block, found.ports[8])), [(0, 0), (1, 2)]);
    assert_eq!(
        client
            .table(LinearForwardingRecord::BLOCK, LinearForwardingRecord { block: 2, ..Default::default() }),
        []
    );

    let group = crate::client::broadcast_group();
    let mlid = client.sa.define_group(client.now, &client.subnet, &group).unwrap();
    client.subnet.multicast.insert((switch(1).node, mlid), 0x18);
    assert_eq!(
        each(client.all::<MulticastForwardingRecord>(), |found| (found.lid, found.masks[0])),
        [(middle, 0x18)]
    );

    client.subnet.lanes.insert(End { port: 4, ..switch(1) }, [0x12; 8]);
    assert_eq!(client.all::<SlToVlRecord>().len(), 15 + 3 * 8 * 8);
    let lanes = SlToVlRecord { lid: middle, input: 2, output: 4, table: [0x12; 8] };
    assert_eq!(client.table(SlToVlRecord::LID | SlToVlRecord::INPUT | SlToVlRecord::OUTPUT, lanes), [lanes]);
    let asked = VlArbitrationRecord { lid: middle, port: 5, ..Default::default() };
    let weights = client.table(VlArbitrationRecord::LID | VlArbitrationRecord::PORT, asked);
    assert_eq!(each(weights, |found| found.table[0]), [51, 52, 53, 54]);
}

#[test]
fn one_record_of_a_large_subnet_is_no_scan() {
    let mut client = Client::on(Model::new(200, 60, 0));
    let (near, far) = (client.subnet.host(0), client.subnet.host(150));
    let info = NodeInfo { guid: guid(far), port_guid: guid(far), ..NodeInfo::default() };
    for mask in [NodeRecord::LID, NodeRecord::NODE_GUID, NodeRecord::PORT_GUID] {
        client.ask(Method::GET, mask, NodeRecord { lid: lid(far), info, ..NodeRecord::default() }).unwrap();
    }
    client
        .ask(Method::GET, PortInfoRecord::LID, PortInfoRecord { lid: lid(far), ..Default::default() })
        .unwrap();
    client
        .ask(Method::GET, LinkRecord::TO_LID, LinkRecord { to_lid: lid(far), ..Default::default() })
        .unwrap();
    let path = PathRecord { sgid: gid(near), dgid: gid(far), ..PathRecord::default() };
    client.ask(Method::GET, PathRecord::SGID | PathRecord::DGID, path).unwrap();
    assert!(client.subnet.reads.get() < 100, "{} ports were read", client.subnet.reads.get());
}

#[test]
fn a_table_past_the_limit_is_refused_before_it_is_built() {
    let mut client = Client::on(Model::new(200, 60, 0));
    assert_eq!(client.try_table(0, PathRecord::default()), Err(status::NO_RESOURCES));
    assert_eq!(client.subnet.reads.take(), 1 + 2 * 12_200);
    assert_eq!(client.all::<NodeRecord>().len(), 12_200);

    let mut client = Client::on(Model::new(3000, 3, 0));
    assert_eq!(client.try_table(0, LinearForwardingRecord::default()), Err(status::NO_RESOURCES));
}

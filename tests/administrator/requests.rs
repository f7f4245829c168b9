//! What both administrators are asked, from host alpha of `tree.txt`.

use std::fmt::Debug;
use std::net::Ipv6Addr;

use softib_wire::mad::{ClassPortInfo, Mad, Method};
use softib_wire::sa::Selector::{Best, Exactly, GreaterThan, LessThan};
use softib_wire::sa::*;
use softib_wire::smp::notice::trap;
use softib_wire::smp::{NodeDescription, NodeInfo, PortInfo};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid, Pkey, Sl};

const ALPHA: Gid = port(0xa11);
const BETA: Gid = port(0xb21);
const DELTA: Gid = port(0xd42);
const EPSILON: Gid = port(0xe51);
const NOBODY: Gid = port(0x999);
/// Two switches, three hosts, an LMC's second LID, and two that no port has.
const LIDS: [Lid; 8] = [Lid(2), Lid(70), Lid(10), Lid(12), Lid(74), Lid(13), Lid(40), Lid(0xffff)];
const TRUSTED: u64 = 1;

const fn port(low: u64) -> Gid {
    Gid { prefix: Gid::DEFAULT_PREFIX, guid: Guid(0x2_c903_0000_0000 | low) }
}

fn mgid(text: &str) -> Gid {
    Gid::from_bytes(text.parse::<Ipv6Addr>().unwrap().octets())
}

fn own_group() -> McMemberRecord {
    McMemberRecord {
        mgid: mgid("ff12::1:1"),
        port_gid: ALPHA,
        qkey: 0x1234,
        pkey: Pkey::DEFAULT,
        scope: 2,
        join_state: JoinState::FULL,
        ..Default::default()
    }
}

#[derive(Default)]
pub struct Script {
    sm_key: u64,
    /// Each with its description.
    pub requests: Vec<(Mad, String)>,
    /// How many reports the requests bring.
    pub reports: usize,
}

impl Script {
    /// Subscribes to the coming and going of groups, and makes one come and go.
    pub fn raising_reports() -> Self {
        let mut script = Self { reports: 2, ..Self::default() };
        for number in [trap::GROUP_CREATED, trap::GROUP_DELETED] {
            script.ask(Method::SET, 0, InformInfo::for_trap(number));
        }
        script.ask(Method::SET, McMemberRecord::TO_CREATE, own_group());
        script.ask(Method::DELETE, McMemberRecord::TO_JOIN, own_group());
        script
    }

    pub fn of_every_record() -> Self {
        let mut script = Self::default();
        script.ask(Method::GET, 0, ClassPortInfo::default());
        script.nodes();
        script.paths();
        script.multipaths();
        script.groups();
        script.services();
        script.subscriptions();
        script
    }

    fn ask<R: Record + Debug>(&mut self, method: Method, mask: u64, record: R) {
        let header = SaHeader::request(method, R::ATTRIBUTE, mask);
        let header = SaHeader { sm_key: self.sm_key, transaction: self.requests.len() as u64 + 1, ..header };
        let description = format!("{method:x?} with key {} and mask {mask:#x} of {record:x?}", self.sm_key);
        self.requests.push((header.with(&record), description));
    }

    fn query<R: Record + Debug>(&mut self, mask: u64, record: R) {
        self.ask(Method::GET, mask, record);
        self.ask(Method::GET_TABLE, mask, record);
    }

    /// Asks for a table with and without the key.
    fn list<R: Record + Debug>(&mut self, mask: u64, record: R) {
        for key in [TRUSTED, 0] {
            self.sm_key = key;
            self.ask(Method::GET_TABLE, mask, record);
        }
    }

    fn nodes(&mut self) {
        macro_rules! by_lid {
            ($($record:ident),*) => {$(
                self.list(0, $record::default());
                LIDS.into_iter().for_each(|lid| self.query($record::LID, $record { lid, ..$record::default() }));
            )*};
        }
        by_lid!(
            NodeRecord,
            SwitchInfoRecord,
            LinearForwardingRecord,
            GuidInfoRecord,
            SlToVlRecord,
            VlArbitrationRecord
        );
        by_lid!(PortInfoRecord, PkeyTableRecord);
        self.list(0, SmInfoRecord::default());

        let info = NodeInfo {
            guid: port(0xc30).guid,
            port_guid: DELTA.guid,
            node_type: 2,
            local_port: 2,
            ..Default::default()
        };
        let node = NodeRecord { lid: Lid(10), info, description: NodeDescription::new("gamma mlx5_0") };
        (0..NodeRecord::COMPONENTS.len()).for_each(|component| self.query(1 << component, node));
        let info = PortInfo { state: 4, width_active: 2, speed_ext_active: 2, ..PortInfo::default() };
        let [state, width] = [15, 13].map(|component| 1 << component);
        for mask in [PortInfoRecord::PORT, PortInfoRecord::LID | PortInfoRecord::PORT, state, state | width] {
            self.query(mask, PortInfoRecord { lid: Lid(70), port: 2, options: 0, info });
        }
        for mask in 0..16 {
            self.query(mask, LinkRecord { from_lid: Lid(2), from_port: 18, to_port: 1, to_lid: Lid(4) });
        }
        for lid in [Lid(70), Lid(10)] {
            self.query(0b11, LinearForwardingRecord { lid, block: 1, ..Default::default() });
            self.query(0b111, SlToVlRecord { lid, input: 1, output: 6, ..Default::default() });
            self.query(0b111, VlArbitrationRecord { lid, port: 6, block: 3, ..Default::default() });
            self.list(0b111, PkeyTableRecord { lid, ..Default::default() });
        }
    }

    fn paths(&mut self) {
        const GIDS: u64 = PathRecord::SGID | PathRecord::DGID;
        self.list(0, PathRecord::default());
        for dlid in LIDS {
            self.query(
                PathRecord::SLID | PathRecord::DLID,
                PathRecord { slid: Lid(10), dlid, ..Default::default() },
            );
        }
        for dgid in [ALPHA, BETA, DELTA, EPSILON, NOBODY, Gid { prefix: 0xfec0 << 48, ..BETA }] {
            let path =
                PathRecord { sgid: ALPHA, dgid, dlid: Lid(12), reversible: true, ..Default::default() };
            // As the kernel's connection manager asks.
            let usual = GIDS | PathRecord::SERVICE_ID | PathRecord::REVERSIBLE | PathRecord::PATH_COUNT;
            self.query(
                usual | PathRecord::QOS_CLASS,
                PathRecord { service_id: 0x106_1234, path_count: 1, ..path },
            );
            self.ask(
                Method::GET_TABLE,
                PathRecord::DGID | PathRecord::PATH_COUNT,
                PathRecord { path_count: 3, ..path },
            );
            self.query(GIDS | PathRecord::DLID, path);
            self.query(GIDS | PathRecord::SL, PathRecord { sl: Sl::new(3), ..path });
            for pkey in [0xffff, 0x7fff, 0x8002, 0x0003, 0x8009].map(Pkey) {
                self.query(GIDS | PathRecord::PKEY, PathRecord { pkey, ..path });
            }
        }
        let path = PathRecord { sgid: ALPHA, dgid: DELTA, ..Default::default() };
        self.query(GIDS | 1, path);
        for selector in [GreaterThan, LessThan, Exactly, Best] {
            for mtu in 1..=5 {
                self.query(GIDS | PathRecord::MTU, PathRecord { mtu_selector: selector, mtu, ..path });
            }
            // Below 40 Gb/s, OpenSM passes over 30 and gives 20. Either meets the request.
            for rate in [2, 3, 5, 6, 7, 12, 16].into_iter().filter(|&rate| (selector, rate) != (LessThan, 7))
            {
                self.query(GIDS | PathRecord::RATE, PathRecord { rate_selector: selector, rate, ..path });
            }
            for lifetime in [2, 17, 18, 19] {
                self.query(
                    GIDS | PathRecord::LIFETIME,
                    PathRecord { lifetime_selector: selector, lifetime, ..path },
                );
            }
        }
        self.query(GIDS | PathRecord::MTU, PathRecord { mtu: 6, ..path });
        self.query(GIDS | PathRecord::RATE, PathRecord { rate: 1, ..path });
    }

    fn multipaths(&mut self) {
        let counts = MultiPathRecord::SOURCE_COUNT | MultiPathRecord::DESTINATION_COUNT;
        let record = MultiPathRecord { source_count: 1, destination_count: 2, ..Default::default() };
        for (mask, last) in [(counts, DELTA), (counts, NOBODY), (MultiPathRecord::SOURCE_COUNT, DELTA)] {
            self.ask(Method::GET_MULTI, mask, record);
            let (mad, _) = self.requests.last_mut().unwrap();
            let header = SaHeader::split(mad).unwrap().0.segmented();
            let gids = [ALPHA, BETA, last].map(Gid::to_bytes).concat();
            let request = [&header.emit()[..], &record.emit(), &gids].concat();
            mad[..request.len()].copy_from_slice(&request);
        }
    }

    fn groups(&mut self) {
        const CREATE: u64 = McMemberRecord::TO_CREATE;
        const JOIN: u64 = McMemberRecord::TO_JOIN;
        let own = own_group();
        let broadcast = McMemberRecord { mgid: mgid("ff12:401b:ffff::ffff:ffff"), qkey: 0xb1b, ..own };
        self.list(0, own);
        for port_gid in [ALPHA, BETA, DELTA, EPSILON, NOBODY, Gid { prefix: 1, ..ALPHA }] {
            self.ask(Method::SET, JOIN, McMemberRecord { port_gid, ..broadcast });
        }
        for (text, pkey) in [("ff12::3:2", 0x8002), ("ff12::3:3", 0x0003), ("ff12::3:4", 0)] {
            self.ask(Method::SET, CREATE, McMemberRecord { mgid: mgid(text), pkey: Pkey(pkey), ..own });
        }
        self.ask(Method::SET, JOIN, own);
        self.ask(Method::SET, McMemberRecord::MGID, own);
        self.ask(Method::SET, CREATE, McMemberRecord { join_state: JoinState::NON_MEMBER, ..own });
        for text in ["fe80::1", "ff22::1", "ff12:a01b::1", "ff12:401b:8009::1", "ff12:601b:ffff::1"] {
            self.ask(Method::SET, CREATE, McMemberRecord { mgid: mgid(text), ..own });
        }
        self.ask(Method::SET, CREATE, McMemberRecord { mgid: mgid("ff12:601b:ffff::1"), ..broadcast });
        for state in [1, 4, 2, 0] {
            self.ask(Method::SET, CREATE, McMemberRecord { join_state: JoinState(state), ..own });
        }
        for wrong in [
            McMemberRecord { qkey: 1, ..own },
            McMemberRecord { sl: Sl::new(1), ..own },
            McMemberRecord { port_gid: DELTA, ..own },
        ] {
            self.ask(Method::SET, CREATE, wrong);
        }
        for (index, selector) in [GreaterThan, LessThan, Exactly, Best].into_iter().enumerate() {
            let asked =
                McMemberRecord { mtu_selector: selector, mtu: 3, rate_selector: selector, rate: 6, ..own };
            let mask = McMemberRecord::MTU | McMemberRecord::RATE;
            self.ask(
                Method::SET,
                CREATE | mask,
                McMemberRecord { mgid: mgid(&format!("ff12::2:{index}")), ..asked },
            );
            self.ask(Method::SET, JOIN | mask, asked);
            self.list(mask, asked);
        }
        for mask in
            [0, McMemberRecord::MGID, McMemberRecord::PORT_GID, McMemberRecord::QKEY, McMemberRecord::PKEY]
        {
            self.list(mask, own);
        }
        self.query(McMemberRecord::MLID, McMemberRecord { mlid: Lid(0xc000), ..own });
        for (dgid, sgid) in
            [(broadcast.mgid, ALPHA), (own.mgid, ALPHA), (own.mgid, BETA), (mgid("ff12::9"), ALPHA)]
        {
            self.query(PathRecord::SGID | PathRecord::DGID, PathRecord { sgid, dgid, ..Default::default() });
        }
        for state in [8, 2, 2, 5, 1] {
            self.ask(Method::DELETE, JOIN, McMemberRecord { join_state: JoinState(state), ..own });
        }
        self.list(0, own);
    }

    fn services(&mut self) {
        let whole = ServiceRecord::ID
            | ServiceRecord::GID
            | ServiceRecord::PKEY
            | ServiceRecord::KEY
            | ServiceRecord::NAME;
        let service = |id: u64, gid, pkey| ServiceRecord {
            id,
            gid,
            pkey: Pkey(pkey),
            lease: ServiceRecord::FOREVER,
            key: [id as u8; 16],
            name: [b'a' + id as u8; 64],
            data: std::array::from_fn(|index| (index as u64 * id) as u8),
        };
        let first = service(1, ALPHA, 0xffff);
        let others = [service(2, BETA, 0xffff), service(3, ALPHA, 0x8002), service(4, NOBODY, 0xffff)];
        self.ask(Method::SET, ServiceRecord::ID, first);
        for record in [first, first].into_iter().chain(others) {
            self.ask(Method::SET, whole, record);
        }
        self.list(0, first);
        (0..ServiceRecord::COMPONENTS.len()).for_each(|component| self.query(1 << component, first));
        self.ask(Method::DELETE, whole, first);
        self.ask(Method::DELETE, whole, first);
        self.list(0, first);
    }

    fn subscriptions(&mut self) {
        // Nothing raises this trap, so that no report comes.
        let info = InformInfo::for_trap(0x1234);
        let end = InformInfo { subscribe: 0, qpn: Qpn::new(1), ..info };
        let refused = [
            end,
            InformInfo::for_trap(256),
            InformInfo { subscribe: 2, ..info },
            InformInfo { gid: NOBODY, ..info },
        ];
        for info in refused.into_iter().chain([info, info]) {
            self.ask(Method::SET, 0, info);
        }
        self.ask(Method::GET, 0, info);
        for subscriber in [ALPHA, BETA] {
            self.list(InformInfoRecord::SUBSCRIBER, InformInfoRecord { subscriber, ..Default::default() });
        }
        self.ask(Method::SET, 0, end);
        self.list(0, InformInfoRecord::default());
    }
}

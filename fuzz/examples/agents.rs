//! Requests from hosts: to the agents in switches and adapters, to the administrator and to the manager.

#![no_main]

use std::time::Duration;

use arbitrary::Arbitrary;
use softib_fabric::PortId;
use softib_fuzz::{Edits, Subnet};
use softib_wire::congestion::CongestionMad;
use softib_wire::mad::{AttributeId, Class, Header, Mad, Method};
use softib_wire::message::{Message, Peer};
use softib_wire::sa::{InformInfo, JoinState, McMemberRecord, PathRecord, Record, SaHeader, ServiceRecord};
use softib_wire::smp::{DirectedPath, Smp};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid, Pkey};

const METHODS: [Method; 7] = [
    Method::GET,
    Method::SET,
    Method::GET_TABLE,
    Method::GET_MULTI,
    Method::DELETE,
    Method::TRAP,
    Method::TRAP_REPRESS,
];

#[derive(Arbitrary, Debug)]
struct Request {
    kind: Kind,
    method: u8,
    attribute: u8,
    modifier: u8,
    /// Each counts round the hosts, or the LIDs in use.
    from: u8,
    to: u8,
    edits: Edits,
    pause_ms: u8,
}

/// A sound request, for the edits to start from.
#[derive(Arbitrary, Debug)]
enum Kind {
    Routed,
    Directed([u8; 3]),
    Performance,
    Congestion,
    Query {
        mask: u32,
    },
    Path,
    Join,
    Subscription,
    Service,
    /// The last response, as a request: the way to a Set that is nearly valid.
    Echo,
}

impl Request {
    fn mad(&self, subnet: &Subnet, from: PortId, to: Lid) -> Mad {
        let (method, modifier) = (METHODS[usize::from(self.method) % METHODS.len()], self.modifier.into());
        let attribute = AttributeId(self.attribute.into());
        let gid = Gid { prefix: Gid::DEFAULT_PREFIX, guid: subnet.fabric.view().port(from).guid };
        let smp = Smp::request(method, attribute, modifier);
        match self.kind {
            Kind::Routed => smp.emit(),
            Kind::Directed(ports) => {
                let mut hops = ports.into_iter().map(|port| port % 5).take_while(|&port| port != 0);
                smp.along(&hops.try_fold(DirectedPath::LOCAL, DirectedPath::then).unwrap()).emit()
            }
            Kind::Performance => Smp { class: Class::PERFORMANCE, ..smp }.emit(),
            Kind::Congestion => CongestionMad::request(method, attribute, modifier, [0; _]).emit(),
            Kind::Query { mask } => {
                SaHeader::request(method, attribute, mask.into()).with(&PathRecord::default())
            }
            Kind::Path => {
                SaHeader::request(method, PathRecord::ATTRIBUTE, PathRecord::SGID | PathRecord::DLID)
                    .with(&PathRecord { sgid: gid, dlid: to, ..PathRecord::default() })
            }
            Kind::Join => {
                let (join_state, pkey) = (JoinState::FULL, Pkey::DEFAULT);
                SaHeader::request(method, McMemberRecord::ATTRIBUTE, McMemberRecord::TO_CREATE)
                    .with(&McMemberRecord { port_gid: gid, join_state, pkey, ..McMemberRecord::default() })
            }
            Kind::Subscription => SaHeader::request(method, InformInfo::ATTRIBUTE, 0)
                .with(&InformInfo::for_trap(InformInfo::ANY)),
            Kind::Service => SaHeader::request(method, ServiceRecord::ATTRIBUTE, 0x7f).with(&ServiceRecord {
                gid,
                pkey: Pkey::DEFAULT,
                lease: 1,
                ..ServiceRecord::default()
            }),
            Kind::Echo => {
                let mut mad = subnet.inbox.last().copied().unwrap_or(smp.emit());
                Header { method, status: softib_wire::mad::Status::OK, ..Header::parse(&mad) }
                    .write(&mut mad);
                mad
            }
        }
    }
}

libfuzzer_sys::fuzz_target!(|requests: Vec<Request>| {
    let mut subnet = Subnet::new("");
    subnet.pass(Duration::from_secs(1));
    for request in requests {
        let from = subnet.hosts[usize::from(request.from) % subnet.hosts.len()];
        let to = Lid((request.to % 8).into());
        let mut mad = request.mad(&subnet, from, to);
        request.edits.apply(&mut mad);
        let asked = Header::parse(&mad);
        let lid = match asked.class {
            Class::SUBNET_DIRECTED => Lid::PERMISSIVE,
            Class::SUBNET_ADMINISTRATION => subnet.lid(subnet.manager_port),
            _ => to,
        };
        let peer =
            Peer { lid, qpn: Qpn::new((!asked.class.is_subnet_management()).into()), ..Peer::default() };

        subnet.inbox.clear();
        subnet.send(from, Message { peer, bytes: mad.to_vec() });
        subnet.pass(Duration::from_millis(request.pause_ms.into()) * 10);
        let is_response = |seen: &Header| {
            seen.method.has_response_bit()
                && (seen.class, seen.transaction) == (asked.class, asked.transaction)
        };
        assert!(subnet.inbox.iter().map(Header::parse).filter(is_response).count() <= 1);
    }
});

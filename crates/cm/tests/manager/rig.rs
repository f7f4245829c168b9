//! Two hosts, a wire that loses what it is told to, and a subnet administrator that agrees to anything.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::{Duration, Instant};

use softib_cm::*;
use softib_wire::mad::{Header, Mad, Method};
use softib_wire::message::Peer;
use softib_wire::sa::{McMemberRecord, PathRecord, Record, SaHeader};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Guid, Lid, Pkey, PortId, Sl};

pub const CLIENT: ChannelId = ChannelId(1);
pub const SERVER: ChannelId = ChannelId(2);
const NAMES: [&str; 9] = ["REQ", "MRA", "REJ", "REP", "RTU", "DREQ", "DREP", "SIDR_REQ", "SIDR_REP"];

/// Host N has port N, LID N, GUID N and the address 10.0.0.N.
#[derive(Clone, Copy, Default)]
pub struct Hosts {
    /// Changes when the ports bounce.
    pub registration: u32,
    pub are_down: bool,
}

impl Network for Hosts {
    fn host_name(&self, host: HostId) -> &str {
        ["client", "server"][host.0 - 1]
    }

    fn first_interface_name(&self) -> String {
        "ib0".to_owned()
    }

    fn ports(&self, host: HostId) -> Vec<Port> {
        self.port(PortId(host.0 as u32)).into_iter().collect()
    }

    fn port(&self, id: PortId) -> Option<Port> {
        (1..=2).contains(&id.0).then(|| Port {
            child_of: None,
            id,
            host: HostId(id.index()),
            node_guid: Guid(id.0.into()),
            number: 1,
            station: None,
            roce_driver: Default::default(),
            gid: Gid { prefix: Gid::DEFAULT_PREFIX, guid: Guid(id.0.into()) },
            lid: Lid(id.0 as u16),
            lmc: 0,
            mtu: softib_wire::Mtu::B4096,
            sm_lid: Lid(3),
            sm_sl: Sl::ZERO,
            is_active: !self.are_down,
            registration: self.registration,
            interface_index: 5,
            ipv4: Ipv4Addr::new(10, 0, 0, id.0 as u8),
            ipv6: Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, id.0 as u16),
        })
    }

    fn port_at(&self, address: IpAddr) -> Option<Port> {
        [1, 2]
            .into_iter()
            .filter_map(|id| self.port(PortId(id)))
            .find(|port| port.ipv4 == address || port.ipv6 == address)
    }

    fn is_on_link(&self, _: IpAddr) -> bool {
        true
    }

    fn pkeys(&self, _: PortId) -> Vec<Pkey> {
        vec![Pkey::DEFAULT]
    }
}

pub fn address(text: &str) -> SocketAddress {
    SocketAddress::Ip(text.parse().unwrap())
}

pub fn offer(qpn: u32) -> Parameters {
    Parameters { qpn: Qpn::new(0x100 + qpn), ..Parameters::default() }
}

pub struct Rig {
    pub cm: RdmaCm,
    pub hosts: Hosts,
    pub now: Instant,
    /// For each of the next messages, whether it is lost.
    pub losses: VecDeque<bool>,
    pub sent: Vec<&'static str>,
    pub queries: Vec<Method>,
    /// The latest.
    pub listener: Option<Handle>,
}

impl Rig {
    pub fn new() -> Self {
        let (losses, sent, queries) = Default::default();
        let mut rig = Self {
            cm: RdmaCm::default(),
            hosts: Hosts::default(),
            now: Instant::now(),
            losses,
            sent,
            queries,
            listener: None,
        };
        rig.open_channels();
        rig
    }

    pub fn open_channels(&mut self) {
        [CLIENT, SERVER]
            .into_iter()
            .for_each(|channel| self.cm.open_channel(channel, HostId(channel.0 as usize), false));
    }

    pub fn create(&mut self, channel: ChannelId, space: PortSpace) -> Handle {
        self.cm.create_id(channel, 1, space, QpType::Unspecified).unwrap()
    }

    pub fn listen(&mut self, space: PortSpace, backlog: u32) {
        let id = self.create(SERVER, space);
        self.cm.bind(&self.hosts, id, address("0.0.0.0:7000")).unwrap();
        self.cm.listen(&self.hosts, id, backlog).unwrap();
        self.listener = Some(id);
    }

    /// An id with a route to the server, whose two events are still unread.
    pub fn resolve(&mut self, space: PortSpace) -> Handle {
        let id = self.create(CLIENT, space);
        self.cm.resolve_address(&self.hosts, id, None, address("10.0.0.2:7000"), self.now).unwrap();
        self.cm.resolve_route(&self.hosts, id, Duration::from_secs(1)).unwrap();
        self.pass(Duration::ZERO);
        id
    }

    pub fn connect(&mut self, space: PortSpace, qpn: u32) -> Handle {
        let id = self.resolve(space);
        self.expect(CLIENT, EventKind::AddressResolved);
        self.expect(CLIENT, EventKind::RouteResolved);
        self.cm.connect(&self.hosts, id, &offer(qpn), self.now).unwrap();
        id
    }

    /// The client's id and the server's.
    pub fn establish(&mut self) -> (Handle, Handle) {
        self.listen(PortSpace::Tcp, 0);
        let client = self.connect(PortSpace::Tcp, 1);
        let server = Handle(self.expect(SERVER, EventKind::ConnectRequest).handle);
        self.cm.accept(server, Some((2, &offer(2))), self.now).unwrap();
        self.expect(CLIENT, EventKind::ConnectResponse);
        self.cm.accept(client, None, self.now).unwrap();
        self.expect(SERVER, EventKind::Established);
        (client, server)
    }

    /// Lets time pass until a channel has an event.
    #[track_caller]
    pub fn expect(&mut self, channel: ChannelId, kind: EventKind) -> Event {
        self.pass(Duration::ZERO);
        while self.cm.events_waiting(channel) == 0 {
            self.pass(self.cm.poll_timeout().expect("nothing more will happen") - self.now);
        }
        let event = self.cm.next_event(channel).unwrap();
        assert_eq!(event.kind, kind);
        event
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        self.deliver();
        while let Some(due) = self.cm.poll_timeout().filter(|due| *due <= end) {
            self.now = due;
            self.cm.handle_timeout(&self.hosts, due);
            self.deliver();
        }
        self.now = end;
    }

    fn deliver(&mut self) {
        while let Some(output) = self.cm.poll_output() {
            match output {
                Output::Packet { port, peer, mad } => {
                    self.sent.push(NAMES[usize::from(Header::parse(&mad).attribute.0 - 0x10)]);
                    if self.losses.pop_front() != Some(true) {
                        let sender = Peer { lid: Lid(port.0 as u16), ..peer };
                        self.cm.handle_packet(&self.hosts, PortId(peer.lid.0.into()), sender, &mad, self.now);
                    }
                }
                Output::Query { mad, .. } => self.administer(&mad),
                _ => {}
            }
        }
    }

    fn administer(&mut self, mad: &Mad) {
        let (header, data) = SaHeader::split(mad).unwrap();
        self.queries.push(header.method);
        let response = if header.attribute == PathRecord::ATTRIBUTE {
            let asked = PathRecord::decode(data).unwrap();
            let [slid, dlid] = [asked.sgid, asked.dgid].map(|gid| Lid(gid.guid.0 as u16));
            header.with(&PathRecord { slid, dlid, mtu: 5, lifetime: 18, ..asked })
        } else {
            header.with(&McMemberRecord { mlid: Lid(0xc001), ..McMemberRecord::decode(data).unwrap() })
        };
        self.cm.handle_answer(&self.hosts, header.transaction as u32, Some(&response));
    }
}

//! Judges port counters: the bytes must cross every port of one route, and no other.

use std::process::Command;

use crate::support::{PortCounters, run};

/// More than the headers and checksums of any packet.
const MOST_OVERHEAD: u64 = 128;

/// An adapter's description, such as `node1 hca0`, and the number of one of its ports.
pub type End<'a> = (&'a str, u64);

/// What a client and its server should have put on the fabric.
pub struct Expected<'a> {
    pub client: End<'a>,
    pub server: End<'a>,
    pub switches_between: usize,
    /// Payload in bytes.
    pub to_server: u64,
    pub to_client: u64,
}

/// The ports that counted something.
#[derive(Debug)]
pub struct Counters(Vec<Port>);

impl Counters {
    /// Asks the fabric that `softib`, a command with no arguments yet, selects.
    pub fn read(softib: &mut Command) -> Self {
        let ports = PortCounters::all_in(&run(softib.args(["counters", "--json"])).success().stdout);
        Self(ports.into_iter().map(Port::of).collect())
    }

    pub fn since(mut self, earlier: &Counters) -> Counters {
        for port in &mut self.0 {
            if let Some(before) = earlier.0.iter().find(|it| it.guid == port.guid && it.number == port.number)
            {
                port.sent = port.sent.since(before.sent);
                port.received = port.received.since(before.received);
            }
        }
        self.0.retain(|port| port.sent.packets + port.received.packets > 0);
        self
    }

    #[track_caller]
    pub fn port(&self, end: End) -> &Port {
        let port = self.adapter_ports().find(|port| port.end() == end);
        port.unwrap_or_else(|| panic!("{end:?} counted nothing: {self:#?}"))
    }

    #[track_caller]
    pub fn assert_carried(&self, expected: &Expected, what: &str) {
        self.assert_route([self.port(expected.client), self.port(expected.server)], expected, what);
    }

    /// `payload` bytes went each way between two adapters, wherever they are.
    #[track_caller]
    pub fn assert_carried_between_any_two(&self, payload: u64, what: &str) {
        let ends: Vec<_> = self.adapter_ports().collect();
        let [client, server] = ends[..] else { panic!("after {what}: {self:#?}") };
        let expected = Expected {
            client: client.end(),
            server: server.end(),
            switches_between: (busy(self.switch_ports().map(|port| port.sent)).len() / 2).max(1),
            to_server: payload,
            to_client: payload,
        };
        self.assert_route([client, server], &expected, what);
    }

    #[track_caller]
    fn assert_route(&self, [client, server]: [&Port; 2], expected: &Expected, what: &str) {
        let context = format!("after {what}: {self:#?}");
        assert_eq!(self.adapter_ports().count(), 2, "only the two ends take part, {context}");
        assert_eq!(client.sent, server.received, "{context}");
        assert_eq!(server.sent, client.received, "{context}");
        for (flow, payload) in [(client.sent, expected.to_server), (server.sent, expected.to_client)] {
            // Some programs send a few messages more than they were asked to, but none twice as many.
            let plausible = payload..=payload * 3 / 2 + flow.packets * MOST_OVERHEAD;
            assert!(plausible.contains(&flow.bytes), "{flow:?} for {payload} bytes of payload, {context}");
        }

        // Each switch on the way takes each direction's traffic in at one port and out at another.
        let hops = busy([client.sent, server.sent].repeat(expected.switches_between));
        assert_eq!(busy(self.switch_ports().map(|port| port.received)), hops, "{context}");
        assert_eq!(busy(self.switch_ports().map(|port| port.sent)), hops, "{context}");
    }

    fn adapter_ports(&self) -> impl Iterator<Item = &Port> {
        self.0.iter().filter(|port| !port.is_switch)
    }

    fn switch_ports(&self) -> impl Iterator<Item = &Port> {
        self.0.iter().filter(|port| port.is_switch)
    }
}

#[derive(Debug)]
pub struct Port {
    node: String,
    guid: String,
    number: u64,
    is_switch: bool,
    pub sent: Flow,
    pub received: Flow,
}

impl Port {
    fn of(port: PortCounters) -> Self {
        let sent = Flow { bytes: port.xmit_bytes, packets: port.xmit_packets };
        let received = Flow { bytes: port.rcv_bytes, packets: port.rcv_packets };
        Self {
            is_switch: port.is_switch(),
            node: port.node,
            guid: port.guid,
            number: port.port,
            sent,
            received,
        }
    }

    fn end(&self) -> End<'_> {
        (&self.node, self.number)
    }
}

/// What went one way through a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow {
    pub bytes: u64,
    pub packets: u64,
}

impl Flow {
    fn since(self, earlier: Flow) -> Flow {
        Flow { bytes: self.bytes - earlier.bytes, packets: self.packets - earlier.packets }
    }
}

/// The flows that are not empty, in order of size.
fn busy(flows: impl IntoIterator<Item = Flow>) -> Vec<Flow> {
    let mut flows: Vec<_> = flows.into_iter().filter(|flow| flow.packets > 0).collect();
    flows.sort();
    flows
}

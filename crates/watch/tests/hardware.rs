//! The monitor against agents that are as demanding as real switches, on a virtual clock.

use std::time::{Duration, Instant};

use softib_fabric::{Fabric, Packet, PortId};
use softib_sm::{Config, SubnetManager};
use softib_watch::{Monitor, Pace, answer};
use softib_wire::Pkey;
use softib_wire::mad::{AttributeId, Class, Mad, Status};
use softib_wire::message::{Message, Peer};
use softib_wire::perf::{self, PerfMad, PortCounters, PortCountersExtended};
use softib_wire::smp::{PortInfo, Smp, attribute};

/// The SMPs that the subnet has room for at once, beside its manager's. It drops the rest.
const VL15_BUFFER: usize = 2;

struct Rig {
    fabric: Fabric,
    port: PortId,
    now: Instant,
    monitor: Monitor,
    /// Changes each response on its way.
    agent: fn(Mad) -> Mad,
    sent: usize,
    dropped: usize,
}

impl Rig {
    /// A subnet that is up, after the monitor's first round.
    fn new(recipe: &str, agent: fn(Mad) -> Mad) -> Self {
        let now = Instant::now();
        let fabric = Fabric::new(&softib_topo::build(recipe).unwrap(), now).unwrap();
        let (port, monitor) = (fabric.manager_ports()[0], Monitor::new(Pace::HARDWARE, 0));
        let mut rig = Self { fabric, port, now, monitor, agent, sent: 0, dropped: 0 };
        rig.fabric.set_is_sm(port, true, now);
        let mut manager = SubnetManager::new(Config::default());
        while let Some(message) = manager.poll_transmit(now) {
            rig.send(&message);
            rig.arrivals().iter().for_each(|message| manager.handle_message(message, now));
        }
        rig.run_for(Duration::from_secs(10));
        assert!(rig.monitor.is_ready());
        rig
    }

    fn send(&mut self, Message { peer, bytes }: &Message) {
        let smp =
            Packet::smp(self.fabric.view().port(self.port).lid, peer.lid, *bytes.first_chunk().unwrap());
        let packet = Packet { source_qpn: peer.qpn, dest_qpn: peer.qpn, pkey: Pkey::DEFAULT, ..smp };
        self.fabric.send(self.port, packet, self.now);
    }

    fn arrivals(&mut self) -> Vec<Message> {
        let packets = std::iter::from_fn(|| self.fabric.poll_arrival());
        packets
            .map(|(_, packet)| Message { peer: Peer::default(), bytes: (self.agent)(packet.mad).to_vec() })
            .collect()
    }

    /// Sends all that the monitor has, and gives it the responses. Returns whether it had any.
    fn exchange(&mut self) -> bool {
        let burst = Vec::from_iter(std::iter::from_fn(|| Some(self.monitor.poll_transmit(self.now)?.1)));
        let (smps, gmps): (Vec<_>, Vec<_>) =
            burst.iter().partition(|message| Class(message.bytes[1]).is_subnet_management());
        self.sent += burst.len();
        self.dropped += smps.len().saturating_sub(VL15_BUFFER);
        smps.into_iter().take(VL15_BUFFER).chain(gmps).for_each(|message| self.send(message));
        self.arrivals().iter().for_each(|message| self.monitor.handle_message(message, self.now));
        !burst.is_empty()
    }

    fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            if !self.exchange() {
                self.now = self.monitor.poll_timeout().map_or(end, |due| due.min(end));
                self.monitor.handle_timeout(self.now);
            }
        }
    }

    fn series(&mut self, name: &str) -> Vec<u64> {
        let metrics = answer(&mut self.monitor, "/metrics", self.now).unwrap().body;
        let lines = metrics.lines().filter(|line| line.starts_with(name));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    fn findings(&mut self) -> Vec<String> {
        self.lines("findings")
    }

    fn lines(&mut self, key: &str) -> Vec<String> {
        let state = answer(&mut self.monitor, "/state", self.now).unwrap().body;
        let state: serde_json::Value = serde_json::from_str(&state).unwrap();
        state[key].as_array().unwrap().iter().map(|it| it["text"].as_str().unwrap().to_owned()).collect()
    }
}

const EDR: &str = "fat-tree:hosts=16,radix=8";

/// Changes the PortInfo that is asked for with or without the bit for extended speeds.
fn if_port_info(mad: Mad, has_flag: bool, change: fn(Smp) -> Smp) -> Mad {
    let smp = Smp::parse(&mad);
    let applies = smp.class.is_subnet_management()
        && smp.attribute == attribute::PORT_INFO
        && (smp.modifier & PortInfo::KNOWS_EXTENDED_SPEEDS != 0) == has_flag;
    if applies { change(smp).emit() } else { mad }
}

#[test]
fn no_smp_is_dropped_and_a_round_comes_every_three_minutes() {
    let mut rig = Rig::new(EDR, |mad| mad);
    assert_eq!(rig.series("softib_port_up{"), [1; 64]);
    let first_round = rig.sent;
    rig.run_for(Duration::from_secs(169));
    assert_eq!(rig.sent, first_round);
    rig.run_for(Duration::from_secs(2));
    assert!(rig.sent > first_round && rig.dropped == 0);
}

#[test]
fn clients_that_keep_asking_for_routes_do_not_hold_up_a_sweep() {
    let mut rig = Rig::new(EDR, |mad| mad);
    rig.now += Pace::HARDWARE.interval;
    for round in 0..1000 {
        for to in 1..=16 {
            answer(&mut rig.monitor, &format!("/path/node{},node{to}", 1 + round % 16), rig.now).unwrap();
        }
        rig.exchange();
    }
    assert_eq!(rig.series("softib_sweep_age_seconds{"), [0, 0]);
}

#[test]
fn speeds_are_found_where_agents_hide_them() {
    let mut rig = Rig::new(EDR, |mad| {
        if_port_info(mad, false, |smp| {
            let info = PortInfo { speed_ext_active: 0, speed_ext_supported: 0, ..PortInfo::parse(&smp.data) };
            Smp { data: info.emit(), ..smp }
        })
    });
    assert_eq!(rig.series("softib_port_rate_bytes_per_second{"), [12_500_000_000; 64]);
    assert_eq!(rig.findings(), [""; 0]);
}

#[test]
fn agents_with_no_extended_speeds_are_not_told_of_them() {
    let refusing = |mad| if_port_info(mad, true, |smp| Smp { status: Status::INVALID_VALUE, ..smp });
    assert_eq!(Rig::new(&format!("{EDR},rate=qdr"), refusing).series("softib_port_up{"), [1; 64]);
}

#[test]
fn a_counter_that_has_stopped_or_soon_will_is_a_finding() {
    // They have only the narrow counters.
    let mut rig = Rig::new(EDR, |mad| {
        let mut response = PerfMad::parse(&mad);
        let counters = PortCounters::parse(&response.data);
        response.data = match (response.class, response.attribute, counters.port_select) {
            (Class::PERFORMANCE, AttributeId::CLASS_PORT_INFO, _) => [0; _],
            (Class::PERFORMANCE, perf::attribute::COUNTERS, 7) => PortCounters {
                symbol_errors: u16::MAX,
                rcv_errors: 40_000,
                excessive_buffer_overruns: 13,
                xmit_words: u32::MAX,
                ..counters
            }
            .emit(),
            _ => return mad,
        };
        response.emit()
    });
    rig.run_for(Duration::from_secs(400));
    let expected = "leaf1 port 7 has counters at or near their limit: symbol_errors, excessive_buffer_overruns, \
                    transmit_bytes; perfquery -R clears them";
    assert_eq!(rig.findings()[0], expected);
    assert_eq!(rig.series("softib_findings{kind=\"saturated\"}"), [6]);
}

/// Changes the wide counters of every switch's port 7.
fn at_port_7(mad: Mad, change: fn(&mut PortCountersExtended)) -> Mad {
    let response = PerfMad::parse(&mad);
    let mut counters = PortCountersExtended::parse(&response.data);
    if (response.class, response.attribute, counters.port_select)
        != (Class::PERFORMANCE, perf::attribute::COUNTERS_EXTENDED, 7)
    {
        return mad;
    }
    change(&mut counters);
    PerfMad { data: counters.emit(), ..response }.emit()
}

#[test]
fn errors_stay_a_finding_for_an_hour_and_an_event_for_good() {
    let mut rig = Rig::new(EDR, |mad| mad);
    rig.agent = |mad| at_port_7(mad, |it| (it.symbol_errors, it.xmit_discards) = (3, 1));
    rig.run_for(Pace::HARDWARE.interval);
    assert_eq!(rig.findings()[0], "leaf1 port 7 has rising errors: symbol_errors");
    assert_eq!(rig.findings()[6], "leaf1 port 7 is dropping packets: xmit_discards");
    rig.run_for(Pace::HARDWARE.interval);
    assert_eq!(rig.findings()[0], "leaf1 port 7 has counted errors, the last 3 min ago: 3 symbol_errors");
    assert_eq!(rig.series("softib_findings{kind=\"past_errors\"}"), [6]);
    rig.run_for(Duration::from_secs(3600));
    assert_eq!(rig.findings(), [""; 0]);
    assert!(rig.lines("events").contains(&"leaf1 port 7 has counted errors: 3 symbol_errors".to_owned()));
}

#[test]
fn a_link_that_falls_excuses_a_few_errors_and_drops_but_not_many() {
    let mut rig = Rig::new(EDR, |mad| mad);
    rig.agent = |mad| at_port_7(mad, |it| (it.link_downed, it.symbol_errors, it.xmit_discards) = (1, 9, 9));
    rig.run_for(Pace::HARDWARE.interval);
    assert_eq!(rig.findings(), [""; 0]);
    rig.agent =
        |mad| at_port_7(mad, |it| (it.link_downed, it.symbol_errors, it.xmit_discards) = (2, 999, 999));
    rig.run_for(Pace::HARDWARE.interval);
    assert_eq!(rig.findings().len(), 12);
}

#[test]
fn a_narrow_counter_that_has_stopped_is_a_finding_though_the_wide_one_goes_on() {
    let mut rig =
        Rig::new(EDR, |mad| at_port_7(mad, |it| (it.symbol_errors, it.xmit_wait) = (65_535, 1 << 40)));
    let expected =
        "leaf1 port 7 has counters at or near their limit: symbol_errors; perfquery -x -R clears them";
    assert_eq!(rig.findings()[0], expected);
}

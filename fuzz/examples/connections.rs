//! Damaged MADs to the connection manager, and damaged answers from the administrator, as programs connect.

#![no_main]

#[path = "../../crates/cm/tests/manager/rig.rs"]
#[expect(dead_code, reason = "the tests use more of it")]
mod rig;

use std::time::Duration;

use arbitrary::Arbitrary;
use rig::{CLIENT, Rig, SERVER, address, offer};
use softib_cm::{EventKind, Handle, Output, PortSpace, Stage};
use softib_fabric::PortId;
use softib_fuzz::{Damage, Edits, assert_printable};
use softib_wire::Lid;
use softib_wire::cm::Reason;
use softib_wire::mad::{Header, Mad, Method};
use softib_wire::message::Peer;
use softib_wire::sa::{JoinState, PathRecord, Record, SaHeader};

/// What a program does. A number counts round the ids, or the MADs sent so far.
#[derive(Arbitrary, Debug)]
enum Step {
    Resolve { is_udp: bool },
    Connect(u8),
    Accept(u8),
    Confirm(u8),
    Reject(u8),
    Disconnect(u8),
    Join(u8),
    Destroy(u8),
    Replay(u8, Edits),
    Wait { seconds: u8 },
}

struct Run {
    rig: Rig,
    ids: Vec<Handle>,
    damage: Damage,
    sent: Vec<(PortId, Peer, Mad)>,
}

impl Run {
    fn take(&mut self, step: Step) {
        let Rig { cm, hosts, now, .. } = &mut self.rig;
        let ids = self.ids.clone();
        let id = |number: u8| ids.get(usize::from(number) % ids.len().max(1)).copied();
        let result = match step {
            Step::Resolve { is_udp } => {
                let id = self.rig.create(CLIENT, if is_udp { PortSpace::Udp } else { PortSpace::Tcp });
                self.ids.push(id);
                let Rig { cm, hosts, now, .. } = &mut self.rig;
                let resolved = cm.resolve_address(hosts, id, None, address("10.0.0.2:7000"), *now);
                Some(resolved.and_then(|()| cm.resolve_route(hosts, id, Duration::from_secs(1))))
            }
            Step::Connect(n) => id(n).map(|id| cm.connect(hosts, id, &offer(n.into()), *now)),
            Step::Accept(n) => id(n).map(|id| cm.accept(id, Some((2, &offer(n.into()))), *now)),
            Step::Confirm(n) => id(n).map(|id| cm.accept(id, None, *now)),
            Step::Reject(n) => id(n).map(|id| cm.reject(id, Reason(n.into()), &[], *now)),
            Step::Disconnect(n) => id(n).map(|id| cm.disconnect(id, *now)),
            Step::Join(n) => {
                let (id, group) =
                    (self.rig.create(CLIENT, PortSpace::Udp), address(&format!("239.0.0.{n}:0")));
                self.ids.push(id);
                let Rig { cm, hosts, .. } = &mut self.rig;
                let bound = cm.bind(hosts, id, address("10.0.0.1:0"));
                Some(bound.and_then(|()| cm.join(hosts, id, 1, group, JoinState::FULL).map(drop)))
            }
            Step::Destroy(n) => id(n).map(|id| {
                self.ids.retain(|&other| other != id);
                cm.destroy_id(hosts, id, *now);
                Ok(())
            }),
            Step::Replay(n, edits) => {
                if let Some(&(port, peer, mut mad)) = self.sent.get(usize::from(n) % self.sent.len().max(1)) {
                    edits.apply(&mut mad);
                    cm.handle_packet(hosts, port, peer, &mad, *now);
                }
                None
            }
            Step::Wait { seconds } => {
                *now += Duration::from_millis(200) + Duration::from_secs(seconds.into());
                cm.handle_timeout(hosts, *now);
                None
            }
        };
        result.and_then(Result::err).into_iter().for_each(assert_printable);
    }

    fn deliver(&mut self) {
        let Rig { cm, hosts, now, .. } = &mut self.rig;
        for count in 0.. {
            assert!(count < 100_000, "the two managers answer each other for ever");
            match cm.poll_output() {
                Some(Output::Packet { port, peer, mut mad }) => {
                    let (to, sender) = (PortId(peer.lid.0.into()), Peer { lid: Lid(port.0 as u16), ..peer });
                    self.sent.push((to, sender, mad));
                    self.damage.apply(&mut mad);
                    cm.handle_packet(hosts, to, sender, &mad, *now);
                }
                Some(Output::Query { mad, .. }) => {
                    let mut response = agreement(mad);
                    self.damage.apply(&mut response);
                    cm.handle_answer(hosts, Header::parse(&mad).transaction as u32, Some(&response));
                }
                Some(Output::Explain(_, text) | Output::Note(_, text) | Output::Refusal(_, text)) => {
                    assert_printable(text)
                }
                Some(Output::Wake(_) | Output::ListenedLate(_) | Output::Seek(_)) => {}
                None => break,
            }
        }
        for channel in [CLIENT, SERVER] {
            let requests = std::iter::from_fn(|| cm.next_event(channel));
            let requests = requests.filter(|event| event.kind == EventKind::ConnectRequest);
            self.ids.extend(requests.map(|event| Handle(event.handle)));
        }
        for &id in &self.ids {
            for stage in [Stage::ReadyToReceive, Stage::ReadyToSend] {
                cm.qp_settings(hosts, id, Some(stage)).err().into_iter().for_each(assert_printable);
            }
        }
    }
}

/// The administrator's answer: the record that was asked about, and for a path the hosts' LIDs too.
fn agreement(query: Mad) -> Mad {
    let mut mad = query;
    Header { method: Method::GET_RESPONSE, ..Header::parse(&query) }.write(&mut mad);
    match SaHeader::split(&mad) {
        Some((header, data)) if header.attribute == PathRecord::ATTRIBUTE => header.with(&PathRecord {
            slid: Lid(1),
            dlid: Lid(2),
            mtu: 5,
            ..PathRecord::decode(data).unwrap()
        }),
        _ => mad,
    }
}

libfuzzer_sys::fuzz_target!(|input: (Vec<Step>, Damage)| {
    let mut run = Run { rig: Rig::new(), ids: Vec::new(), damage: input.1, sent: Vec::new() };
    run.rig.listen(PortSpace::Tcp, 2);
    run.rig.listen(PortSpace::Udp, 2);
    for step in input.0 {
        run.take(step);
        run.deliver();
    }

    // Once the programs have gone, every timer must run out.
    run.damage = Damage::default();
    run.ids.clear();
    for channel in [CLIENT, SERVER] {
        run.rig.cm.close_channel(&run.rig.hosts, channel, run.rig.now);
    }
    run.rig.open_channels();
    for count in 0.. {
        run.deliver();
        let Some(due) = run.rig.cm.poll_timeout() else { break };
        assert!(count < 100_000, "a timer outlives its connection");
        run.rig.now = due.max(run.rig.now);
        run.rig.cm.handle_timeout(&run.rig.hosts, run.rig.now);
    }
});

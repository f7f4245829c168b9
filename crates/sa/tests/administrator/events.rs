use softib_wire::mad::Method;
use softib_wire::sa::{
    InformInfo, InformInfoRecord, JoinState, McMemberRecord, Record, Report, SaHeader, status,
};
use softib_wire::smp::Notice;
use softib_wire::smp::notice::{GidEvent, trap};
use softib_wire::transport::Qpn;
use softib_wire::{Lid, Pkey};

use crate::client::{Client, each};
use crate::groups::member;
use crate::model::{gid, guid, lid, switch};

impl Client {
    fn take_reports(&mut self) -> Vec<(Lid, Report)> {
        assert_eq!(self.drain(), []);
        each(std::mem::take(&mut self.reports), |message| {
            (message.peer.lid, Report::decode(SaHeader::split(&message.bytes).unwrap().1).unwrap())
        })
    }

    /// Who hears of a trap.
    fn raise(&mut self, issuer: Lid, trap_number: u16) -> Vec<Lid> {
        let notice = Notice::generic(Notice::URGENT, 2, trap_number, issuer, [5; 54]);
        self.sa.handle_notice(self.now, &self.subnet, issuer, &notice.emit());
        let reports = self.take_reports();
        assert!(reports.iter().all(|(_, report)| report.notice == notice));
        each(reports, |(to, _)| to)
    }
}

#[test]
fn a_notice_reaches_those_who_asked_for_it() {
    let (mut client, [all, links, near, trusted, ..]) = Client::new();
    let any = InformInfo::for_trap(InformInfo::ANY);
    client.at(all).ask(Method::SET, 0, any).unwrap();
    client.at(links).ask(Method::SET, 0, InformInfo::for_trap(trap::LINK_STATE_CHANGE)).unwrap();
    client.at(near).ask(Method::SET, 0, InformInfo { first_lid: lid(switch(1)), ..any }).unwrap();
    let secret = InformInfo { gid: gid(switch(2)), ..InformInfo::for_trap(trap::BAD_M_KEY) };
    assert_eq!(client.at(trusted).ask(Method::SET, 0, secret), Err(status::REQUEST_INVALID));
    client.sm_key = 1;
    client.ask(Method::SET, 0, secret).unwrap();

    assert_eq!(client.raise(lid(switch(0)), trap::LINK_STATE_CHANGE), [all, links].map(lid));
    assert_eq!(client.raise(lid(switch(1)), trap::LOCAL_CHANGE), [all, near].map(lid));
    assert_eq!(client.raise(lid(switch(2)), trap::BAD_M_KEY), [lid(trusted)]);
    assert_eq!(client.raise(lid(switch(1)), trap::BAD_M_KEY), []);
    client.subnet.pkeys.insert(all, vec![Pkey(0x8002)]);
    assert_eq!(client.raise(lid(switch(0)), trap::LINK_STATE_CHANGE), [lid(links)]);
}

#[test]
fn subscriptions_are_listed_until_they_end() {
    let (mut client, [a, b, ..]) = Client::new();
    let [arrivals, departures] = [trap::GID_IN_SERVICE, trap::GID_OUT_OF_SERVICE].map(InformInfo::for_trap);
    for info in [arrivals, departures, arrivals] {
        client.ask(Method::SET, 0, info).unwrap();
    }
    client.at(b).ask(Method::SET, 0, departures).unwrap();
    let summary = |record: InformInfoRecord| (record.subscriber, record.number, record.info.trap_number);
    assert_eq!(each(client.all(), summary), [(gid(a), 1, 65), (gid(a), 0, 64), (gid(b), 0, 65)]);

    let end = InformInfo { subscribe: 0, qpn: Qpn::new(1), ..arrivals };
    assert_eq!(client.ask(Method::SET, 0, end), Err(status::REQUEST_INVALID));
    client.at(a).ask(Method::SET, 0, end).unwrap();
    client.sa.port_departed(client.now, &client.subnet, guid(b));
    let [(to, report)] = client.take_reports()[..] else { panic!("one subscriber is left") };
    assert_eq!(
        (to, report.issuer, GidEvent::parse(&report.notice.details).gid),
        (lid(a), gid(switch(0)), gid(b))
    );
    assert_eq!(each(client.all(), summary), [(gid(a), 1, 65)]);
}

#[test]
fn groups_are_reported_within_their_partition() {
    let (mut client, [a, outsider, ..]) = Client::new();
    client.subnet.pkeys.insert(a, vec![Pkey::DEFAULT, Pkey(0x8002)]);
    for host in [outsider, a] {
        client.at(host).ask(Method::SET, 0, InformInfo::for_trap(InformInfo::ANY)).unwrap();
    }
    let record = McMemberRecord { pkey: Pkey(0x8002), ..member(a, JoinState::FULL) };
    client.join(record).unwrap();
    client.leave(record).unwrap();
    let reports = each(client.take_reports(), |(to, Report { notice, .. })| {
        (to, notice.trap_number, GidEvent::parse(&notice.details).gid)
    });
    assert_eq!(
        reports,
        [trap::GROUP_CREATED, trap::GROUP_DELETED].map(|number| (lid(a), number, record.mgid))
    );
}

#[test]
fn a_report_is_repeated_until_it_is_answered() {
    let (mut client, [prompt, silent, other, ..]) = Client::new();
    for host in [prompt, silent] {
        client.at(host).ask(Method::SET, 0, InformInfo::for_trap(trap::GID_IN_SERVICE)).unwrap();
    }
    client.sa.port_arrived(client.now, &client.subnet, guid(other));
    client.drain();
    let first = std::mem::take(&mut client.reports);
    // One subscriber cannot answer for another.
    for report in &first {
        let (header, _) = SaHeader::split(&report.bytes).unwrap();
        let transaction = header.transaction | 0xabc << 32;
        client.at(prompt).send(&SaHeader { method: Method::REPORT_RESPONSE, transaction, ..header }.emit());
    }
    while let Some(deadline) = client.sa.poll_timeout() {
        client.sa.handle_timeout(deadline);
    }
    assert_eq!(client.drain(), []);
    assert_eq!(client.reports, vec![first[1].clone(); 3]);
}

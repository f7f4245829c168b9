//! An administrator, with a client that asks it from any port.

use std::time::Instant;

use softib_sa::{Administrator, Config, GroupChange};
use softib_topo::End;
use softib_wire::Sl;
use softib_wire::mad::{MAD_SIZE, Method, Status};
use softib_wire::message::{Message, Peer};
use softib_wire::sa::{Record, SaHeader};
use softib_wire::transport::Qpn;

use crate::model::{Model, lid};

pub struct Client {
    pub sa: Administrator,
    pub subnet: Model,
    pub now: Instant,
    pub from: End,
    pub sm_key: u64,
    pub modifier: u32,
    /// What the administrator gave out besides answers.
    pub changes: Vec<GroupChange>,
    pub reports: Vec<Message>,
}

impl Client {
    /// Three switches with two hosts each, and a client on the first host.
    pub fn new() -> (Self, [End; 6]) {
        let client = Self::on(Model::new(3, 2, 0));
        let hosts = std::array::from_fn(|index| client.subnet.host(index as u32));
        (client, hosts)
    }

    pub fn on(subnet: Model) -> Self {
        let (sa, from) = (Administrator::new(Config::default()), subnet.host(0));
        Self {
            sa,
            subnet,
            now: Instant::now(),
            from,
            sm_key: 0,
            modifier: 0,
            changes: vec![],
            reports: vec![],
        }
    }

    pub fn at(&mut self, from: End) -> &mut Self {
        self.from = from;
        self
    }

    pub fn send(&mut self, bytes: &[u8]) {
        let peer = Peer { lid: lid(self.from), qpn: Qpn::new(1), ..Peer::default() };
        self.sa.handle_message(self.now, &self.subnet, &Message { peer, bytes: bytes.to_vec() });
    }

    /// Loads every tree, sets the reports aside, and gives the answers.
    pub fn drain(&mut self) -> Vec<Message> {
        while let Some(change) = self.sa.poll_group_change() {
            self.sa.group_loaded(change.mlid);
            self.changes.push(change);
        }
        let (reports, answers): (Vec<_>, _) = std::iter::from_fn(|| self.sa.poll_transmit())
            .partition(|message| SaHeader::split(&message.bytes).unwrap().0.method == Method::REPORT);
        self.reports.extend(reports);
        answers
    }

    pub fn request<R: Record>(&self, method: Method, mask: u64, record: &R) -> Vec<u8> {
        let header = SaHeader::request(method, R::ATTRIBUTE, mask);
        SaHeader { sm_key: self.sm_key, modifier: self.modifier, transaction: 77, ..header }
            .with(record)
            .to_vec()
    }

    #[track_caller]
    pub fn exchange<R: Record>(&mut self, request: &[u8]) -> Result<Vec<R>, Status> {
        self.send(request);
        let [answer] = &self.drain()[..] else { panic!("a request gets one answer") };
        let ((asked, _), (header, data)) =
            (SaHeader::split(request).unwrap(), SaHeader::split(&answer.bytes).unwrap());
        let expected = (lid(self.from), asked.method.response(), asked.transaction, 0);
        assert_eq!((answer.peer.lid, Some(header.method), header.transaction, header.sm_key), expected);
        let is_table =
            [Method::GET_TABLE, Method::GET_MULTI].contains(&asked.method) && header.status == Status::OK;
        assert_eq!(header.rmpp_active, is_table);
        assert!(if is_table { data.len() % R::SIZE == 0 } else { answer.bytes.len() == MAD_SIZE });
        match header.status {
            Status::OK if is_table => Ok(header.records(data)),
            Status::OK => Ok(vec![R::decode(data).unwrap()]),
            status => Err(status),
        }
    }

    #[track_caller]
    pub fn ask<R: Record>(&mut self, method: Method, mask: u64, record: R) -> Result<R, Status> {
        self.exchange(&self.request(method, mask, &record)).map(|records| records[0])
    }

    #[track_caller]
    pub fn try_table<R: Record>(&mut self, mask: u64, record: R) -> Result<Vec<R>, Status> {
        self.exchange(&self.request(Method::GET_TABLE, mask, &record))
    }

    #[track_caller]
    pub fn table<R: Record>(&mut self, mask: u64, record: R) -> Vec<R> {
        self.try_table(mask, record).unwrap()
    }

    #[track_caller]
    pub fn all<R: Record + Default>(&mut self) -> Vec<R> {
        self.table(0, R::default())
    }
}

pub fn each<R, T>(records: Vec<R>, field: impl Fn(R) -> T) -> Vec<T> {
    records.into_iter().map(field).collect()
}

/// The default partition's IPoIB broadcast group, with 2,048 bytes and 10 Gb/s.
pub fn broadcast_group() -> softib_sa::GroupDefinition {
    use softib_wire::{Gid, Mtu, Pkey};
    let (pkey, qkey, mtu) = (Pkey::DEFAULT, softib_wire::transport::IPOIB_QKEY, Mtu::B2048 as u8);
    let mgid = Gid::of_ip_group(Gid::IPOIB, pkey, std::net::Ipv4Addr::BROADCAST.into());
    softib_sa::GroupDefinition {
        mgid,
        mlid: Default::default(),
        pkey,
        qkey,
        mtu,
        rate: 3,
        sl: Sl::ZERO,
        traffic_class: 0,
        flow_label: 0,
    }
}

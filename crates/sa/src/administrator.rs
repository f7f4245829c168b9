//! The administrator as its manager drives it: `handle_*` takes input, and `poll_*` gives output.

use std::collections::VecDeque;
use std::time::Instant;

use softib_wire::mad::{AttributeId, BASE_VERSION, Class, ClassPortInfo, Method, Status};
use softib_wire::message::Message;
use softib_wire::sa::{self, Record, Report, SaHeader, capability, capability2};
use softib_wire::smp::notice::{GidEvent, trap};
use softib_wire::smp::{Data, Notice};
use softib_wire::transport::{GENERAL_QKEY, Qpn};
use softib_wire::{Gid, Guid, Lid};

use crate::events::{Reports, Subject, Subscriptions};
use crate::groups::{GroupEvent, Groups};
use crate::reply::{self, Answer};
use crate::request::Request;
use crate::services::Services;
use crate::view::View;
use crate::{GroupChange, GroupDefinition, GroupError, Subnet, nodes, paths, tables};

/// The methods for which the administrator's agent registers. GetTraceTable is among them so that it is
/// refused, and does not time out.
pub const METHODS: &[Method] = &[
    Method::GET,
    Method::SET,
    Method::GET_TABLE,
    Method::GET_TRACE_TABLE,
    Method::GET_MULTI,
    Method::DELETE,
];

/// ClassPortInfo's RespTimeValue: 4.096 us times two to this power, about a quarter of a second.
const RESPONSE_TIME: u8 = 16;

/// The administrator's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Config {
    /// Requests that give this key are trusted. Those that give another, except 0, get no answer.
    pub sa_key: u64,
    pub subnet_prefix: u64,
    /// The packet lifetime of paths: 4.096 us times two to this power.
    pub subnet_timeout: u8,
}

impl Default for Config {
    fn default() -> Self {
        Self { sa_key: 1, subnet_prefix: Gid::DEFAULT_PREFIX, subnet_timeout: 18 }
    }
}

/// The subnet administrator. It serves one master manager, from its first sweep until it gives up being master.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Administrator {
    config: Config,
    groups: Groups,
    services: Services,
    subscriptions: Subscriptions,
    reports: Reports,
    outgoing: VecDeque<Message>,
}

impl Administrator {
    pub fn new(config: Config) -> Self {
        Self { config, ..Self::default() }
    }

    /// Replaces the settings, for a manager that learns them from the subnet. Groups that exist keep their parameters.
    pub fn configure(&mut self, config: Config) {
        self.config = config;
    }

    /// Takes a request, or the response to a report. A request that is refused changes nothing.
    pub fn handle_message(&mut self, now: Instant, subnet: &dyn Subnet, message: &Message) {
        let (view, peer) = (self.view(subnet), message.peer);
        let Some((header, data)) = SaHeader::split(&message.bytes) else { return };
        if header.base_version != BASE_VERSION || header.class != Class::SUBNET_ADMINISTRATION {
            return;
        }
        if header.method == Method::REPORT_RESPONSE {
            return self.reports.acknowledge(peer.lid, header.transaction);
        }
        let is_trusted = header.sm_key == self.config.sa_key;
        if header.method.response().is_none() || !(is_trusted || header.sm_key == 0) {
            return;
        }
        // What a port may see depends on its partitions, so a port that is not yet known must wait for the next sweep.
        let Some(requester) = view.by_lid(peer.lid) else { return };
        self.services.expire(now);
        let request =
            Request { view, peer, header, data, requester, is_trusted: is_trusted && header.sm_key != 0 };
        let refusal = |status| (reply::refusal(&header, data, status), None);
        let (bytes, group) = self.answer(now, &request).unwrap_or_else(refusal);
        let answer = Message { peer, bytes };
        self.outgoing.extend(match group {
            Some(mlid) => self.groups.hold(mlid, answer),
            None => Some(answer),
        });
        self.report_group_events(now, view);
    }

    /// The next response or report. A table is one message, for the MAD layer to segment. A report
    /// needs a timeout of under a second there and no retries, since the administrator retries.
    pub fn poll_transmit(&mut self) -> Option<Message> {
        self.outgoing.pop_front()
    }

    /// When a lease ends, or a report is due to be sent again.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.services.next_expiry().into_iter().chain(self.reports.next_deadline()).min()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.services.expire(now);
        self.outgoing.extend(std::iter::from_fn(|| self.reports.poll_retry(now)));
    }

    /// A group whose members changed. A group's changes are merged into one until it is polled.
    pub fn poll_group_change(&mut self) -> Option<GroupChange> {
        self.groups.poll_change()
    }

    /// Says that the changes polled for this MLID are in the switches, or have failed. Only then are the
    /// joins and leaves behind them answered, so that a client's first packet finds the tree.
    pub fn group_loaded(&mut self, mlid: Lid) {
        self.outgoing.extend(self.groups.loaded(mlid));
    }

    /// Every group, for when all trees must be rebuilt.
    pub fn groups(&self) -> impl Iterator<Item = GroupChange> {
        self.groups.all()
    }

    /// Creates a group that lasts with or without members, unless it exists already, and gives its MLID.
    pub fn define_group(
        &mut self,
        now: Instant,
        subnet: &dyn Subnet,
        definition: &GroupDefinition,
    ) -> Result<Lid, GroupError> {
        let view = self.view(subnet);
        let mlid = self.groups.define(view, definition, self.config.subnet_timeout)?;
        self.report_group_events(now, view);
        Ok(mlid)
    }

    /// Reports a trap that the manager received from the port with LID `issuer`.
    pub fn handle_notice(&mut self, now: Instant, subnet: &dyn Subnet, issuer: Lid, notice: &Data) {
        let view = self.view(subnet);
        let Some(port) = view.by_lid(issuer) else { return };
        let report = Report { notice: Notice::parse(notice), issuer: view.gid(port.guid) };
        self.report(now, view, &report, Subject::Port(port.end));
    }

    /// Reports that a port is in service.
    pub fn port_arrived(&mut self, now: Instant, subnet: &dyn Subnet, port: Guid) {
        self.report_port(now, self.view(subnet), trap::GID_IN_SERVICE, port);
    }

    /// Ends a port's memberships and subscriptions, and reports that it is out of service: to those
    /// who share a partition with it if `subnet` still has it, and otherwise to all.
    pub fn port_departed(&mut self, now: Instant, subnet: &dyn Subnet, port: Guid) {
        let view = self.view(subnet);
        self.subscriptions.remove_port(port);
        self.groups.remove_port(port);
        self.report_port(now, view, trap::GID_OUT_OF_SERVICE, port);
        self.report_group_events(now, view);
    }

    fn view<'a>(&self, subnet: &'a dyn Subnet) -> View<'a> {
        View { subnet, prefix: self.config.subnet_prefix }
    }

    /// The response and, after a join or a leave, the group for whose tree it must wait.
    fn answer(&mut self, now: Instant, request: &Request) -> Result<(Vec<u8>, Option<Lid>), Status> {
        let (header, lifetime) = (&request.header, self.config.subnet_timeout);
        if header.class_version != sa::CLASS_VERSION {
            return Err(Status::BAD_VERSION);
        }
        let answer = match (header.method, header.attribute) {
            (Method::GET, AttributeId::CLASS_PORT_INFO) => Ok(reply::single(header, &class_port_info())),
            (Method::GET | Method::GET_TABLE, _) => self.query(now, request),
            (Method::GET_MULTI, sa::MultiPathRecord::ATTRIBUTE) => paths::multipaths(request, lifetime),
            (Method::SET, sa::McMemberRecord::ATTRIBUTE) => {
                let record = self.groups.join(request, lifetime)?;
                return Ok((reply::single(header, &record), Some(record.mlid)));
            }
            (Method::DELETE, sa::McMemberRecord::ATTRIBUTE) => {
                let (mlid, record) = self.groups.leave(request)?;
                return Ok((reply::single(header, &record), Some(mlid)));
            }
            (Method::SET, sa::ServiceRecord::ATTRIBUTE) => self.services.register(request, now),
            (Method::DELETE, sa::ServiceRecord::ATTRIBUTE) => self.services.delete(request, now),
            (Method::SET, AttributeId::INFORM_INFO) => self.subscriptions.set(request),
            (Method::SET | Method::DELETE | Method::GET_MULTI, _) => Err(Status::UNSUPPORTED_ATTRIBUTE),
            _ => Err(Status::UNSUPPORTED_METHOD),
        };
        Ok((answer?, None))
    }

    fn query(&self, now: Instant, request: &Request) -> Answer {
        match request.header.attribute {
            sa::NodeRecord::ATTRIBUTE => nodes::nodes(request),
            sa::PortInfoRecord::ATTRIBUTE => nodes::ports(request),
            sa::SwitchInfoRecord::ATTRIBUTE => nodes::switches(request),
            sa::LinkRecord::ATTRIBUTE => nodes::links(request),
            sa::GuidInfoRecord::ATTRIBUTE => nodes::guids(request),
            sa::SmInfoRecord::ATTRIBUTE => nodes::managers(request),
            sa::LinearForwardingRecord::ATTRIBUTE => tables::linear_forwarding(request),
            sa::MulticastForwardingRecord::ATTRIBUTE => {
                tables::multicast_forwarding(request, self.groups.top())
            }
            sa::PkeyTableRecord::ATTRIBUTE => tables::pkeys(request),
            sa::SlToVlRecord::ATTRIBUTE => tables::sl_to_vl(request),
            sa::VlArbitrationRecord::ATTRIBUTE => tables::vl_arbitration(request),
            sa::PathRecord::ATTRIBUTE => paths::paths(request, &self.groups, self.config.subnet_timeout),
            sa::McMemberRecord::ATTRIBUTE => self.groups.query(request),
            sa::ServiceRecord::ATTRIBUTE => self.services.query(request, now),
            sa::InformInfoRecord::ATTRIBUTE => self.subscriptions.query(request),
            _ => Err(Status::UNSUPPORTED_ATTRIBUTE),
        }
    }

    fn report_port(&mut self, now: Instant, view: View, trap_number: u16, port: Guid) {
        let subject = view.subnet.port_by_guid(port).map_or(Subject::Unknown, Subject::Port);
        self.report_gid(now, view, trap_number, view.gid(port), subject);
    }

    fn report_group_events(&mut self, now: Instant, view: View) {
        for GroupEvent { trap_number, mgid, pkey } in std::mem::take(&mut self.groups.events) {
            self.report_gid(now, view, trap_number, mgid, Subject::Partition(pkey));
        }
    }

    /// Reports one of the notices that the administrator itself issues.
    fn report_gid(&mut self, now: Instant, view: View, trap_number: u16, gid: Gid, subject: Subject) {
        let Some(own) = view.end_port(view.subnet.own_port()) else { return };
        let details = GidEvent { gid }.emit();
        let notice = Notice::generic(
            Notice::SUBNET_MANAGEMENT,
            Notice::CLASS_MANAGER,
            trap_number,
            own.lid(),
            details,
        );
        self.report(now, view, &Report { notice, issuer: view.gid(own.guid) }, subject);
    }

    fn report(&mut self, now: Instant, view: View, report: &Report, subject: Subject) {
        for (peer, response_time) in self.subscriptions.audience(view, report, subject) {
            self.outgoing.push_back(self.reports.start(now, peer, response_time, report));
        }
    }
}

fn class_port_info() -> ClassPortInfo {
    ClassPortInfo {
        base_version: BASE_VERSION,
        class_version: sa::CLASS_VERSION,
        capability_mask: capability::UD_MULTICAST | capability::MULTIPATH | capability::CAPABILITY_MASK_MATCH,
        capability_mask2: capability2::FULL_PORT_INFO
            | capability2::EXTENDED_SPEEDS
            | capability2::MULTICAST_SERVICES
            | capability2::CAPABILITY_MASK2_MATCH
            | capability2::SEND_ONLY_FULL_MEMBER
            | capability2::WIDTH_2X
            | capability2::HDR
            | capability2::NDR,
        response_time: RESPONSE_TIME,
        redirect_qpn: Qpn::GENERAL,
        redirect_qkey: GENERAL_QKEY,
        trap_qkey: GENERAL_QKEY,
        ..ClassPortInfo::default()
    }
}

//! The manager's side of the administrator: queries, notices, and the trees of multicast groups.

use std::time::Instant;

use softib_sa::Administrator;
use softib_wire::Lid;
use softib_wire::mad::Status;
use softib_wire::message::Message;
use softib_wire::smp::Data;

use super::SubnetManager;
use crate::config::Group;
use crate::plan::Plan;
use crate::request::{Request, Task};
use crate::settings::Role;
use crate::view::View;
use crate::{Error, Event};

/// The manager's administrator and its pending work. It lasts for one term as master.
#[derive(Default)]
pub(super) struct Administration {
    administrator: Administrator,
    /// The groups whose joins wait for their trees.
    loading: Vec<Lid>,
    /// The requests that load those trees between sweeps, and are not answered yet.
    open_requests: usize,
}

impl Administration {
    pub fn is_loading(&self) -> bool {
        self.open_requests != 0
    }

    /// Forgets the open requests, which a heavy sweep has dropped. The sweep loads the same blocks itself.
    pub fn interrupt(&mut self) {
        self.open_requests = 0;
    }

    pub fn poll_transmit(&mut self) -> Option<Message> {
        self.administrator.poll_transmit()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.administrator.poll_timeout()
    }

    pub fn handle_timeout(&mut self, now: Instant) {
        self.administrator.handle_timeout(now);
    }
}

impl SubnetManager {
    /// The administrator and its view, if there is a plan and this is no dry run. Otherwise requests are dropped, and
    /// clients ask again.
    fn administrator(&mut self) -> Option<(&mut Administrator, View<'_>)> {
        let own = self.sm_info(self.state);
        let plan = self.plan.as_ref().filter(|_| !self.config.dry_run)?;
        let view = View { plan, config: &self.config, known_groups: &self.known_groups, own };
        Some((&mut self.administration.administrator, view))
    }

    /// Asks the administrator at `lid` for the groups that this manager would have to keep.
    pub(super) fn ask_for_groups(&mut self, lid: Lid, now: Instant) {
        if self.config.partitions.is_none() && !self.config.dry_run && lid.is_unicast() {
            let next_transaction = || self.exchange.next_transaction();
            self.outbox.extend(self.known_groups.ask(lid, self.config.sa_key, next_transaction, now));
        }
    }

    pub(super) fn administer(&mut self, message: &Message, now: Instant) {
        self.known_groups.handle_message(message, now);
        if let Some((administrator, view)) = self.administrator() {
            administrator.handle_message(now, &view, message);
        }
    }

    pub(super) fn forward_notice(&mut self, issuer: Lid, notice: &Data, now: Instant) {
        if let Some((administrator, view)) = self.administrator() {
            administrator.handle_notice(now, &view, issuer, notice);
        }
    }

    /// Tells the administrator how a new plan differs, and routes its groups over that plan.
    pub(super) fn show_administrator(&mut self, previous: Option<Plan>, now: Instant) {
        let Some((administrator, view)) = self.administrator() else { return };
        let View { plan: Plan { survey, subnet_prefix, .. }, config, .. } = view;
        let subnet_timeout =
            config.subnet_timeout.unwrap_or(survey.usual.settings(Role::Adapter).subnet_timeout);
        administrator.configure(softib_sa::Config {
            sa_key: config.sa_key,
            subnet_prefix: *subnet_prefix,
            subnet_timeout,
        });
        if let Some(previous) = &previous {
            let earlier = &previous.survey;
            // Only the old view knows the partitions of a port that has left.
            let old_view = View { plan: previous, ..view };
            for port in earlier.end_ports.iter().filter(|port| !survey.by_port_guid.contains_key(&port.guid))
            {
                administrator.port_departed(now, &old_view, port.guid);
            }
            for port in survey.end_ports.iter().filter(|port| !earlier.by_port_guid.contains_key(&port.guid))
            {
                administrator.port_arrived(now, &view, port.guid);
            }
        }
        let groups = match &config.partitions {
            Some(_) if previous.is_some() => Vec::new(),
            Some(partitions) => partitions.groups().map(Group::definition).collect(),
            // Without a partitions file, any sweep can find a new partition that needs a group.
            None => view.known_groups.definitions(&survey.memberships.partitions()),
        };
        let mut problems = Vec::new();
        for group in groups {
            if let Err(error) = administrator.define_group(now, &view, &group) {
                problems.push(Error::Group { mgid: group.mgid.to_string(), reason: error.to_string() });
            }
        }
        problems.into_iter().for_each(|problem| self.tell(Event::Problem(problem)));
        if let Some(plan) = &mut self.plan {
            let groups = self.administration.administrator.groups();
            groups.filter(|group| !group.members.is_empty()).for_each(|group| plan.route_group(&group));
        }
    }

    /// Between heavy sweeps: releases the joins whose trees are loaded, and loads the next changes.
    pub(super) fn load_groups(&mut self) {
        let (Some(plan), Administration { administrator, loading, open_requests }) =
            (&mut self.plan, &mut self.administration)
        else {
            return;
        };
        while *open_requests == 0 {
            loading.drain(..).for_each(|mlid| administrator.group_loaded(mlid));
            while let Some(change) = administrator.poll_group_change() {
                plan.route_group(&change);
                loading.push(change.mlid);
            }
            if loading.is_empty() {
                return;
            }
            let requests = plan.multicast_requests(&self.config);
            *open_requests = requests.len();
            requests.into_iter().rev().for_each(|request| self.exchange.queue_first(request));
        }
    }

    pub(super) fn handle_group_answer(&mut self, request: Request, answer: Result<&Data, Status>) {
        self.administration.open_requests -= 1;
        if let Err(status) = answer {
            self.tell(Event::Problem(self.refusal(request, status)));
        }
        match (&mut self.plan, answer, request.task) {
            (Some(plan), Ok(data), _) => self.due.heavy |= plan.record(request, data),
            (Some(plan), Err(_), Task::SetMulticast { block, position }) => {
                plan.survey.switch_mut(request.end.node).multicast.confirm((block, position));
            }
            _ => {}
        }
    }
}

//! Keeps the counters current in the sysfs trees that `softib env` has named.
//!
//! A Go program makes its own system calls, so nothing tells the daemon that it is about to read a counter. The daemon
//! looks at these hosts' counters on a timer instead, which runs only while they can move.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use softib_hostnet::host_ports;
use softib_sysfs::port_counters;

use crate::cluster::Cluster;

const PERIOD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Exports {
    /// Each host's counters at the last look, by its position.
    hosts: BTreeMap<usize, Vec<u64>>,
    next_look: Option<Instant>,
}

impl Exports {
    pub fn add(&mut self, host: usize) {
        self.hosts.entry(host).or_default();
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.next_look
    }

    /// For when a program has ended, whose traffic its caller will expect to find.
    pub fn look_at_once(&mut self, now: Instant) {
        self.next_look = (!self.hosts.is_empty()).then_some(now);
    }

    /// Call it in each of the daemon's turns, since any may have moved a counter. Returns whether to look now.
    pub fn take_due(&mut self, now: Instant, has_open_devices: bool) -> bool {
        let is_due = self.next_look.take_if(|due| *due <= now).is_some();
        if !self.hosts.is_empty() && (has_open_devices || !is_due) {
            self.next_look.get_or_insert(now + PERIOD);
        }
        is_due
    }

    /// The hosts whose counters have moved since the last call.
    pub fn take_changed(&mut self, cluster: &Cluster) -> impl Iterator<Item = usize> {
        self.hosts.iter_mut().filter_map(|(&host, before)| {
            let ports = host_ports(cluster.view(), &cluster.host(host).devices);
            let now =
                ports.flat_map(|(_, port)| port_counters(&cluster.fabric, port)).map(|(.., count)| count);
            (std::mem::replace(before, now.collect()) != *before).then_some(host)
        })
    }
}

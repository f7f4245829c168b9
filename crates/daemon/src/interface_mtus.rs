//! Keeps each RoCE port's active MTU in step with its interface, which a program can change under `--netns`.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use softib_hostnet::rtnetlink::mtus::MtuWatch;

use crate::cluster::Cluster;

/// It is readable once an interface of a host that it follows has changed.
pub struct InterfaceMtus {
    epoll: OwnedFd,
    /// By the host's position.
    watches: HashMap<usize, MtuWatch>,
}

impl InterfaceMtus {
    pub fn new() -> io::Result<Self> {
        Ok(Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, watches: HashMap::new() })
    }

    pub fn follow(
        &mut self,
        cluster: &mut Cluster,
        host: usize,
        namespace: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let watch = MtuWatch::open(namespace)?;
        epoll::add(&self.epoll, &watch, EventData::new_u64(host as u64), EventFlags::IN)?;
        self.watches.insert(host, watch);
        self.update(cluster, host);
        Ok(())
    }

    pub fn forget(&mut self, host: usize) {
        self.watches.remove(&host);
    }

    pub fn handle_changes(&self, cluster: &mut Cluster) {
        let mut ready = Vec::with_capacity(self.watches.len() + 1);
        let _ = epoll::wait(&self.epoll, spare_capacity(&mut ready), Some(&Timespec::default()));
        ready.into_iter().for_each(|event| self.update(cluster, event.data.u64() as usize));
    }

    fn update(&self, cluster: &mut Cluster, host: usize) {
        for (index, mtu) in self.watches.get(&host).map(MtuWatch::read).unwrap_or_default() {
            if let Some(interface) = cluster.plan.interfaces(host).find(|own| own.ifindex == index) {
                cluster.fabric.set_interface_mtu(interface.port, mtu);
            }
        }
    }
}

impl AsFd for InterfaceMtus {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

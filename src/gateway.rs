//! `softib gateway`: joins a fabric to an Ethernet.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args, value_parser};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use softib_gateway::{Forwarder, Gateway, Wire};
use softib_hostnet::Host;

use crate::console::tell;
use crate::fabric::Running;

const ETHERNET_MTU: u32 = 1500;

#[derive(Args)]
#[command(group(ArgGroup::new("wire").required(true).args(["socket", "interface"])))]
pub struct Options {
    /// Bind this Unix socket, whose datagrams are Ethernet frames
    #[arg(long, value_name = "PATH", requires = "peer")]
    socket: Option<PathBuf>,
    /// Send the frames to this Unix socket
    #[arg(long, value_name = "PATH", requires = "socket", conflicts_with = "interface")]
    peer: Option<PathBuf>,
    /// Use this network interface. Whoever is on its Ethernet can then reach the fabric's hosts
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    /// The host whose first port the traffic crosses [default: the last]
    #[arg(long)]
    host: Option<String>,
    /// The Ethernet's MTU. RoCE's follows from it: 1024 from 1120 on, and 4096 from 4192 [default: the interface's, or 1500]
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u32).range(576..=65_000))]
    mtu: Option<u32>,
}

pub fn run(fabric: &Running, options: Options) -> Result<()> {
    ensure!(fabric.status()?.netns, "a gateway needs a fabric that was started with --netns");
    let name = options.host.map_or_else(|| fabric.hosts()?.pop().context("the fabric has no host"), Ok)?;
    let host = Host::named(fabric.prepare_host(&name)?.name, fabric.directory());
    let (stop, signalled) = UnixStream::pair()?;
    for signal in
        [SIGHUP, SIGINT, SIGTERM].into_iter().filter(|signal| !softib_sys::process::ignores(*signal))
    {
        signal_hook::low_level::pipe::register(signal, signalled.try_clone()?)?;
    }
    let network = host.network().context("cannot read the hosts' addresses")?;
    let spare = network.plan.spare_addresses().into_iter().filter(|run| !run.is_empty());
    let spare = Vec::from_iter(
        spare.map(|run| format!("{} to {}", run.start, std::net::Ipv4Addr::from(run.end.to_bits() - 1))),
    );
    ensure!(
        !spare.is_empty(),
        "the hosts have all of their subnet; start the fabric with --addresses and a larger one"
    );
    let wire = match (options.socket.zip(options.peer), options.interface.unwrap_or_default()) {
        (Some((own, peer)), _) => Wire::on_socket(&own, &peer, options.mtu.unwrap_or(ETHERNET_MTU))?,
        (None, name) => Wire::on_interface(&name, Forwarder::mac(&network.first_interface()), options.mtu)?,
    };
    let (mut gateway, prefix_length) = (Gateway::start(&host, wire)?, network.plan.range().prefix_length());
    tell(format_args!(
        "the gateway is up on {}. Its peers take addresses from {}, with a prefix length of {prefix_length}",
        host.name,
        spare.join(" or from ")
    ));
    gateway.serve(stop.as_fd())
}

//! What becomes of each frame, batch and MAD. It has no descriptor of its own: all that it sends goes to [`Outlets`].

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use softib_control::gateway::{ExternalMad, Found, Request};
use softib_hca::{Context, Device, Ingress, Owner, RecentRepeats};
use softib_hostnet::{Interface, Plan};
use softib_transport::Packet;
use softib_transport::batch::{self, Envelope};
use softib_wire::mad::Mad;
use softib_wire::packet::{Body, Deth, Headers};
use softib_wire::roce::{HOP_LIMIT, Station};
use softib_wire::transport::{GENERAL_QKEY, Psn, Qpn};
use softib_wire::{Lid, Pkey, PortId};

use crate::addresses::Addresses;
use crate::connecting::{self, Inside, Refusal};
use crate::frames::{BROADCAST, Content, Ends, Frame, Mac, frame_batch};
use crate::neighbours::Neighbours;

/// How often state is let go of, while there is any.
const SWEEP: Duration = Duration::from_secs(1);
/// The daemon has all the fabric's management to do, so external nodes get one MAD in this time, and a burst.
const MAD_SPACING: Duration = Duration::from_micros(200);
const MAD_BURST: u32 = 4096;

/// Where a gateway's traffic goes. Frames have an offload header.
pub trait Outlets {
    /// Whether one frame may stand for a run of packets.
    fn takes_runs(&self) -> bool;
    fn to_wire(&mut self, head: &[u8], body: &[u8]);
    fn to_host(&mut self, frame: &[u8]);
    fn to_daemon(&mut self, message: Request);
    /// Gives a QP's device a batch of answers.
    fn to_client(&mut self, owner: Owner, batch: &[u8]);
}

pub struct Forwarder {
    device: Arc<Device>,
    ingress: Ingress,
    egress: Egress,
    port: PortId,
    next_sweep: Instant,
    /// When the MADs so far would all have come, at the allowed rate.
    mads_until: Instant,
    mad_psn: Psn,
    drops: RecentRepeats,
    conflicts: RecentRepeats,
    rejections: RecentRepeats,
}

/// Frames what is for the Ethernet.
struct Egress {
    mac: Mac,
    /// The address of the gateway's host.
    address: Ipv4Addr,
    addresses: Addresses,
    neighbours: Neighbours,
}

impl Egress {
    fn send(&mut self, batch: &mut [u8], now: Instant, out: &mut impl Outlets) {
        let Some(Envelope { port, external, .. }) = Envelope::of(batch) else { return };
        let Some(own) = self.addresses.of(port).filter(|_| self.addresses.is_external(external)) else {
            return;
        };
        match self.neighbours.find(external, now) {
            Some((mac, _)) => {
                let ends = Ends { macs: [self.mac, mac], addresses: [own, external] };
                frame_batch(batch, ends, out.takes_runs(), |head, body| out.to_wire(head, body))
            }
            None => self.neighbours.keep(external, batch),
        }
    }

    fn learn(&mut self, frame: &Frame<'_>, now: Instant, out: &mut impl Outlets) {
        let is_unicast = frame.source_mac[0] & 1 == 0;
        if let Some(waiting) =
            is_unicast.then(|| self.neighbours.learn(frame.source, frame.source_mac, now)).flatten()
        {
            out.to_daemon(Found(frame.source).into());
            waiting.into_iter().for_each(|mut batch| self.send(&mut batch, now, out));
        }
    }
}

impl Forwarder {
    /// `context` is open on the adapter of `interface`, whose `number`th port that is.
    pub fn new(context: &Context, plan: Plan, interface: Interface, number: u8, now: Instant) -> Self {
        let (address, addresses, neighbours) = (interface.ipv4, Addresses::new(plan), Neighbours::default());
        Self {
            device: Arc::clone(&context.device),
            ingress: Ingress::new(context, number),
            egress: Egress { mac: Self::mac(&interface), address, addresses, neighbours },
            port: interface.port,
            next_sweep: now,
            mads_until: now,
            mad_psn: Psn::default(),
            drops: RecentRepeats::default(),
            conflicts: RecentRepeats::default(),
            rejections: RecentRepeats::default(),
        }
    }

    /// The Ethernet address of a gateway on this interface, which stands for all the hosts.
    pub fn mac(interface: &Interface) -> Mac {
        Station(interface.ipv4).mac()
    }

    /// Takes the frames that have come from the Ethernet. A QP's packets that have come together get one ACK.
    pub fn handle_frames<'a>(
        &mut self,
        frames: impl Iterator<Item = &'a [u8]>,
        now: Instant,
        out: &mut impl Outlets,
    ) {
        let (mut envelopes, mut packets) = (Vec::new(), Vec::new());
        for (frame, bytes) in frames.filter_map(|bytes| Some((Frame::parse(bytes)?, bytes))) {
            let Some(port) = self.admit(&frame, now) else { continue };
            self.egress.learn(&frame, now, out);
            match &frame.content {
                Content::ArpRequest => {
                    let macs = [self.egress.mac, frame.source_mac];
                    out.to_wire(&Ends { macs, addresses: [frame.destination, frame.source] }.arp(), &[]);
                }
                Content::ArpReply | Content::OtherIp => out.to_host(bytes),
                Content::Roce(roce) => {
                    let (traffic_class, hop_limit) = (roce.traffic_class(), roce.hop_limit());
                    let envelope = Envelope { port, external: frame.source, traffic_class, hop_limit };
                    for packet in roce.packets() {
                        match packet.map(Packet::parse) {
                            Some(Ok(packet)) if packet.headers.pkey.as_full() == Pkey::DEFAULT => {
                                packets.push(packet)
                            }
                            Some(Ok(_)) => {
                                self.note_drop(now, frame.source, &"its P_Key is not the default one")
                            }
                            Some(Err(why)) => self.note_drop(now, frame.source, &why),
                            None => self.note_drop(now, frame.source, &"its ICRC is wrong"),
                        }
                    }
                    envelopes.resize(packets.len(), envelope);
                }
            }
        }
        let kind = |at: usize| {
            let (Envelope { port, external, .. }, Headers { dest_qpn, body, .. }) =
                (envelopes[at], packets[at].headers);
            (port, external, dest_qpn, body.is_answer(), matches!(body, Body::Datagram(..)))
        };
        let mut start = 0;
        while start < packets.len() {
            let end = (start + 1..packets.len()).find(|at| kind(*at) != kind(start)).unwrap_or(packets.len());
            self.handle_packets(envelopes[start], &packets[start..end], now, out);
            start = end;
        }
    }

    /// The port that a frame is for, if it may cross.
    fn admit(&mut self, frame: &Frame<'_>, now: Instant) -> Option<PortId> {
        let Egress { mac, addresses, .. } = &self.egress;
        let is_request = matches!(frame.content, Content::ArpRequest);
        if is_request && addresses.port_at(frame.source).is_some() {
            let text = || {
                format!(
                    "a node on the gateway's Ethernet uses {}, which is a host's. Choose others with `up --addresses`",
                    frame.source
                )
            };
            self.conflicts.thin(now, text).inspect(|text| self.device.explain(text));
        }
        let is_ours = frame.destination_mac == *mac || is_request && frame.destination_mac == BROADCAST;
        let port = addresses.crossing(frame.destination, frame.source).filter(|_| is_ours);
        if is_ours && port.is_none() && matches!(frame.content, Content::Roce(_)) {
            let why = format_args!("only spare addresses reach hosts, and it is for {}", frame.destination);
            self.note_drop(now, frame.source, &why);
        }
        port
    }

    /// Takes packets of one kind, between the same two QPs.
    fn handle_packets(
        &mut self,
        envelope: Envelope,
        packets: &[Packet<'_>],
        now: Instant,
        out: &mut impl Outlets,
    ) {
        let Headers { dest_qpn, body, .. } = packets[0].headers;
        if [Qpn::SUBNET, Qpn::GENERAL].contains(&dest_qpn) {
            packets.iter().for_each(|packet| self.take_mad(envelope, packet, now, out));
        } else if !body.is_answer() {
            self.ingress
                .handle_requests(envelope, packets, &mut |answers| self.egress.send(answers, now, out));
        } else {
            let (mut rest, mut answers) = (packets, Vec::new());
            while let Some(owner) = self.ingress.owner(envelope.port, dest_qpn).filter(|_| !rest.is_empty()) {
                envelope.begin(&mut answers);
                while let Some(packet) =
                    (answers.len() < batch::FULL).then(|| rest.split_off_first()).flatten()
                {
                    let fits = answers.len() + packet.bytes.len() + 2 * batch::LENGTH_SIZE <= batch::LONGEST;
                    batch::add(&mut answers, 0, |out| {
                        out.extend_from_slice(if fits { packet.bytes } else { &[] })
                    });
                }
                batch::end(&mut answers);
                out.to_client(owner, &answers);
            }
        }
    }

    fn take_mad(&mut self, envelope: Envelope, packet: &Packet<'_>, now: Instant, out: &mut impl Outlets) {
        let (Envelope { port, external, .. }, view) = (envelope, self.device.fabric());
        let is_for_qp1 = matches!(packet.headers.body, Body::Datagram(deth, _) if deth.qkey == GENERAL_QKEY)
            && packet.headers.dest_qpn == Qpn::GENERAL;
        let Some(mad) = packet.payload.try_into().ok().filter(|_| is_for_qp1) else {
            return self.note_drop(now, external, &"it is for a management QP, and is no MAD for QP1");
        };
        self.mads_until = self.mads_until.max(now);
        if self.mads_until > now + MAD_BURST * MAD_SPACING {
            return self.note_drop(now, external, &"MADs are coming too fast");
        }
        self.mads_until += MAD_SPACING;
        let (Some(address), Some(gateway)) = (self.egress.addresses.of(port), view.gateway()) else { return };
        let lid = |port| if view.is_ethernet() { Lid::PERMISSIVE } else { view.port(port).lid };
        let inside = Inside {
            address,
            gid: view.gid_toward_externals(port),
            lids: [port, self.port].map(lid),
            pkey: view.pkey(self.port, 0).unwrap_or_default().as_full(),
            mtu: gateway.largest_mtu.min(view.port(port).mtu).min(view.port(self.port).mtu),
        };
        match connecting::inward(mad, external, &inside) {
            Ok(mad) => out.to_daemon(ExternalMad { port: port.0, external, mad: mad.into() }.into()),
            Err(Refusal::Dropped(why)) => self.note_drop(now, external, &why),
            Err(Refusal::Rejected(why, rejection)) => {
                let text =
                    || format!("a connection request from {external} to {address} was rejected: {why}");
                self.rejections.thin(now, text).inspect(|text| self.device.explain(text));
                self.send_mad(port, external, &rejection, now, out);
            }
        }
    }

    fn note_drop(&mut self, now: Instant, source: Ipv4Addr, why: &dyn std::fmt::Display) {
        self.drops
            .thin(now, || format!("a packet from {source} was dropped: {why}"))
            .inspect(|text| self.device.note(text));
    }

    /// Takes a MAD that a host has sent to an external node.
    pub fn handle_mad(
        &mut self,
        ExternalMad { port, external, mad }: ExternalMad,
        now: Instant,
        out: &mut impl Outlets,
    ) {
        if let Some(mad) =
            self.egress.addresses.of(PortId(port)).and_then(|own| connecting::outward(&mad.0, own))
        {
            self.send_mad(PortId(port), external, &mad, now, out);
        }
    }

    fn send_mad(
        &mut self,
        port: PortId,
        external: Ipv4Addr,
        mad: &Mad,
        now: Instant,
        out: &mut impl Outlets,
    ) {
        self.mad_psn = self.mad_psn.after(1);
        let (mut bytes, deth) = (Vec::new(), Deth { qkey: GENERAL_QKEY, source: Qpn::GENERAL });
        let headers = Headers { psn: self.mad_psn, ..Headers::datagram(Pkey::DEFAULT, Qpn::GENERAL, deth) };
        Envelope { port, external, traffic_class: 0, hop_limit: HOP_LIMIT }.begin(&mut bytes);
        batch::add(&mut bytes, 0, |out| headers.emit(mad.len(), out).copy_from_slice(mad));
        batch::end(&mut bytes);
        self.egress.send(&mut bytes, now, out);
    }

    /// Takes a batch of a device's requests.
    pub fn handle_batch(&mut self, batch: &mut [u8], now: Instant, out: &mut impl Outlets) {
        self.egress.send(batch, now, out);
    }

    /// Takes a frame from the kernel of the gateway's host.
    pub fn handle_host_frame(&self, bytes: &[u8], out: &mut impl Outlets) {
        let Egress { mac, address, addresses, .. } = &self.egress;
        match Frame::parse(bytes) {
            // Its TAP has no address, so the kernel asks in the name of any interface.
            Some(Frame { content: Content::ArpRequest, destination, .. })
                if addresses.is_external(destination) =>
            {
                out.to_wire(&Ends { macs: [*mac, BROADCAST], addresses: [*address, destination] }.arp(), &[])
            }
            Some(frame) if addresses.crossing(frame.source, frame.destination).is_some() => {
                out.to_wire(bytes, &[])
            }
            _ => {}
        }
    }

    /// Tells the daemon, now or later, if a node has this address.
    pub fn find(&mut self, address: Ipv4Addr, now: Instant, out: &mut impl Outlets) {
        if self.egress.addresses.is_external(address)
            && matches!(self.egress.neighbours.find(address, now), Some((_, true)))
        {
            out.to_daemon(Found(address).into());
        }
    }

    /// Whether [`Self::resume`] has responses to send.
    pub fn owes_responses(&self) -> bool {
        self.ingress.owes_responses()
    }

    pub fn resume(&mut self, now: Instant, out: &mut impl Outlets) {
        self.ingress.resume(&mut |answers| self.egress.send(answers, now, out));
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        self.egress
            .neighbours
            .poll_timeout()
            .into_iter()
            .chain(self.ingress.has_state().then_some(self.next_sweep))
            .min()
    }

    /// Call it at the end of each turn.
    pub fn handle_timeout(&mut self, now: Instant, out: &mut impl Outlets) {
        self.ingress.claim_turn();
        let Egress { mac, address: own, neighbours, .. } = &mut self.egress;
        let [to_ask, silent] = neighbours.handle_timeout(now);
        for address in to_ask {
            out.to_wire(&Ends { macs: [*mac, BROADCAST], addresses: [*own, address] }.arp(), &[]);
        }
        silent.iter().for_each(|address| {
            self.device.note(&format!("nothing on the gateway's Ethernet answers for {address}"))
        });
        if self.next_sweep <= now {
            self.next_sweep = now + SWEEP;
            self.ingress.sweep();
        }
    }
}

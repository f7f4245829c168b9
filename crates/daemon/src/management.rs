//! The management plane: joins the MAD layer to the fabric, and runs the built-in subnet managers.
//!
//! The MAD layer does the kernel's part for every port: agents, transaction ids, retries and RMPP. What it sends crosses
//! the fabric hop by hop, by LID or by directed route. The agents inside switches and adapters answer subnet
//! management, performance management and congestion control. Any other MAD comes back out here, and goes to the
//! connection manager or to the agent that has registered for it, or else to the guest that holds the port.
//!
//! A built-in manager gets no special treatment. It is a set of agents on a switch's port 0, which sends MADs as any
//! program does. `softib sm` drives the same code through libibumad.

use std::rc::Rc;
use std::time::{Duration, Instant};

use softib_fabric::{Addressee, Fabric, FabricView, Packet, PortId};
use softib_hca::ClientId;
use softib_mad::{AgentId, MadLayer, Output, Registration, Retry, Rmpp};
use softib_sm::config::Config;
use softib_sm::{Engine, Error, Event, Interest, LISTENS_FOR, SubnetManager};
use softib_verbs::VerbError;
use softib_wire::mad::{Class, Header, Mad, Method};
use softib_wire::message::{Message, Peer};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Pkey, PortState, cm};

use crate::clock::Clock;
use crate::log::{Kind, Log};
use crate::ud_mads::UdMads;

/// Linux sends a table's segments again this often.
const TRANSFER_RETRIES: u32 = 3;
/// A sweep or a long table gives way to the daemon's other work this often.
const LONGEST_TURN: Duration = Duration::from_millis(20);
const OUTPUTS_PER_STEP: usize = 1024;
/// The site-local prefix of subnet 1 (IBA 4.1.1).
const FIRST_ROUTED_PREFIX: u64 = 0xfec0 << 48 | 1;

/// Adds what programs have sent to the ports' counters.
pub type FoldTraffic<'a> = &'a mut dyn FnMut(&mut Fabric);

/// What the MAD layer has for an agent.
pub struct Delivery {
    pub agent: AgentId,
    pub message: Message,
    pub timed_out: bool,
}

/// A MAD for the connection manager, with the port that it has come to and its sender.
pub type CmPacket = (PortId, Peer, Mad);

/// What has arrived in one [`Management::run`] for others than the built-in managers.
#[derive(Default)]
pub struct Arrivals {
    pub deliveries: Vec<Delivery>,
    pub cm_packets: Vec<CmPacket>,
    pub for_guests: Vec<(PortId, Packet)>,
    /// The clients that have MADs for their UD QPs to take.
    pub clients: Vec<ClientId>,
}

/// The MAD layer of every port, and the built-in subnet managers.
pub struct Management {
    pub layer: MadLayer,
    pub ud_mads: UdMads,
    clock: Rc<dyn Clock>,
    managers: Vec<Builtin>,
    /// The built-in managers' settings, and for each subnet the port where its manager first ran.
    built_in: Option<(Config, Vec<PortId>)>,
    is_stopped: bool,
    /// The last turn ended with MADs still on their way.
    is_behind: bool,
}

struct Builtin {
    manager: SubnetManager,
    /// Names its subnet: the port where that subnet's first manager ran.
    home: PortId,
    port: PortId,
    /// The count of its port's link failures when the manager last swept because of one.
    link_downs: u16,
    /// An agent for each management class.
    agents: Vec<(u8, AgentId)>,
    engine: Option<&'static str>,
    has_given_tables: bool,
    failure: Option<Error>,
}

impl Management {
    pub fn new(clock: Rc<dyn Clock>) -> Self {
        Self {
            layer: MadLayer::default(),
            ud_mads: UdMads::default(),
            clock,
            managers: Vec::new(),
            built_in: None,
            is_stopped: false,
            is_behind: false,
        }
    }

    /// Puts a manager in each subnet.
    pub fn start_managers(&mut self, fabric: &mut Fabric, config: Config, log: &mut Log) {
        self.built_in = Some((config, fabric.manager_ports()));
        self.place_managers(fabric, log);
    }

    pub fn is_built_in(&self) -> bool {
        self.built_in.is_some()
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Stops or starts the built-in managers. This takes effect with [`place_managers`](Self::place_managers).
    pub fn set_stopped(&mut self, is_stopped: bool) {
        self.is_stopped = is_stopped;
    }

    /// Where the built-in managers are running.
    pub fn manager_ports(&self) -> impl Iterator<Item = PortId> {
        self.managers.iter().map(|builtin| builtin.port)
    }

    /// A manager ends with its switch. A new one then starts on another, as a cluster's standby would take over.
    pub fn place_managers(&mut self, fabric: &mut Fabric, log: &mut Log) {
        let Some((config, homes)) = &self.built_in else { return };
        let has_power = |port| fabric.view().has_power(fabric.view().port(port).node);
        let ended: Vec<_> =
            self.managers.extract_if(.., |builtin| self.is_stopped || !has_power(builtin.port)).collect();
        for builtin in &ended {
            builtin.agents.iter().for_each(|(_, agent)| self.layer.unregister(*agent));
            fabric.set_is_sm(builtin.port, false, self.clock.now());
        }
        for &home in homes.iter().filter(|_| !self.is_stopped) {
            let lacks_manager = self.managers.iter().all(|builtin| builtin.home != home);
            let Some(port) = lacks_manager.then(|| fabric.best_manager_port(home)).flatten() else {
                continue;
            };
            let name = fabric.view().name(port);
            let subnet_prefix = prefix_of(fabric.view().subnet(home), config.subnet_prefix);
            match Builtin::start(&mut self.layer, Config { subnet_prefix, ..config.clone() }, home, port) {
                Ok(builtin) => {
                    fabric.set_is_sm(port, true, self.clock.now());
                    (port != home)
                        .then(|| log.event(Kind::Manager, &format!("subnet manager: now runs on {name}")));
                    self.managers.push(builtin);
                }
                Err(error) => {
                    log.failure(Kind::Manager, &format!("subnet manager: cannot start on {name}: {error}"))
                }
            }
        }
    }

    pub fn request_sweeps(&mut self) {
        self.managers.iter_mut().for_each(|builtin| builtin.manager.request_sweep());
    }

    /// Whether no built-in manager has a sweep under way.
    pub fn is_settled(&self) -> bool {
        !self.is_behind && self.managers.iter().all(|builtin| builtin.manager.is_settled())
    }

    /// Runs until the managers have brought their subnets up, or one has failed.
    pub fn settle(&mut self, fabric: &mut Fabric, log: &mut Log) -> Result<(), Error> {
        loop {
            // No program has sent anything yet.
            self.run(fabric, log, &mut |_| {});
            if let Some(failure) = self.managers.iter_mut().find_map(|builtin| builtin.failure.take()) {
                return Err(failure);
            }
            match self.poll_timeout(fabric).filter(|_| !self.is_settled()) {
                Some(due) => self.clock.sleep_until(due),
                None => return Ok(()),
            }
        }
    }

    /// The routing engine of the tables in use, if a built-in manager is master. It is `file` for given tables.
    pub fn engine(&self) -> Option<&'static str> {
        self.managers.iter().filter(|builtin| builtin.manager.is_master()).find_map(|builtin| builtin.engine)
    }

    pub fn poll_timeout(&self, fabric: &Fabric) -> Option<Instant> {
        let managers = self.managers.iter().map(|builtin| builtin.manager.poll_timeout());
        managers
            .chain([
                self.layer.poll_timeout(),
                fabric.poll_timeout(),
                self.is_behind.then(|| self.clock.now()),
            ])
            .flatten()
            .min()
    }

    /// Moves MADs until none is on its way or the turn is over. Returns the MADs that are not for a built-in manager.
    pub fn run(&mut self, fabric: &mut Fabric, log: &mut Log, fold_traffic: FoldTraffic<'_>) -> Arrivals {
        let mut arrivals = Arrivals::default();
        let end = self.clock.now() + LONGEST_TURN;
        // What has arrived is taken in before any timer, so that a slow turn is not taken for a loss.
        self.drain(fabric, log, fold_traffic, &mut arrivals, end);
        if self.is_behind {
            return arrivals;
        }
        let now = self.clock.now();
        fabric.handle_timeout(now);
        self.layer.handle_timeout(now);
        for builtin in self
            .managers
            .iter_mut()
            .filter(|builtin| builtin.manager.poll_timeout().is_some_and(|due| due <= now))
        {
            builtin.manager.handle_timeout(now);
        }
        self.drain(fabric, log, fold_traffic, &mut arrivals, end);
        arrivals
    }

    fn drain(
        &mut self,
        fabric: &mut Fabric,
        log: &mut Log,
        fold_traffic: FoldTraffic<'_>,
        arrivals: &mut Arrivals,
        end: Instant,
    ) {
        self.is_behind = true;
        while self.is_behind && self.clock.now() < end {
            self.is_behind = self.step(fabric, log, fold_traffic, arrivals);
        }
    }

    /// Returns whether anything moved.
    fn step(
        &mut self,
        fabric: &mut Fabric,
        log: &mut Log,
        fold_traffic: FoldTraffic<'_>,
        arrivals: &mut Arrivals,
    ) -> bool {
        let now = self.clock.now();
        for builtin in &mut self.managers {
            builtin.watch_own_link(fabric.view());
            builtin.drain_output(&mut self.layer, fabric, log, now);
        }
        for moved in 0..OUTPUTS_PER_STEP {
            while let Some((port, packet)) = fabric.poll_arrival() {
                if let Some(client) = self.ud_mads.accept(fabric.view(), port, &packet) {
                    arrivals.clients.push(client);
                    continue;
                }
                let sender = sender_of(fabric.view(), port, &packet);
                if fabric.is_guests_port(port) {
                    // A built-in manager may share the port. Each side ignores responses that it did not ask for.
                    let is_response = softib_mad::is_response(Header::parse(&packet.mad).method);
                    let is_managers = !is_response && self.layer.has_listener(port, &packet.mad);
                    if is_managers || is_response {
                        self.layer.handle_packet(port, sender, &packet.mad, now);
                    }
                    arrivals.for_guests.extend((!is_managers).then_some((port, packet)));
                    continue;
                }
                match cm::Message::is_one(&packet.mad) {
                    true => arrivals.cm_packets.push((port, sender, packet.mad)),
                    false => self.layer.handle_packet(port, sender, &packet.mad, now),
                }
            }
            let Some(output) = self.layer.poll_output() else { return moved != 0 };
            let (agent, message, timed_out) = match output {
                Output::Packet { port, peer, mad } => {
                    if reads_counters_or_changes_routes(&mad) {
                        fold_traffic(fabric);
                    }
                    fabric.send(port, packet_to(fabric.view(), port, peer, mad), now);
                    continue;
                }
                Output::Received { agent, message } => (agent, message, false),
                Output::TimedOut { agent, message } => (agent, message, true),
            };
            match self.managers.iter_mut().find(|builtin| builtin.agents.iter().any(|(_, own)| *own == agent))
            {
                Some(_) if timed_out => {}
                Some(builtin) => builtin.manager.handle_message(&message, now),
                None => arrivals.deliveries.push(Delivery { agent, message, timed_out }),
            }
        }
        true
    }
}

impl Builtin {
    fn start(layer: &mut MadLayer, config: Config, home: PortId, port: PortId) -> Result<Self, VerbError> {
        let agents = LISTENS_FOR
            .iter()
            .map(|interest| Ok((interest.class, layer.register(port, registration(interest))?)));
        Ok(Self {
            agents: agents.collect::<Result<_, VerbError>>()?,
            has_given_tables: config.given_tables.is_some(),
            manager: SubnetManager::new(config),
            home,
            port,
            link_downs: 0,
            engine: None,
            failure: None,
        })
    }

    /// Between two adapters there is no switch to send a trap when the link returns.
    fn watch_own_link(&mut self, view: &FabricView) {
        let port = view.port(self.port);
        if port.state == PortState::Init && port.link_downs != self.link_downs {
            self.link_downs = port.link_downs;
            self.manager.request_sweep();
        }
    }

    fn drain_output(&mut self, layer: &mut MadLayer, fabric: &Fabric, log: &mut Log, now: Instant) {
        while let Some(message) = self.manager.poll_transmit(now) {
            let agent = self
                .agents
                .iter()
                .find(|(class, _)| message.class_and_method().is_some_and(|(own, _)| own.0 == *class))
                .or(self.agents.first());
            // A requester that asks again while its table is on the way is refused, and loses nothing.
            let _ = agent.map(|(_, agent)| {
                layer.send(*agent, message, Retry { retries: TRANSFER_RETRIES, ..Retry::default() }, now)
            });
        }
        while let Some(event) = self.manager.poll_event() {
            let text = format!("subnet manager: {event}");
            match &event {
                Event::Problem(Error::LinkDown { guids, .. })
                    if guids.iter().any(|guid| fabric.was_closed(*guid)) =>
                {
                    log.event(Kind::Manager, &text)
                }
                Event::Problem(..) | Event::Failed(_) => log.failure(Kind::Manager, &text),
                _ => log.event(Kind::Manager, &text),
            }
            match event {
                Event::SubnetUp(outcome) => {
                    self.engine = match outcome.engine {
                        Engine::Auto => self.has_given_tables.then_some("file"),
                        engine => Some(engine.name()),
                    }
                }
                Event::Failed(error) => self.failure = Some(error),
                _ => {}
            }
        }
    }
}

/// Subnets that routers join get consecutive prefixes, from the one that was given. The link-local one cannot be routed.
fn prefix_of(subnet: Option<u16>, given: Option<u64>) -> Option<u64> {
    let first = given.filter(|&prefix| prefix != Gid::DEFAULT_PREFIX).unwrap_or(FIRST_ROUTED_PREFIX);
    subnet.map(|number| first.wrapping_add(u64::from(number) - 1)).or(given)
}

/// The registration of an agent that keeps track of its own requests.
pub fn registration(interest: &Interest) -> Registration {
    Registration {
        qp: u32::from(!Class(interest.class).is_subnet_management()),
        class: interest.class,
        class_version: interest.class_version,
        methods: interest.methods.iter().fold(0, |mask, method| mask | 1 << (method & 0x7f)),
        oui: 0,
        rmpp: if interest.rmpp { Rmpp::Kernel } else { Rmpp::Nobody },
        takes_every_response: true,
    }
}

/// Counters are read by performance management alone, and only a Set of subnet management changes a table or a port.
pub fn reads_counters_or_changes_routes(mad: &Mad) -> bool {
    let Header { class, method, .. } = Header::parse(mad);
    class == Class::PERFORMANCE || class.is_subnet_management() && method == Method::SET
}

pub fn packet_to(view: &FabricView, port: PortId, peer: Peer, mad: Mad) -> Packet {
    let Peer { lid: dlid, gid: dgid, sl, path_bits: source_path_bits, pkey_index, .. } = peer;
    let (flow, slid) = view
        .resolve(port, Addressee { dlid, dgid, sl, source_path_bits, pkey_index, ..Addressee::default() });
    let is_for_qp0 = Class(mad[1]).is_subnet_management();
    Packet {
        slid,
        dlid: flow.dlid,
        sl: flow.sl,
        pkey: if is_for_qp0 { Pkey::DEFAULT } else { flow.pkey },
        source_qpn: Qpn::new((!is_for_qp0).into()),
        dest_qpn: peer.qpn,
        gid: peer.gid,
        mad,
    }
}

pub fn sender_of(view: &FabricView, port: PortId, packet: &Packet) -> Peer {
    // Partitions do not apply to subnet management.
    let pkey = (packet.dest_qpn.get() != 0).then(|| view.admitting_pkey(port, packet.pkey)).flatten();
    Peer {
        lid: view.presented_slid(packet),
        qpn: packet.source_qpn,
        sl: packet.sl,
        pkey_index: pkey.map_or(0, |(index, _)| index),
        path_bits: if packet.dlid.is_unicast() { packet.dlid.path_bits(view.port(port).lmc) } else { 0 },
        gid: packet.gid,
    }
}

//! Setting a gateway up, and its event loop.

use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use softib_control::gateway::{Request, ToGateway};
use softib_control::opening::OpenGateway;
use softib_control::{Answer, Connection, packets};
use softib_hca::{ClientId, Context, Owner};
use softib_hostnet::{Host, namespaces};
use softib_sys::tap::Tap;

use crate::clients::Clients;
use crate::forwarder::{Forwarder, Outlets};
use crate::host_link;
use crate::wire::{LONGEST_FRAME, Wire};

/// A source gives way to the others after so many frames or batches, or when the buffer is full. Little is read at a
/// time, so that it stays in the cache.
const MOST_PER_TURN: usize = 64;
const BUFFER: usize = 3 * LONGEST_FRAME;

pub struct Gateway {
    forwarder: Forwarder,
    sockets: Sockets,
    context: Arc<Context>,
    /// The device's asynchronous events.
    events: OwnedFd,
}

struct Sockets {
    wire: Wire,
    tap: Tap,
    daemon: Connection,
    clients: Clients,
}

#[derive(Clone, Copy)]
enum Source {
    Stop,
    Daemon,
    Events,
    Wire,
    /// The wire has room again.
    Room,
    Host,
    Client(ClientId),
}

impl Gateway {
    /// Moves this process, which must have one thread, to the host's namespaces.
    pub fn start(host: &Host, wire: Wire) -> Result<Self> {
        let network = host.network().context("cannot read the hosts' addresses")?;
        let (plan, interface, daemon) =
            (network.plan.clone(), network.first_interface(), Connection::to(&host.directory)?);
        // It holds descriptors for every process that it serves.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let (mtus, window) = (wire.roce_mtus().map(|mtu| mtu as u8), wire.window());
        let place = daemon.call(OpenGateway { host: host.name.clone(), mtus, window })?;
        let entrance =
            namespaces::of_host(&Connection::for_commands(&host.directory)?, &host.directory, &host.name)?;
        entrance
            .iter()
            .try_for_each(|it| it.enter())
            .with_context(|| format!("cannot enter {}", host.name))?;
        let tap = host_link::create(&plan, &interface, Forwarder::mac(&interface), wire.mtu)?;
        let (context, events) = softib_kernel::uverbs::open_for_gateway(host, place.device)?;
        let forwarder = Forwarder::new(&context, plan, interface, place.port, Instant::now());
        Ok(Self {
            forwarder,
            sockets: Sockets { wire, tap, daemon, clients: Clients::default() },
            context,
            events,
        })
    }

    /// Serves until `stop` is readable, or the fabric stops.
    pub fn serve(&mut self, stop: BorrowedFd<'_>) -> Result<()> {
        rustix::io::ioctl_fionbio(&self.sockets.daemon, true)?;
        let mut buffer = vec![0; BUFFER];
        loop {
            let ready = self.wait(stop)?;
            let now = Instant::now();
            self.sockets.wire.flush(now);
            for source in ready {
                match source {
                    Source::Stop => return Ok(()),
                    Source::Daemon if !self.read_daemon(now)? => return Ok(()),
                    Source::Events => _ = rustix::io::read(&self.events, &mut buffer[..]),
                    Source::Wire => self.read_wire(&mut buffer, now)?,
                    Source::Host => self.read_host(&mut buffer)?,
                    Source::Client(id) => self.read_client(id, &mut buffer, now),
                    Source::Daemon | Source::Room => {}
                }
            }
            if !self.sockets.wire.is_congested() {
                self.forwarder.resume(now, &mut self.sockets);
            }
            self.forwarder.handle_timeout(now, &mut self.sockets);
        }
    }

    fn wait(&self, stop: BorrowedFd<'_>) -> Result<Vec<Source>> {
        let (Sockets { wire, tap, daemon, clients }, readable) = (&self.sockets, PollFlags::IN);
        let (room, has_room) = (wire.awaited_room(), !wire.is_congested());
        let mut sources = vec![
            (Source::Stop, stop, readable),
            (Source::Daemon, daemon.as_fd(), readable),
            (Source::Events, self.events.as_fd(), readable),
            (Source::Wire, wire.as_fd(), readable),
        ];
        sources.extend(room.map(|(fd, _)| (Source::Room, fd, PollFlags::OUT)));
        if has_room {
            sources.push((Source::Host, tap.as_fd(), readable));
            let flags = |is_waiting| if is_waiting { readable | PollFlags::OUT } else { readable };
            sources.extend(
                clients.sockets().map(|(id, fd, is_waiting)| (Source::Client(id), fd, flags(is_waiting))),
            );
        }
        let now = Instant::now();
        let until = [
            self.forwarder.poll_timeout(),
            room.map(|(_, pause)| now + pause),
            (has_room && self.forwarder.owes_responses()).then_some(now),
        ];
        let timeout = until.into_iter().flatten().min();
        let timeout = timeout.and_then(|until| Timespec::try_from(until.saturating_duration_since(now)).ok());
        let mut fds =
            Vec::from_iter(sources.iter().map(|(_, fd, flags)| PollFd::from_borrowed_fd(*fd, *flags)));
        rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()))?;
        Ok(sources
            .iter()
            .zip(&fds)
            .filter(|(_, fd)| !fd.revents().is_empty())
            .map(|((source, ..), _)| *source)
            .collect())
    }

    /// Returns whether the fabric is still running.
    fn read_daemon(&mut self, now: Instant) -> Result<bool> {
        for _ in 0..MOST_PER_TURN {
            match packets::receive::<Answer<ToGateway>>(self.sockets.daemon.as_fd()) {
                Ok((Ok(ToGateway::Mad(mad)), _)) => {
                    // What a program sent before it disconnected must go first.
                    self.drain_clients(now);
                    self.forwarder.handle_mad(mad, now, &mut self.sockets)
                }
                Ok((Ok(ToGateway::Find(address)), _)) => self.forwarder.find(address, now, &mut self.sockets),
                Ok((Ok(ToGateway::Client(id)), fds)) => {
                    fds.into_iter().for_each(|fd| self.sockets.clients.add(ClientId(id), fd))
                }
                Ok((Err(why), _)) => bail!("the gateway has stopped, because {why}"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error)
                    if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) =>
                {
                    return Ok(false);
                }
                Err(error) => return Err(error).context("the gateway cannot hear from the fabric"),
            }
        }
        Ok(true)
    }

    fn drain_clients(&mut self, now: Instant) {
        let mut buffer = Vec::new();
        for id in Vec::from_iter(self.sockets.clients.sockets().map(|(id, ..)| id)) {
            buffer.resize(BUFFER, 0);
            self.read_client(id, &mut buffer, now);
        }
    }

    fn read_wire(&mut self, buffer: &mut [u8], now: Instant) -> Result<()> {
        let mut ends = vec![0];
        while let Some(&used) =
            ends.last().filter(|used| ends.len() <= MOST_PER_TURN && *used + LONGEST_FRAME <= BUFFER)
        {
            let place = &mut buffer[used..][..LONGEST_FRAME];
            let Some(length) = self.sockets.wire.receive(place).context("cannot read from the Ethernet")?
            else {
                break;
            };
            ends.push(used + length);
        }
        self.forwarder.handle_frames(
            ends.windows(2).map(|pair| &buffer[pair[0]..pair[1]]),
            now,
            &mut self.sockets,
        );
        Ok(())
    }

    fn read_host(&mut self, buffer: &mut [u8]) -> Result<()> {
        for _ in 0..MOST_PER_TURN {
            match rustix::io::read(&self.sockets.tap, &mut *buffer) {
                Ok(length) => self.forwarder.handle_host_frame(&buffer[..length], &mut self.sockets),
                Err(rustix::io::Errno::BADFD) => {
                    bail!("a program on its host has deleted {}", self.sockets.tap.name)
                }
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn read_client(&mut self, id: ClientId, buffer: &mut [u8], now: Instant) {
        self.sockets.clients.flush(id);
        for _ in 0..MOST_PER_TURN {
            let has_room = !self.sockets.wire.is_congested();
            let Some(length) = has_room.then(|| self.sockets.clients.receive(id, buffer)).flatten() else {
                return;
            };
            self.forwarder.handle_batch(&mut buffer[..length], now, &mut self.sockets);
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.context.close();
    }
}

/// Errors are ignored. A closed connection is noticed when it is read, and the kernel refuses only bad frames.
impl Outlets for Sockets {
    fn takes_runs(&self) -> bool {
        self.wire.takes_runs
    }

    fn to_wire(&mut self, head: &[u8], body: &[u8]) {
        self.wire.send(head, body);
    }

    fn to_host(&mut self, frame: &[u8]) {
        let _ = rustix::io::write(&self.tap, frame);
    }

    fn to_daemon(&mut self, message: Request) {
        let _ = match message {
            Request::ExternalMad(mad) => self.daemon.notify(mad),
            Request::Found(found) => self.daemon.notify(found),
        };
    }

    fn to_client(&mut self, owner: Owner, batch: &[u8]) {
        self.clients.send(owner, batch);
    }
}

//! Programs' calls on their sockets.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};

use rustix::io::Errno;
use softib_control::sdp::{Description, Operation, Request, SocketCall};
use softib_control::{Answer, Connection, Incoming, packets};
use softib_kernel::ucma::ip;

use crate::driver::Driver;
use crate::socket::{ANY, Attempt, Socket, State, Waiter};
use crate::{cm, endpoint};

pub fn reply(caller: &Connection, outcome: Result<Description, Errno>) {
    // The program has descriptors left, even if this process has none.
    let outcome = outcome.map_err(|errno| if errno == Errno::MFILE { Errno::NOBUFS } else { errno });
    // The caller may have been interrupted, or killed.
    let _ = packets::send(caller.as_fd(), &Answer::Ok(outcome.map_err(Errno::raw_os_error)), &[]);
}

/// Also returns whether it had IPv6's form.
fn read_address(bytes: &[u8]) -> Result<(SocketAddr, bool), Errno> {
    let address = ip::read(bytes).ok_or(Errno::AFNOSUPPORT)?;
    Ok(match address.ip().to_canonical() {
        IpAddr::V4(plain) => ((plain, address.port()).into(), address.is_ipv6()),
        IpAddr::V6(_) => (address, true),
    })
}

impl Driver {
    pub fn handle_call(&mut self, caller: Connection, mut incoming: Incoming) {
        let Ok(Request::SocketCall(SocketCall { socket, operation })) = incoming.decode() else { return };
        let number = socket.unwrap_or_else(|| self.next_number());
        let program = incoming.fds.pop().ok_or(Errno::BADF);
        let mut caller = Some(caller);
        let outcome = program.and_then(|program| match operation {
            Operation::Open { host } => self.open(number, host, &program),
            Operation::Bind(address) => self.bind(number, read_address(&address)?),
            Operation::Listen => self.listen(number, &program),
            Operation::Connect(address) => {
                self.connect(number, read_address(&address)?, program, &mut caller)
            }
            Operation::StopWaiting => self.stop_waiting(number),
            Operation::Attach => {
                self.busy.push(number);
                self.sockets
                    .get(number)?
                    .connection()
                    .ok_or(Errno::CONNABORTED)?
                    .endpoint
                    .attach(program.as_fd())
            }
            Operation::Set(switch, is_on) => {
                self.sockets.get(number).map(|socket| *socket.switches.get_mut(switch) = is_on)
            }
            Operation::Describe => Ok(()),
        });
        if let Some(caller) = caller {
            reply(&caller, outcome.and_then(|()| Ok(self.sockets.get(number)?.describe())));
        }
    }

    fn open(&mut self, number: u64, host: String, program: &OwnedFd) -> Result<(), Errno> {
        endpoint::name(program.as_fd(), number)?;
        self.sockets.insert(number, Socket::new(host));
        Ok(())
    }

    fn bind(&mut self, number: u64, (address, is_ipv6): (SocketAddr, bool)) -> Result<(), Errno> {
        let socket = self.sockets.get(number)?;
        if socket.bound.is_some() || !matches!(socket.state, State::Idle) {
            return Err(Errno::INVAL);
        }
        let id = self.bound_id(number, address)?;
        let (local, socket) = (id.location()?.local, self.sockets.get(number)?);
        (socket.id, socket.bound, socket.local, socket.is_ipv6) = (Some(id), Some(local), local, is_ipv6);
        Ok(())
    }

    fn bound_id(&mut self, number: u64, address: SocketAddr) -> Result<cm::Id, Errno> {
        self.sockets.forget_closed(|other| other.holds(address.port()));
        let id = self.new_id(number)?;
        if self.sockets.get(number)?.switches.ipv6_only {
            id.keep_to_ipv6()?;
        }
        let is_rival = |other: &Socket| other.holds(address.port()) && other.host == id.channel.host.name;
        match id.bind(address) {
            // rdma_cm has this errno where either address is the wildcard.
            Err(Errno::ADDRNOTAVAIL) if self.sockets.all.values().any(is_rival) => Err(Errno::ADDRINUSE),
            bound => bound.map(|()| id),
        }
    }

    fn new_id(&mut self, number: u64) -> Result<cm::Id, Errno> {
        let host = self.sockets.get(number)?.host.clone();
        cm::Id::create(self.channel_of(host)?, number)
    }

    /// The id of an idle socket. One that was bound loses its id when a `connect` fails, and is bound again.
    fn take_id(&mut self, number: u64) -> Result<cm::Id, Errno> {
        let socket = self.sockets.get(number)?;
        match (socket.id.take(), socket.bound) {
            (Some(id), _) => Ok(id),
            (None, Some(address)) => self.bound_id(number, address),
            (None, None) => self.new_id(number),
        }
    }

    fn listen(&mut self, number: u64, program: &OwnedFd) -> Result<(), Errno> {
        match self.sockets.get(number)? {
            Socket { state: State::Listening, .. } => return Ok(()),
            Socket { state: State::Idle, bound: None, .. } => self.bind(number, (ANY, false))?,
            Socket { state: State::Idle, .. } => {}
            _ => return Err(Errno::INVAL),
        }
        let id = self.take_id(number)?;
        id.listen()?;
        endpoint::listen(program.as_fd())?;
        let socket = self.sockets.get(number)?;
        (socket.id, socket.state) = (Some(id), State::Listening);
        Ok(())
    }

    /// Takes the caller if it is to wait for the outcome.
    fn connect(
        &mut self,
        number: u64,
        (to, is_ipv6): (SocketAddr, bool),
        program: OwnedFd,
        caller: &mut Option<Connection>,
    ) -> Result<(), Errno> {
        match self.sockets.get(number)?.state {
            State::Idle => {}
            State::Connecting(_) => return Err(Errno::ALREADY),
            State::Ended(Some(failure)) => return Err(failure),
            State::Listening | State::Open(_) | State::Ended(None) => return Err(Errno::ISCONN),
        }
        // Which host the loopback address leads to depends on who listens.
        self.sockets.forget_closed(|other| other.holds(to.port()));
        let id = self.take_id(number)?;
        id.resolve_address(to)?;
        let blocks = !rustix::fs::fcntl_getfl(&program)?.contains(rustix::fs::OFlags::NONBLOCK);
        let waiter = match caller.take_if(|_| blocks) {
            Some(caller) => Waiter::Blocking(caller),
            None => Waiter::Polling(self.connector.connect(program.as_fd())?),
        };
        let socket = self.sockets.get(number)?;
        (socket.id, socket.is_ipv6) = (Some(id), is_ipv6);
        socket.state = State::Connecting(Box::new(Attempt { program, waiter, link: None }));
        Err(Errno::INPROGRESS)
    }

    /// An attempt that has ended has had its reply already.
    fn stop_waiting(&mut self, number: u64) -> Result<(), Errno> {
        if let State::Connecting(attempt) = &mut self.sockets.get(number)?.state
            && let Waiter::Blocking(caller) = &attempt.waiter
        {
            let endpoint = self.connector.connect(attempt.program.as_fd())?;
            reply(caller, Err(Errno::INTR));
            attempt.waiter = Waiter::Polling(endpoint);
        }
        Ok(())
    }
}

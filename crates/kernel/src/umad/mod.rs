//! The umad and issm character devices, as a process sees them.
//!
//! Each descriptor is a connection to the daemon, which runs the MAD layer. So `poll` needs no hook,
//! and the daemon learns of a close, or a death, as the kernel would.

pub mod abi;

use std::collections::BTreeSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, socketpair};
use softib_control::opening::{Issm, OpenIssm, OpenUmad};
use softib_control::umad::{self, Delivery, Register, Registered, SendMad, Unregister};
use softib_control::{Answer, Call, Connection, Error, packets, receive_reply, send_request};
use softib_hca::VerbError;
use softib_hostnet::Host;
use softib_sys::program::ProgramMemory;
use softib_sys::signals::Blocked;
use softib_verbs::agent::{Registration, Rmpp, check_message};
use softib_wire::mad::Method;
use softib_wire::message::{Message, Peer};
use softib_wire::transport::Qpn;
use softib_wire::{Gid, Lid, Sl};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use self::abi::{Header, RegisterRequest, RegisterRequest2, USER_RMPP, opcode};

pub const MAX_AGENTS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Umad,
    /// Holding it open marks the port as a subnet manager's.
    Issm,
}

/// Connects to a host's `number`th port. An issm that another process holds is waited for if `may_wait`.
pub fn open(host: &Host, kind: Kind, number: u32, may_wait: bool) -> Result<Connection, Errno> {
    let connection = host.connect().map_err(|_| Errno::NXIO)?;
    let (host, program) = (host.name.clone(), softib_hostnet::program_name());
    if kind == Kind::Umad {
        connection.call(OpenUmad { host, port: number, program }).map_err(|_| Errno::NXIO)?;
        return Ok(connection);
    }
    send_request(connection.as_fd(), OpenIssm { host, port: number, program, may_wait }, &[])
        .map_err(|_| Errno::NXIO)?;
    if may_wait {
        // A signal may end this wait.
        rustix::net::recv(&connection, &mut [0; 1], RecvFlags::PEEK)?;
    }
    match receive_reply::<OpenIssm>(connection.as_fd()).map_err(|_| Errno::NXIO)?.0 {
        Issm::Held => Ok(connection),
        Issm::Busy => Err(Errno::AGAIN),
    }
}

/// An open umad device. It keeps what it takes to refuse a call with no word from the daemon. Each call blocks
/// signals, since a handler may use the device too.
#[derive(Default)]
pub struct Umad {
    state: Mutex<State>,
    reading: Mutex<()>,
}

#[derive(Default)]
struct State {
    has_pkey_index: bool,
    /// The header's form is fixed by the first registration.
    is_used: bool,
    agents: [Option<Rmpp>; MAX_AGENTS],
    /// The requests whose response or timeout has not been read.
    awaited: BTreeSet<[u8; 5]>,
}

impl Umad {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn header_size(&self) -> usize {
        if self.state().has_pkey_index {
            size_of::<Header>()
        } else {
            std::mem::offset_of!(Header, pkey_index)
        }
    }

    /// `None` means that the request is not one of this device's.
    pub fn ioctl(
        &self,
        fd: BorrowedFd<'_>,
        request: u32,
        argument: u64,
        memory: ProgramMemory,
    ) -> Option<Result<(), VerbError>> {
        fn read<T: FromBytes + IntoBytes>(memory: ProgramMemory, address: u64) -> Result<T, VerbError> {
            let mut value = T::new_zeroed();
            if address == 0 {
                return Err(VerbError::new(Errno::FAULT, "the argument is null"));
            }
            memory.read(address, value.as_mut_bytes());
            Ok(value)
        }
        let _blocked = Blocked::begin();
        let mut state = self.state();
        let register = |state: &mut State, registration| {
            let agent = state.register(fd, registration)?;
            memory.write(argument, &agent.to_ne_bytes());
            Ok(())
        };
        Some(match request {
            opcode::REGISTER => read(memory, argument).and_then(|request: RegisterRequest| {
                let oui = u32::from_be_bytes([0, request.oui[0], request.oui[1], request.oui[2]]);
                let RegisterRequest { qpn, class, class_version, methods, rmpp_version, .. } = request;
                register(
                    &mut state,
                    registration(qpn.into(), [class, class_version], methods, oui, rmpp_version, 0)?,
                )
            }),
            opcode::REGISTER_2 => read(memory, argument).and_then(|request: RegisterRequest2| {
                let RegisterRequest2 { qpn, class, class_version, methods, oui, rmpp_version, flags, .. } =
                    request;
                if flags & !USER_RMPP != 0 {
                    // The program is told which flags there are.
                    memory.write(
                        argument + std::mem::offset_of!(RegisterRequest2, flags) as u64,
                        &USER_RMPP.to_ne_bytes(),
                    );
                    return Err(VerbError::invalid(format!("the flags {flags:#x} are unknown")));
                }
                let is_first = !state.is_used;
                register(
                    &mut state,
                    registration(qpn, [class, class_version], methods, oui, rmpp_version, flags)?,
                )?;
                state.has_pkey_index |= is_first;
                Ok(())
            }),
            opcode::UNREGISTER => read(memory, argument).and_then(|agent: u32| {
                state.agents.get_mut(agent as usize).and_then(Option::take).ok_or_else(|| no_agent(agent))?;
                call(fd, Unregister { agent })
            }),
            opcode::ENABLE_PKEY if state.is_used => {
                Err(VerbError::invalid("P_Key indices must be enabled before any agent is registered"))
            }
            opcode::ENABLE_PKEY => {
                state.has_pkey_index = true;
                Ok(())
            }
            _ => return None,
        })
    }

    pub fn write(&self, fd: BorrowedFd<'_>, bytes: &[u8]) -> Result<(), VerbError> {
        let _blocked = Blocked::begin();
        let (head, mad) = bytes.split_at_checked(self.header_size()).unwrap_or((&[], &[]));
        let mut header = Header::new_zeroed();
        header.as_mut_bytes()[..head.len()].copy_from_slice(head);
        let rmpp = self.state().agents.get(header.agent as usize).copied().flatten();
        check_message(mad, rmpp.ok_or_else(|| no_agent(header.agent))?)?;
        let peer = Peer {
            lid: Lid(header.lid.get()),
            qpn: Qpn::new(header.qpn.get()),
            sl: Sl::new(header.sl),
            pkey_index: header.pkey_index,
            path_bits: header.path_bits,
            gid: (header.grh_present != 0).then(|| Gid::from_bytes(header.gid)),
        };
        let request = SendMad {
            agent: header.agent,
            message: Message { peer, bytes: mad.to_vec() },
            timeout: Duration::from_millis(header.timeout_ms.into()),
            retries: header.retries,
        };
        // Only the daemon knows whether an id is still in use, so for one that may be, it is asked.
        let is_awaited = header.timeout_ms != 0 && !Method(mad[3]).has_response_bit();
        let may_clash = self.state().awaited.contains(&exchange(mad));
        if is_awaited {
            self.state().awaited.insert(exchange(mad));
        }
        match may_clash {
            true => call(fd, request),
            false => send_request(fd, request, &[]).map_err(undelivered),
        }
    }

    /// Does not wait. A message that does not fit stays, and its header says how long it is.
    pub fn read(&self, fd: BorrowedFd<'_>, into: &mut [u8]) -> Result<usize, Errno> {
        let _blocked = Blocked::begin();
        let _turn = self.reading.lock().unwrap_or_else(PoisonError::into_inner);
        let Delivery { agent, message: Message { peer, bytes }, timed_out } =
            match packets::peek::<Answer<_>>(fd) {
                Ok(Ok(delivery)) => delivery,
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => return Err(Errno::AGAIN),
                _ => return Err(Errno::IO),
            };
        let size = self.header_size();
        let length = size + bytes.len();
        let first = bytes.len().min(softib_wire::mad::MAD_SIZE);
        if into.len() < size + first {
            return Err(Errno::INVAL);
        }
        let header = Header {
            agent,
            status: if timed_out { Errno::TIMEDOUT.raw_os_error() as u32 } else { 0 },
            length: length as u32,
            qpn: peer.qpn.get().into(),
            lid: peer.lid.0.into(),
            sl: peer.sl.get(),
            path_bits: peer.path_bits,
            grh_present: peer.gid.is_some().into(),
            gid: peer.gid.unwrap_or_default().to_bytes(),
            pkey_index: peer.pkey_index,
            ..Header::new_zeroed()
        };
        into[..size].copy_from_slice(&header.as_bytes()[..size]);
        let copied = if into.len() < length { first } else { bytes.len() };
        into[size..][..copied].copy_from_slice(&bytes[..copied]);
        if into.len() < length {
            return Err(Errno::NOSPC);
        }
        packets::skip(fd)?;
        self.state().awaited.remove(&exchange(&bytes));
        Ok(length)
    }
}

impl State {
    fn register(&mut self, fd: BorrowedFd<'_>, registration: Registration) -> Result<u32, VerbError> {
        let full = || VerbError::new(Errno::NOMEM, format!("a descriptor takes at most {MAX_AGENTS} agents"));
        let agent = self.agents.iter().position(Option::is_none).ok_or_else(full)?;
        if call(fd, Register { agent: agent as u32, registration })? == Registered::NoSubnetQp {
            return Err(VerbError::new(
                Errno::PROTONOSUPPORT,
                "a RoCE port has no QP0. Subnet managers and most diagnostics need a fabric that is started without \
                 --link-layer ethernet",
            ));
        }
        (self.agents[agent], self.is_used) = (Some(registration.rmpp), true);
        Ok(agent as u32)
    }
}

fn registration(
    qp: u32,
    [class, class_version]: [u8; 2],
    methods: [u8; 16],
    oui: u32,
    rmpp_version: u8,
    flags: u32,
) -> Result<Registration, VerbError> {
    let rmpp = match rmpp_version {
        2.. => return Err(VerbError::invalid(format!("there is no RMPP version {rmpp_version}"))),
        _ if flags & USER_RMPP != 0 => Rmpp::User,
        0 => Rmpp::Nobody,
        1 => Rmpp::Kernel,
    };
    if oui >> 24 != 0 {
        return Err(VerbError::invalid("an OUI has 24 bits"));
    }
    let [low, high]: [u64; 2] = zerocopy::transmute!(methods);
    let methods = u128::from(high) << 64 | u128::from(low);
    Ok(Registration { qp, class, class_version, methods, oui, rmpp, takes_every_response: false })
}

/// Makes a request whose reply comes by a socket of its own, so that it does not mix with MADs.
fn call<C: Call<Role = umad::Request>>(fd: BorrowedFd<'_>, request: C) -> Result<C::Reply, VerbError> {
    let (ours, theirs) = socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        .map_err(|error| VerbError::system("make a socket", error))?;
    send_request(fd, request, &[theirs.as_fd()]).map_err(undelivered)?;
    drop(theirs);
    match receive_reply::<C>(ours.as_fd()) {
        Ok((reply, _)) => Ok(reply),
        Err(Error::Refused(why)) => Err(VerbError::invalid(why)),
        Err(Error::Io(error)) => Err(undelivered(error)),
    }
}

/// A MAD's class, and the program's half of its transaction id.
fn exchange(mad: &[u8]) -> [u8; 5] {
    [1, 12, 13, 14, 15].map(|index| mad.get(index).copied().unwrap_or(0))
}

fn undelivered(error: std::io::Error) -> VerbError {
    match error.kind() {
        std::io::ErrorKind::FileTooLarge => {
            VerbError::new(Errno::NOMEM, format!("the message is too long: {error}"))
        }
        _ => VerbError::new(Errno::IO, "the fabric has stopped"),
    }
}

fn no_agent(agent: u32) -> VerbError {
    VerbError::invalid(format!("agent {agent} is not registered on this descriptor"))
}

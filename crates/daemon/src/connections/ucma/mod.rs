//! The daemon's half of the rdma_cm device: checks each command as Linux does, and carries it out.

mod encode;

use std::time::{Duration, Instant};

use rustix::io::Errno;
use softib_cm::{ChannelId, Handle, Network, PortSpace, QpType, RdmaCm, Setting, SocketAddress, Stage};
use softib_control::ucma::Command;
use softib_kernel::ucma::abi;
use softib_verbs::VerbError;
use softib_wire::cm::Reason;
use softib_wire::sa::{JoinState, PathRecord};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use self::encode::{family, read_address};

/// Returns the bytes of the response.
pub fn execute(
    cm: &mut RdmaCm,
    network: &impl Network,
    command: &Command,
    now: Instant,
) -> Result<Vec<u8>, VerbError> {
    let channel = ChannelId(command.channel.0);
    if !cm.is_open(channel) {
        return Err(VerbError::new(Errno::BADF, "the event channel has been closed"));
    }
    Execution { cm, network, channel, command, now }.run()
}

/// Whether a command may want a port number that a program which has just ended had.
pub fn takes_port_number(command: &Command) -> bool {
    matches!(command.number, abi::BIND | abi::BIND_IP | abi::LISTEN)
}

/// The id that a command is to destroy, if it is one that does.
pub fn id_to_destroy(cm: &RdmaCm, command: &Command) -> Option<Handle> {
    let (ask, _) =
        abi::Ask::read_from_prefix(&command.body).ok().filter(|_| command.number == abi::DESTROY_ID)?;
    cm.find(ChannelId(command.channel.0), ask.id).ok()
}

/// Whether programs get this error in the normal course of things. librdmacm queries an event's id,
/// which another thread may have destroyed.
pub fn is_expected(command: &Command, errno: Errno) -> bool {
    matches!(
        (command.number, errno),
        (abi::GET_EVENT | abi::DESTROY_ID, Errno::AGAIN)
            | (abi::NOTIFY, Errno::ISCONN)
            | (abi::QUERY | abi::QUERY_ROUTE, Errno::NOENT)
    )
}

struct Execution<'a, N> {
    cm: &'a mut RdmaCm,
    network: &'a N,
    channel: ChannelId,
    command: &'a Command,
    now: Instant,
}

fn milliseconds(count: u32) -> Duration {
    Duration::from_millis(count.into())
}

impl<N: Network> Execution<'_, N> {
    fn run(&mut self) -> Result<Vec<u8>, VerbError> {
        let (network, now) = (self.network, self.now);
        match self.command.number {
            abi::CREATE_ID | abi::CREATE_SDP_ID => return self.respond(Self::create_id),
            abi::GET_EVENT => return self.next_event(),
            abi::QUERY => return self.query(),
            abi::QUERY_ROUTE => {
                return self.respond(|this| Ok(encode::whole_route(&this.cm.location(this.asked()?.0))));
            }
            abi::INIT_QP_ATTR => return self.respond(Self::qp_attributes),
            abi::JOIN_IP_MCAST | abi::JOIN_MCAST => return self.respond(Self::join),
            abi::MIGRATE_ID => return self.respond(Self::migrate),
            abi::DESTROY_ID if self.command.lets_reader_first && self.cm.events_waiting(self.channel) > 0 => {
                return Err(VerbError::new(Errno::AGAIN, "another thread is about to read the channel"));
            }
            abi::DESTROY_ID => {
                return self.respond(|this| this.asked().map(|(id, _)| this.cm.destroy_id(network, id, now)));
            }
            abi::LEAVE_MCAST => {
                return self.respond(|this| {
                    this.cm.leave_multicast(network, this.channel, this.read::<abi::Ask>()?.id)
                });
            }
            abi::BIND_IP => {
                let abi::BindIp { id, address, .. } = self.read()?;
                self.cm.bind(network, self.find(id)?, read_address(&address, None)?)
            }
            abi::BIND => {
                let abi::Bind { id, address, size, .. } = self.read()?;
                self.cm.bind(network, self.find(id)?, read_address(&address, Some(size))?)
            }
            abi::RESOLVE_IP => {
                let abi::ResolveIp { id, source, destination, timeout_ms } = self.read()?;
                let source = (family(&source) != 0).then(|| read_address(&source, None)).transpose()?;
                self.resolve(id, source, read_address(&destination, None)?, timeout_ms)
            }
            abi::RESOLVE_ADDR => {
                let abi::Resolve {
                    id, timeout_ms, source_size, destination_size, source, destination, ..
                } = self.read()?;
                let source =
                    (source_size != 0).then(|| read_address(&source, Some(source_size))).transpose()?;
                self.resolve(id, source, read_address(&destination, Some(destination_size))?, timeout_ms)
            }
            abi::RESOLVE_ROUTE => {
                self.told().and_then(|(id, time)| self.cm.resolve_route(network, id, milliseconds(time)))
            }
            abi::LISTEN => self.told().and_then(|(id, backlog)| self.cm.listen(network, id, backlog)),
            abi::CONNECT => match self.read::<abi::Connect>()? {
                command if command.parameters.valid == 0 => Err(VerbError::invalid("it has no parameters")),
                command => {
                    self.cm.connect(network, self.find(command.id)?, &encode::read_parameters(&command), now)
                }
            },
            abi::ACCEPT => {
                let abi::Accept { tag, connect } = self.read()?;
                let parameters = encode::read_parameters(&connect);
                self.cm.accept(
                    self.find(connect.id)?,
                    (connect.parameters.valid != 0).then_some((tag, &parameters)),
                    now,
                )
            }
            abi::REJECT => self.reject(),
            abi::DISCONNECT => self.cm.disconnect(self.find(self.read()?)?, now),
            abi::NOTIFY => {
                const COMMUNICATION_ESTABLISHED: u32 = 4;
                match self.told()? {
                    (id, COMMUNICATION_ESTABLISHED) => self.cm.notify_established(id, now),
                    (_, event) => Err(VerbError::invalid(format!("event {event} is not IBV_EVENT_COMM_EST"))),
                }
            }
            abi::SET_OPTION => self.set_option(),
            abi::GET_OPTION => Err(VerbError::new(Errno::NOSYS, "options cannot be read")),
            other => Err(VerbError::invalid(format!(
                "command {other} is newer than Linux 6.12, whose interface softib has"
            ))),
        }
        .map(|()| Vec::new())
    }

    /// Older programs send shorter commands, whose later fields are then 0.
    fn read<T: FromBytes>(&self) -> Result<T, VerbError> {
        const VENDOR_OPTIONS: usize = 8;
        let optional =
            if matches!(self.command.number, abi::CONNECT | abi::ACCEPT) { VENDOR_OPTIONS } else { 0 };
        let padded = [&self.command.body[..], &[0; VENDOR_OPTIONS][..optional]].concat();
        T::read_from_prefix(&padded)
            .map(|(value, _)| value)
            .map_err(|_| VerbError::invalid("the command is too short"))
    }

    fn find(&self, id: u32) -> Result<Handle, VerbError> {
        self.cm.find(self.channel, id)
    }

    fn asked(&self) -> Result<(Handle, u32), VerbError> {
        let abi::Ask { id, value, .. } = self.read()?;
        Ok((self.find(id)?, value))
    }

    fn told(&self) -> Result<(Handle, u32), VerbError> {
        let abi::Tell { id, value } = self.read()?;
        Ok((self.find(id)?, value))
    }

    fn need_room(&self, size: usize) -> Result<(), VerbError> {
        match usize::from(self.command.room) < size {
            true => Err(VerbError::new(Errno::NOSPC, "the command leaves no room for its response")),
            false => Ok(()),
        }
    }

    fn respond<T: IntoBytes + Immutable>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, VerbError>,
    ) -> Result<Vec<u8>, VerbError> {
        self.need_room(size_of::<T>())?;
        Ok(work(self)?.as_bytes().to_vec())
    }

    fn create_id(&mut self) -> Result<u32, VerbError> {
        let abi::CreateId { tag, space, qp_type, .. } = self.read()?;
        let unknown = || VerbError::invalid(format!("there is no port space {space:#x}"));
        let space = match self.command.number {
            abi::CREATE_SDP_ID => PortSpace::Sdp,
            _ => PortSpace::from_code(space.into())
                .filter(|space| *space != PortSpace::Sdp)
                .ok_or_else(unknown)?,
        };
        let qp_type = match qp_type {
            0 => QpType::Unspecified,
            2 => QpType::Rc,
            3 => QpType::Uc,
            4 => QpType::Ud,
            _ => QpType::Other,
        };
        Ok(self.cm.create_id(self.channel, tag, space, qp_type)?.0)
    }

    fn resolve(
        &mut self,
        id: u32,
        from: Option<SocketAddress>,
        to: SocketAddress,
        timeout_ms: u32,
    ) -> Result<(), VerbError> {
        self.cm.resolve_address(self.network, self.find(id)?, from, to, self.now + milliseconds(timeout_ms))
    }

    fn next_event(&mut self) -> Result<Vec<u8>, VerbError> {
        self.need_room(std::mem::offset_of!(abi::Event, reserved))?;
        let event = self
            .cm
            .next_event(self.channel)
            .ok_or_else(|| VerbError::new(Errno::AGAIN, "there is no event"))?;
        Ok(encode::event(event).as_bytes().iter().copied().take(self.command.room.into()).collect())
    }

    fn query(&mut self) -> Result<Vec<u8>, VerbError> {
        let (id, option) = self.asked()?;
        let location = self.cm.location(id);
        match option {
            0 => self.respond(|_| Ok(encode::addresses(&location))),
            1 => {
                let mut paths = encode::paths(&location);
                self.need_room(8)?;
                paths.truncate(if self.need_room(paths.len()).is_ok() { paths.len() } else { 8 });
                Ok(paths)
            }
            2 => self.respond(|this| Ok(encode::gids(&location, |address| this.cm.service_id(id, address)))),
            _ => Err(VerbError::new(Errno::NOSYS, format!("there is no query {option}"))),
        }
    }

    fn qp_attributes(&mut self) -> Result<abi::QpAttributes, VerbError> {
        let (id, state) = self.asked()?;
        let stage = match state {
            1 => Some(Stage::Init),
            2 => Some(Stage::ReadyToReceive),
            3 => Some(Stage::ReadyToSend),
            0 | 4..=6 => None,
            _ => return Err(VerbError::invalid(format!("there is no QP state {state}"))),
        };
        Ok(encode::qp_attributes(state, self.cm.qp_settings(self.network, id, stage)?))
    }

    fn reject(&mut self) -> Result<(), VerbError> {
        let abi::Reject { id, private_length, reason, private, .. } = self.read()?;
        let reason = match Reason(reason.into()) {
            Reason(0) => Reason::CONSUMER,
            reason @ (Reason::CONSUMER | Reason::VENDOR_OPTION) => reason,
            Reason(code) => return Err(VerbError::invalid(format!("a program may not give reason {code}"))),
        };
        self.cm.reject(self.find(id)?, reason, &private[..private_length.into()], self.now)
    }

    fn set_option(&mut self) -> Result<(), VerbError> {
        let abi::SetOption { id, level, name, length, .. } = self.read()?;
        let (id, value) = (self.find(id)?, &self.command.option[..]);
        let wrong_size = || VerbError::invalid(format!("optlen is {length}, which is not the option's size"));
        let byte = || u8::read_from_bytes(value).map_err(|_| wrong_size());
        let flag = || i32::read_from_bytes(value).map(|flag| flag != 0).map_err(|_| wrong_size());
        let setting = match (level, name) {
            (0, 0) => Setting::TypeOfService(byte()?),
            (0, 1) => Setting::ReuseAddress(flag()?),
            (0, 2) => Setting::FamilyOnly(flag()?),
            (0, 3) => Setting::AckTimeout(byte()?),
            (1, 1) => {
                let paths = value.chunks(size_of::<abi::PathData>()).map(abi::PathData::read_from_bytes);
                let paths = paths.collect::<Result<Vec<_>, _>>().map_err(|_| wrong_size())?;
                let path = paths.iter().find(|path| path.flags == abi::USUAL_PATH);
                let path = path.ok_or_else(|| {
                    VerbError::invalid("no path is flagged as primary, bidirectional and for GMPs")
                })?;
                return self.cm.set_path(id, PathRecord::parse(&path.record));
            }
            _ => return Err(VerbError::new(Errno::NOSYS, format!("level {level} has no option {name}"))),
        };
        self.cm.set(id, setting)
    }

    fn join(&mut self) -> Result<u32, VerbError> {
        let (id, tag, address, flags) = if self.command.number == abi::JOIN_IP_MCAST {
            let abi::JoinIp { id, tag, address, .. } = self.read()?;
            (id, tag, read_address(&address, None)?, 0)
        } else {
            let abi::Join { id, tag, address, size, flags, .. } = self.read()?;
            (id, tag, read_address(&address, Some(size))?, flags)
        };
        let state = match flags {
            0 => JoinState::FULL,
            1 => JoinState::SEND_ONLY_FULL,
            _ => return Err(VerbError::invalid(format!("there is no join flag {flags}"))),
        };
        self.cm.join(self.network, self.find(id)?, tag, address, state)
    }

    fn migrate(&mut self) -> Result<u32, VerbError> {
        let from = self
            .command
            .other_channel
            .ok_or_else(|| VerbError::invalid("the id's descriptor is not an event channel"))?;
        let id = self.cm.find(ChannelId(from.0), self.read::<abi::Ask>()?.id)?;
        Ok(self.cm.migrate(id, self.channel))
    }
}

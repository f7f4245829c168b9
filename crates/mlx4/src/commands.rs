//! Carrying out the driver's commands.

use softib_control::guest::AdapterPort;
use softib_fabric::PortId;
use softib_hca::QpState;
use softib_wire::Lid;
use softib_wire::transport::Qpn;

use crate::abi::command::opcode::*;
use crate::abi::command::{Command, PortSettings, Profile, Status};
use crate::abi::contexts::{CqContext, EqContext, QpContext, RegionContext, SrqContext};
use crate::device::Device;
use crate::error::{Refusal, Result};
use crate::objects::Objects;
use crate::qp::attributes::Transition;
use crate::{firmware, multicast};

/// What a command gives back.
enum Output {
    Nothing,
    Value(u64),
    Mailbox(Vec<u8>),
}

fn mailbox(bytes: impl Into<Vec<u8>>) -> Result<Output> {
    Ok(Output::Mailbox(bytes.into()))
}

impl Device {
    /// Whether a command should wait for sends that the guest posted before it.
    pub fn is_behind(&self, command: &Command) -> bool {
        Transition::of(command.opcode).is_some()
            && self.qps.is_behind(&self.objects, Qpn::new(command.modifier))
    }

    /// Returns the value for the command register.
    pub fn execute(&mut self, command: &Command) -> Result<u64> {
        match self.dispatch(command)? {
            Output::Nothing => Ok(0),
            Output::Value(value) => Ok(value),
            Output::Mailbox(bytes) => {
                Ok(self.objects.memory.ram.write(command.output, &bytes).map(|()| 0)?)
            }
        }
    }

    fn dispatch(&mut self, command: &Command) -> Result<Output> {
        let Command { opcode, input, modifier, .. } = *command;
        let (memory, qpn) = (&self.objects.memory, Qpn::new(modifier));
        match opcode {
            QUERY_FW => mailbox(firmware::firmware()),
            QUERY_ADAPTER => mailbox(firmware::board()),
            QUERY_DEV_CAP => mailbox(firmware::capabilities(&self.ports.adapter)),
            QUERY_HCA => mailbox(memory.profile.emit()),
            QUERY_PORT => mailbox(firmware::port(&self.ports.adapter, self.port(command)?.1)),
            QUERY_QP => mailbox(match self.special.offset(qpn) {
                Some(offset) => self.special.query(offset).emit(),
                None => self.qps.query(&self.objects, qpn)?.emit(),
            }),
            QUERY_SRQ => mailbox(
                SrqContext { limit: self.objects.srqs.get(modifier)?.limit, ..SrqContext::default() }.emit(),
            ),
            DIAG_RPRT => {
                let ports = Vec::from_iter(self.ports.adapter.ports.iter().map(|port| PortId(port.id)));
                mailbox(self.objects.diagnostics.report(self.objects.verbs.context.device.fabric(), &ports))
            }
            READ_MCG => mailbox(self.groups.read(modifier)),
            MGID_HASH => Ok(Output::Value(multicast::hash(&memory.profile, &memory.read(input)?).into())),
            // The pages that the adapter wants for keeping track of the ICM. The driver cannot give none.
            SET_ICM_SIZE => Ok(Output::Value(1)),
            MAD_IFC => self.process_mad(command),
            _ => self.change(command).map(|()| Output::Nothing),
        }
    }

    fn change(&mut self, command: &Command) -> Result<()> {
        let Command { opcode, input, modifier, .. } = *command;
        let memory = &mut self.objects.memory;
        match opcode {
            // The memory that these give to firmware is not needed.
            NOP | RUN_FW | MOD_STAT_CFG | MAP_FA | UNMAP_FA | MAP_ICM_AUX | UNMAP_ICM_AUX => {}
            MAP_ICM => memory.map_icm(input, modifier)?,
            UNMAP_ICM => memory.unmap_icm(input, modifier),
            INIT_HCA => memory.profile = Profile::parse(&memory.read(input)?),
            CLOSE_HCA => self.close(),
            CONF_SPECIAL_QP => self.special.base = Some(modifier).filter(|base| *base != 0),
            SET_NODE => self.ports.set_description(&memory.read::<64>(input)?)?,
            INIT_PORT => self.ports.open_port(self.port(command)?.0)?,
            CLOSE_PORT => self.ports.close_port(self.port(command)?.0)?,
            SET_PORT if command.variant == 0 => {
                let PortSettings { capabilities, clears_qkey_violations } =
                    PortSettings::parse(&memory.read(input)?);
                self.ports.set_capabilities(self.port(command)?.0, capabilities, clears_qkey_violations)?;
            }
            WRITE_MCG => {
                let changed = self.groups.write(&memory.profile, modifier, memory.read(input)?)?;
                let update = |qpn| self.qps.update_groups((&self.objects, &self.groups), qpn);
                changed.into_iter().map(update).fold(Ok(()), Result::and)?;
            }
            _ => match Transition::of(opcode) {
                Some(transition) => self.modify_qp(command, transition)?,
                None => change_object(&mut self.objects, command)?,
            },
        }
        Ok(())
    }

    fn port(&self, command: &Command) -> Result<(u8, &AdapterPort)> {
        let number = command.modifier as u8;
        let port = usize::from(number).checked_sub(1).and_then(|index| self.ports.adapter.ports.get(index));
        Ok((number, port.ok_or_else(|| Refusal::invalid(format!("the adapter has no port {number}")))?))
    }

    fn process_mad(&mut self, command: &Command) -> Result<Output> {
        const IGNORES_MKEY: u8 = 1;
        let slid = (command.variant & IGNORES_MKEY == 0).then_some(Lid((command.modifier >> 16) as u16));
        let (port, mad) = (self.port(command)?.0, self.objects.memory.read(command.input)?);
        let response = self.ports.process_mad(port, slid, &mad)?;
        mailbox(
            response
                .ok_or_else(|| Refusal::new(Status::BadPacket, "the port's agents give the MAD no answer"))?,
        )
    }

    fn modify_qp(&mut self, command: &Command, transition: Transition) -> Result<()> {
        let (qpn, notifies) = (Qpn::new(command.modifier), command.modifier >> 31 != 0);
        let context = match transition.to {
            // These two come with no mailbox, or with one that says nothing.
            QpState::Reset | QpState::Error => QpContext::default(),
            _ => QpContext::parse(&self.objects.memory.read(command.input)?),
        };
        match self.special.offset(qpn) {
            Some(offset) => self.special.modify(&mut self.objects, (offset, qpn, &context), transition),
            None if qpn.get() < 2 || qpn == Qpn::MULTICAST => {
                Err(Refusal::invalid(format!("no QP can be {qpn}")))
            }
            None => self.qps.modify((&mut self.objects, &self.groups), (qpn, &context), transition, notifies),
        }
    }
}

/// The commands for EQs, CQs, SRQs and regions.
fn change_object(objects: &mut Objects, command: &Command) -> Result<()> {
    const RESIZE: u8 = 0;
    let Command { opcode, input, modifier: number, variant, .. } = *command;
    let Objects { verbs, memory, eqs, cqs, srqs, regions, .. } = objects;
    match opcode {
        SW2HW_EQ => eqs.create(memory, number, &EqContext::parse(&memory.read(input)?)),
        HW2SW_EQ => eqs.destroy(number),
        MAP_EQ => {
            eqs.route(input, Some(number).filter(|number| number >> 31 == 0));
            Ok(())
        }
        SW2HW_CQ => cqs.create(memory, number, &CqContext::parse(&memory.read(input)?)),
        HW2SW_CQ => cqs.destroy(number),
        MODIFY_CQ if variant == RESIZE => cqs.resize(memory, number, &CqContext::parse(&memory.read(input)?)),
        // Moderation only allows events to come later.
        MODIFY_CQ => cqs.require(number),
        SW2HW_SRQ => {
            let context = SrqContext::parse(&memory.read(input)?);
            let pd = objects.domain(context.pd)?;
            objects.srqs.create(
                (&objects.verbs.context, &objects.memory, &objects.quota),
                number,
                (&context, pd),
            )
        }
        HW2SW_SRQ => srqs.destroy(&verbs.context, number),
        ARM_SRQ => srqs.get(number)?.arm(input),
        SW2HW_MPT => {
            let context = RegionContext::parse(&memory.read(input)?);
            objects.create_region(number, context)
        }
        HW2SW_MPT => regions.give_back((memory, &verbs.context.keys), number),
        SYNC_TPT => {
            let changed = regions.take_changed(memory);
            changed.into_iter().try_for_each(|(index, context)| objects.create_region(index, context))
        }
        _ => Err(Refusal::new(Status::BadOpcode, "softib's ConnectX-3 has no such command")),
    }
}

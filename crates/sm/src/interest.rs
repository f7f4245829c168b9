//! The unsolicited MADs that a driver must register for.

use softib_sa::METHODS;
use softib_wire::mad::{Class, Method};
use softib_wire::smp::CLASS_VERSION;

/// One agent to register with the MAD layer. A message is sent through the agent of its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest {
    pub class: u8,
    pub class_version: u8,
    pub methods: &'static [u8],
    pub rmpp: bool,
}

const GET: u8 = Method::GET.0;
const SET: u8 = Method::SET.0;

const ADMINISTRATOR_METHODS: [u8; METHODS.len()] = {
    let (mut codes, mut index) = ([0; METHODS.len()], 0);
    while index < codes.len() {
        codes[index] = METHODS[index].0;
        index += 1;
    }
    codes
};

pub const LISTENS_FOR: &[Interest] = &[
    Interest {
        class: Class::SUBNET_DIRECTED.0,
        class_version: CLASS_VERSION,
        methods: &[GET, SET],
        rmpp: false,
    },
    Interest {
        class: Class::SUBNET_LID_ROUTED.0,
        class_version: CLASS_VERSION,
        methods: &[GET, SET, Method::TRAP.0],
        rmpp: false,
    },
    Interest {
        class: Class::SUBNET_ADMINISTRATION.0,
        class_version: softib_wire::sa::CLASS_VERSION,
        methods: &ADMINISTRATOR_METHODS,
        rmpp: true,
    },
];

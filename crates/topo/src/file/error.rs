//! Why a file cannot be read. Text from the file is held ready to print: quoted and escaped.

use std::fmt;

use crate::InputError;
use crate::graph::{MAX_DESCRIPTION_BYTES, MAX_LIDS, MAX_PORTS};

const SAVE_AGAIN: &str = "save it again, as with `ibnetdiscover > FILE`";

/// Why a file cannot be read, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct FileError {
    /// Counts from 1. `None` if the problem is with the whole file.
    pub line: Option<usize>,
    pub problem: Problem,
}

/// What is wrong with a file. Each message says what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    #[error(transparent)]
    Input(InputError),
    #[error(
        "a node's name or description is longer than the limit of {MAX_DESCRIPTION_BYTES} bytes; shorten it"
    )]
    LongDescription,
    #[error("the file has more than the limit of {0} PCI functions; give one machine's")]
    TooManyFunctions(usize),
    #[error("the fabric needs more than the {MAX_LIDS} LIDs of a subnet; give one subnet at a time")]
    TooManyLids,
    #[error("the fabric has more than the limit of {MAX_PORTS} ports; check the nodes' port counts")]
    TooManyPorts,
    #[error("the file is empty; {SAVE_AGAIN}, which needs root")]
    Empty,
    #[error(
        "the file has no nodes in any form that softib reads, and begins with {0}; give the output of \
         ibnetdiscover or iblinkinfo, a .lst or .db_csv file, or a plan with the columns from, from_port, to and \
         to_port"
    )]
    NoNodes(String),
    #[error("there is a zero byte, so the file is binary or compressed; unpack it, or save it as UTF-8 text")]
    Binary,
    #[error(
        "this is {0}; the fabric is the output of ibnetdiscover or iblinkinfo, or a .lst or .db_csv file"
    )]
    OtherForm(&'static str),
    #[error("the {table} table has no column {column}; give the .db_csv file as ibdiagnet wrote it")]
    NoColumn { table: &'static str, column: &'static str },
    #[error(
        "several ports could be port {port} of {node}, since they share a LID and a description; save the \
         fabric with `iblinkinfo -l` or `ibnetdiscover`"
    )]
    Ambiguous { node: String, port: u8 },
    #[error("the file has no PCI device, and begins with {0}; save it with `sudo lspci -vv > FILE`")]
    NoDevices(String),
    #[error("the file is cut short: {0}; copy the whole of it, or {SAVE_AGAIN}")]
    CutShort(String),
    #[error("expected {expected} in {text}; correct the line, or {SAVE_AGAIN}")]
    Malformed { expected: &'static str, text: String },
    #[error(
        "this cable has no `Switch` or `Ca` line above it; that line is damaged or the file's start is \
         missing, so restore it, or {SAVE_AGAIN}"
    )]
    CableWithoutNode,
    #[error(
        "softib does not read ibsim's {0}; write the nodes out in one file, or run `ibnetdiscover` on ibsim"
    )]
    IbsimFeature(&'static str),
    #[error(
        "{node} is already defined on line {first}; keep one scan in a file, and give each node its own GUID"
    )]
    DefinedTwice { node: String, first: usize },
    #[error("{0} is not defined; correct the name or add its record, unless the file is cut short")]
    Undefined(String),
    #[error("{node} has no port {port}, only 1 to {ports}; correct the port, or the node's port count")]
    NoSuchPort { node: String, port: u8, ports: u8 },
    #[error(
        "port {port} of {node} has another cable on line {first}; make the two lines agree, or {SAVE_AGAIN}"
    )]
    TwoCables { node: String, port: u8, first: usize },
    #[error("port {port} of {node} is cabled to itself; correct the far port, or remove the line")]
    CabledToItself { node: String, port: u8 },
    #[error("expected a GUID and a name, as in 0x0002c90300000020 \"leaf1\", in {0}; correct the line")]
    NoMapEntry(String),
    #[error(
        "it lists only ports that are down, so it is no scan of a fabric; save the output of `iblinkinfo` \
         without -d, or of `ibnetdiscover`"
    )]
    OnlyDownPorts,
    #[error("expected {expected} in {text}; correct the plan")]
    InPlan { expected: &'static str, text: String },
    #[error("the plan has no column {0}; add it, or correct its name")]
    NoPlanColumn(&'static str),
    #[error("the column {0} means the same as an earlier one; rename one of them")]
    RepeatedColumn(String),
    #[error("the plan has no cables; add a row for each below its heading")]
    EmptyPlan,
    #[error(
        "port {port} of {node} has another cable on line {first}; correct one of the two, or if two nodes are \
         meant, give each its own name"
    )]
    PlannedTwice { node: String, port: u8, first: usize },
    #[error("{node} has the GUID that {other} has on line {first}; correct it, or empty its cell")]
    GuidOfAnother { node: String, other: String, first: usize },
    #[error("several nodes are named {0}; give this one's GUID")]
    SharedName(String),
}

impl Problem {
    pub(crate) fn at(self, line: usize) -> FileError {
        FileError { line: Some(line), problem: self }
    }
}

impl From<Problem> for FileError {
    fn from(problem: Problem) -> Self {
        Self { line: None, problem }
    }
}

impl From<InputError> for FileError {
    fn from(error: InputError) -> Self {
        Problem::Input(error).into()
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        self.problem.fmt(f)
    }
}

//! Traffic that has a name.

use fastrand::Rng;
use softib_topo::pcie::link_payload_gbps;
use softib_topo::{End, quoted};

use super::ranks::is_rank;
use super::{Builder, Purpose, Ranks, Service, Workload, collectives};
use crate::model::units::number;
use crate::{SimError, Time};

/// Each pattern as it is written, with what it does.
pub const PATTERNS: [(&str, &str); 11] = [
    ("pair[:FROM,TO]", "One message, by default from the first rank to the last"),
    ("permutation", "Each rank sends to another at random, and receives from one"),
    ("shift[:N]", "Each rank sends to the one N further on, by default half-way round"),
    ("bisection", "The ranks are paired at random, and one of each pair sends"),
    ("incast[:TO[,N]]", "The last N ranks, by default all others, send to one, by default the first"),
    ("alltoall", "Each rank sends to every other at once"),
    (
        "uniform[:LOAD]",
        "Each rank sends to random others at random times, at a share of its link, by default 0.5",
    ),
    ("ring-allreduce", "Reduce-scatter and then all-gather, round a ring. `allreduce` means this"),
    ("tree-allreduce", "Up a binary tree and down again, in pieces"),
    ("allgather", "Round a ring"),
    ("reduce-scatter", "Round a ring"),
];

const USUAL_BYTES: u64 = 1 << 20;
/// Uniform traffic has about this many messages in all, unless it is told how many each rank sends.
const USUAL_UNIFORM_MESSAGES: usize = 200_000;
const LEAST_UNIFORM_MESSAGES: usize = 100;

/// A named kind of traffic. [`PATTERNS`] describes each.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    Pair(Option<[String; 2]>),
    Permutation,
    Shift(Option<usize>),
    Bisection,
    Incast { target: Option<String>, senders: Option<usize> },
    AllToAll,
    Uniform(f64),
    RingAllReduce,
    TreeAllReduce,
    AllGather,
    ReduceScatter,
}

/// How much a pattern sends.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// The size of a message, or of a collective's whole buffer. The default is 1 MiB, or one packet for uniform
    /// traffic.
    pub bytes: Option<u64>,
    /// How many times each flow's message is sent, or how many each rank sends in uniform traffic.
    pub messages: Option<usize>,
    pub mtu: u32,
    pub seed: u64,
}

impl Pattern {
    /// `None` if the text names no pattern, and so may be a file's path.
    pub fn parse(text: &str) -> Option<Result<Self, SimError>> {
        let (name, rest) = text.split_once(':').unwrap_or((text, ""));
        let name = name.to_ascii_lowercase().replace(['-', '_', ' '], "");
        let words: Vec<_> = rest
            .split(',')
            .map(|word| word.rsplit('=').next().unwrap_or(word).trim())
            .filter(|word| !word.is_empty())
            .collect();
        let whole = |word: &&str| word.parse().ok().filter(|&count| count > 0);
        let load = |word: &&str| {
            word.strip_suffix('%')
                .map_or_else(|| number(word, 1e-4, 1.0), |it| number(it, 0.01, 100.0).map(|it| it / 100.0))
                .ok()
        };
        let plain = |pattern| words.is_empty().then_some(pattern);
        let pattern = match (name.as_str(), &words[..]) {
            ("pair", [from, to]) => Some(Self::Pair(Some([from, to].map(|it| it.to_string())))),
            ("pair", _) => plain(Self::Pair(None)),
            ("permutation", _) => plain(Self::Permutation),
            ("shift", [step]) => whole(step).map(|step| Self::Shift(Some(step))),
            ("shift", _) => plain(Self::Shift(None)),
            ("bisection", _) => plain(Self::Bisection),
            ("incast", [target, count]) => whole(count)
                .map(|count| Self::Incast { target: Some(target.to_string()), senders: Some(count) }),
            ("incast", [target]) => Some(Self::Incast { target: Some(target.to_string()), senders: None }),
            ("incast", _) => plain(Self::Incast { target: None, senders: None }),
            ("alltoall", _) => plain(Self::AllToAll),
            ("uniform", [share]) => load(share).map(Self::Uniform),
            ("uniform", _) => plain(Self::Uniform(0.5)),
            ("allreduce" | "ringallreduce", _) => plain(Self::RingAllReduce),
            ("treeallreduce", _) => plain(Self::TreeAllReduce),
            ("allgather", _) => plain(Self::AllGather),
            ("reducescatter", _) => plain(Self::ReduceScatter),
            _ => return None,
        };
        let rule = if name == "uniform" { "a load is from 0.0001 to 1" } else { "N is 1 or more" };
        let forms = || PATTERNS.map(|(form, _)| form).join(", ");
        Some(pattern.ok_or_else(|| {
            SimError::Invalid(format!(
                "cannot read {}; the forms are {}, where {rule}",
                quoted(text),
                forms()
            ))
        }))
    }

    /// Whether its messages depend on the seed.
    pub fn is_random(&self) -> bool {
        matches!(self, Self::Permutation | Self::Bisection | Self::Uniform(_))
    }

    /// Whether its messages depend on which adapter each rank has.
    pub fn uses_ranks(&self) -> bool {
        !matches!(self, Self::Pair(Some(ends)) if !ends.iter().any(|end| is_rank(end)))
    }

    /// Makes the pattern's messages for these ranks.
    pub fn build(&self, ranks: &Ranks, shape: Shape) -> Result<Workload, SimError> {
        let (ends, count, mut random) = (&ranks.ends[..], ranks.ends.len(), Rng::with_seed(shape.seed));
        if count < 2 {
            return Err(SimError::Invalid(format!(
                "traffic needs two ranks or more, and there {}",
                if count == 1 { "is one" } else { "are none" }
            )));
        }
        let (bytes, find) =
            (shape.bytes.unwrap_or(USUAL_BYTES), |word: &String| ranks.find(word).map_err(SimError::Invalid));
        let flows = |count: usize, pairs: &mut dyn Iterator<Item = [End; 2]>, purpose| {
            let repeats = shape.messages.unwrap_or(1);
            let mut builder = Builder::for_count((count as u64).saturating_mul(repeats as u64))?;
            pairs.for_each(|pair| {
                (0..repeats).for_each(|_| _ = builder.send(pair, bytes, Service::default()))
            });
            Ok(builder.finish(purpose))
        };
        let shifted = |step: usize| (0..count).map(move |rank| [ends[rank], ends[(rank + step) % count]]);
        let mut shuffled = ends.to_vec();
        random.shuffle(&mut shuffled);
        let is_collective =
            matches!(self, Self::RingAllReduce | Self::TreeAllReduce | Self::AllGather | Self::ReduceScatter);
        if is_collective && shape.messages.is_some() {
            return Err(SimError::Invalid(
                "a collective runs once, so it takes no number of messages".to_owned(),
            ));
        }
        match self {
            Self::Pair(None) => flows(1, &mut std::iter::once([ends[0], ends[count - 1]]), Purpose::Flows),
            Self::Pair(Some([from, to])) => {
                flows(1, &mut std::iter::once([find(from)?, find(to)?]), Purpose::Flows)
            }
            Self::Permutation => {
                while shuffled.iter().zip(ends).any(|(to, from)| to == from) {
                    random.shuffle(&mut shuffled);
                }
                flows(count, &mut ends.iter().zip(&shuffled).map(|(&from, &to)| [from, to]), Purpose::Flows)
            }
            Self::Shift(Some(step)) if step.is_multiple_of(count) => {
                Err(SimError::Invalid(format!("a shift of {step} among {count} ranks sends each to itself")))
            }
            Self::Shift(step) => {
                flows(count, &mut shifted(step.unwrap_or(count / 2) % count), Purpose::Flows)
            }
            Self::Bisection => {
                flows(count / 2, &mut shuffled.chunks_exact(2).map(|pair| [pair[0], pair[1]]), Purpose::Flows)
            }
            Self::Incast { target, senders } => {
                let target = target.as_ref().map_or(Ok(ends[0]), find)?;
                let others: Vec<_> =
                    ends.iter().filter(|&&end| end != target).map(|&end| [end, target]).collect();
                let too_few =
                    || SimError::Invalid(format!("an incast here can have {} senders at most", others.len()));
                let skipped =
                    others.len().checked_sub(senders.unwrap_or(others.len())).ok_or_else(too_few)?;
                flows(others.len() - skipped, &mut others[skipped..].iter().copied(), Purpose::Flows)
            }
            Self::AllToAll => {
                let bus_bytes = bytes as f64 * (count - 1) as f64 * shape.messages.unwrap_or(1) as f64;
                flows(
                    count * (count - 1),
                    &mut (1..count).flat_map(shifted),
                    Purpose::Collective { bus_bytes },
                )
            }
            Self::Uniform(load) => uniform(ranks, *load, shape, random),
            Self::RingAllReduce => collectives::ring(ends, bytes, 2),
            Self::AllGather | Self::ReduceScatter => collectives::ring(ends, bytes, 1),
            Self::TreeAllReduce => collectives::tree(ends, bytes),
        }
    }
}

/// Each rank's messages are a Poisson process, and are sent whether or not earlier ones have arrived.
fn uniform(ranks: &Ranks, load: f64, shape: Shape, mut random: Rng) -> Result<Workload, SimError> {
    let (ends, bytes) = (&ranks.ends, shape.bytes.unwrap_or(shape.mtu.into()));
    let each = shape.messages.unwrap_or((USUAL_UNIFORM_MESSAGES / ends.len()).max(LEAST_UNIFORM_MESSAGES));
    let (mut builder, mut until) =
        (Builder::for_count((ends.len() as u64).saturating_mul(each as u64))?, f64::MAX);
    for (rank, &from) in ends.iter().enumerate() {
        let gbps = ranks.topology.port(from).link.map_or(1.0, |link| link_payload_gbps(link.rate));
        let (mean_gap, mut time) = (8000.0 * bytes.max(1) as f64 / (load * gbps), 0.0);
        for _ in 0..each {
            time -= mean_gap * (1.0 - random.f64()).ln();
            let to = ends[(rank + random.usize(1..ends.len())) % ends.len()];
            let id = builder.send([from, to], bytes, Service { is_open_loop: true, ..Service::default() });
            // Whole nanoseconds, so that the last bit of a logarithm cannot differ between machines.
            builder.message(id).start = ((time / 1000.0) as Time).saturating_mul(1000);
        }
        until = until.min(time);
    }
    Ok(builder.finish(Purpose::Load { offered: load, until: until as Time }))
}

//! The options of `run` and `up` that say how hard the adapters are on programs.

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use softib_fabric::{Memlock, Mode, Policy};
use softib_verbs::Hazard;

#[derive(Args)]
pub struct PolicyOptions {
    /// Use the least favourable schedule that the architecture allows, and no graces. `run` exits 1 on a hazard
    #[arg(long)]
    pub strict: bool,
    /// Run every request as it is posted, and do not narrow limits to an adapter's
    #[arg(long, conflicts_with = "strict")]
    pub lenient: bool,
    /// Chooses the schedule, and replaces the seed of `run`'s scenario [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Log this kind of hazard as an event, which fails nothing. Repeat it, or give a list with commas
    #[arg(long, value_name = "KIND", value_delimiter = ',', ignore_case = true, value_parser = hazard())]
    pub allow: Vec<Hazard>,
    /// The memory that each process may lock, such as 64M. With inherit, its own `ulimit -l` [default: unlimited]
    #[arg(long, value_name = "SIZE|inherit", value_parser = memlock)]
    pub memlock: Option<Memlock>,
}

impl PolicyOptions {
    pub fn policy(&self) -> Policy {
        let mode = match (self.strict, self.lenient) {
            (true, _) => Mode::Strict,
            (_, true) => Mode::Lenient,
            _ => Mode::Default,
        };
        let seed = self.seed.unwrap_or(Policy::DEFAULT_SEED);
        Policy { mode, seed, memlock: self.memlock.unwrap_or(Memlock::Unlimited) }
    }

    /// The options as a command line has them.
    pub fn words(&self) -> impl Iterator<Item = String> {
        let Self { strict, lenient, seed, allow, memlock } = self;
        let memlock = memlock.map(|memlock| match memlock {
            Memlock::Unlimited => "--memlock=unlimited".to_owned(),
            Memlock::Inherit => "--memlock=inherit".to_owned(),
            Memlock::Bytes(bytes) => format!("--memlock={bytes}"),
        });
        let (strict, lenient) = (strict.then(|| "--strict".into()), lenient.then(|| "--lenient".into()));
        let allowed = allow.iter().map(|kind| format!("--allow={kind}"));
        [strict, lenient, seed.map(|seed| format!("--seed={seed}")), memlock]
            .into_iter()
            .flatten()
            .chain(allowed)
    }
}

fn hazard() -> impl TypedValueParser<Value = Hazard> {
    PossibleValuesParser::new(Hazard::ALL.map(Hazard::name)).try_map(|name| name.parse::<Hazard>())
}

fn memlock(text: &str) -> Result<Memlock, String> {
    match text.to_ascii_lowercase().as_str() {
        "unlimited" => Ok(Memlock::Unlimited),
        "inherit" => Ok(Memlock::Inherit),
        _ => size(text).map(Memlock::Bytes).map_err(|advice| format!("{advice}, or inherit or unlimited")),
    }
}

pub fn size(text: &str) -> Result<u64, String> {
    softib_sim::model::units::bytes(text, 1 << 50)
}

//! What can fail a `run` whose command has passed: too little traffic, and hazards.

use clap::Args;
use softib_control::command::Status;
use softib_daemon::HazardTally;
use softib_plan::count;
use softib_topo::Count;

use crate::console::tell;
use crate::policy;

#[derive(Args)]
pub struct TrafficOptions {
    /// Exit with status 1 if programs moved no RDMA data, or less payload than this, such as 1M
    #[arg(long, value_name = "BYTES", num_args = 0..=1, require_equals = true, default_missing_value = "0")]
    #[arg(value_parser = policy::size)]
    require_traffic: Option<u64>,
    /// Let IP traffic count for --require-traffic too
    #[arg(long, requires = "require_traffic", requires = "netns")]
    count_ip: bool,
}

impl TrafficOptions {
    /// Why the traffic is not enough, if it is not. `status` gives `None` if the fabric has stopped.
    pub fn shortfall(&self, status: impl FnOnce() -> Option<Status>) -> Option<String> {
        let least = self.require_traffic?;
        let (packets, bytes, ip_left_out) = match status() {
            Some(status) if self.count_ip => (status.data_packets, status.rdma_bytes + status.ip_bytes, 0),
            Some(status) => (status.rdma_packets, status.rdma_bytes, status.ip_bytes),
            None => (0, 0, 0),
        };
        let what = match packets {
            0 => "no data crossed the fabric, and --require-traffic was given".to_owned(),
            _ if bytes >= least => return None,
            _ => format!(
                "only {} of payload crossed the fabric, and --require-traffic asks for {}",
                count(bytes, "byte"),
                Count(least)
            ),
        };
        let ip = match ip_left_out {
            0 => String::new(),
            bytes => format!(". IP took {}, which count only with --count-ip", count(bytes, "byte")),
        };
        Some(format!(
            "{what}. The program may have skipped RDMA, or fallen back to TCP or shared memory: check its transport \
             settings{ip}"
        ))
    }
}

/// The lines that show a run's hazards: one for each kind and place.
fn hazard_lines(HazardTally { total, examples }: &HazardTally) -> Vec<String> {
    let line = |(text, count): &(String, u64)| match count {
        1 => format!("hazard: {text}"),
        _ => format!("hazard: {text} (and {} more like it)", Count(count - 1)),
    };
    let elsewhere = total - examples.iter().map(|(_, count)| count).sum::<u64>();
    let rest = (elsewhere != 0).then(|| {
        format!("... and {} at other places; --log FILE keeps them all", count(elsewhere, "hazard"))
    });
    examples.iter().map(line).chain(rest).collect()
}

/// Prints a run's hazards, and returns whether they fail it. There is no tally if the daemon was killed.
pub fn judge_hazards(tally: Option<&HazardTally>, is_strict: bool) -> bool {
    tally.into_iter().flat_map(hazard_lines).for_each(tell);
    match tally.map(|tally| tally.total) {
        _ if !is_strict => return false,
        Some(0) => return false,
        Some(total) => tell(format_args!(
            "{}, and --strict was given; --allow KIND accepts a kind",
            count(total, "hazard")
        )),
        None => tell("the fabric was killed, so hazards may have been missed, and --strict was given"),
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_and_hazards_at_further_places_are_counted() {
        let tally = HazardTally { total: 1006, examples: vec![("a".to_owned(), 1), ("b".to_owned(), 1002)] };
        assert_eq!(
            hazard_lines(&tally),
            [
                "hazard: a",
                "hazard: b (and 1,001 more like it)",
                "... and 3 hazards at other places; --log FILE keeps them all"
            ]
        );
    }
}

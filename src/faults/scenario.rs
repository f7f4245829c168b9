//! Reads a scenario file. A step says when it is to happen, and then gives a fault's command.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{CommandFactory, FromArgMatches, Parser};
use softib_control::faults::{Mark, Scenario, Step, When};
use softib_sim::model::units;
use softib_topo::{Limits, Text, grouped, quoted};

use super::DEFAULT_SEED;
use super::commands::{self, FaultCommand};

const MAX_STEPS: usize = 100_000;
/// The most words on a line, which is far more than any step has.
const MAX_WORDS: usize = 100;
const MAX_GIST_CHARS: usize = 300;
const MAX_BYTES: u64 = 1 << 60;
const FAULTS: [&str; 5] = ["link", "switch", "host", "manager", "restore"];

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true, disable_help_subcommand = true)]
struct Line {
    #[command(subcommand)]
    fault: FaultCommand,
}

struct Reader {
    /// Built once, since that takes longer than parsing a line.
    grammar: clap::Command,
    seed: Option<u64>,
    steps: Vec<Step>,
    /// The latest time and count that an `at` has named, each with its line.
    latest: ((Duration, usize), (u64, usize)),
}

pub fn read(bytes: &[u8]) -> Result<Scenario> {
    ensure!(!bytes.contains(&0), "it has zero bytes, as a binary file has; save it as UTF-8");
    let text = Text::read(bytes.into(), Limits::SETTINGS)?;
    let lines = text.lines().filter(|(_, line)| !line.starts_with('#') && !is_prompt(line));
    let is_setting = |line: &str| starts_with_any(line, &["seed", "softib-scenario"]);
    if let Some((number, _)) = lines.clone().filter(|(_, line)| !is_setting(line)).nth(MAX_STEPS) {
        bail!("line {number}: the file has more than the limit of {} steps", grouped(MAX_STEPS as u64));
    }
    let mut reader =
        Reader { grammar: Line::command(), seed: None, steps: Vec::new(), latest: Default::default() };
    for (number, line) in lines {
        reader.take(number, line).with_context(|| format!("line {number}"))?;
    }
    ensure!(!reader.steps.is_empty(), "it has no step, such as `at 2s link down node1`");
    Ok(Scenario { seed: reader.seed.unwrap_or(DEFAULT_SEED), steps: reader.steps })
}

/// Whether a line came along when the file was copied from a terminal: the `cat` that showed it, and the prompt after
/// it.
fn is_prompt(line: &str) -> bool {
    let mut backwards = line.split_whitespace().rev();
    let prompt = match [backwards.next(), backwards.next(), backwards.next()] {
        [last, Some("cat"), earlier] => [last, earlier],
        [last, ..] => [last, None],
    };
    prompt.into_iter().flatten().any(|word| word.ends_with(['$', '#', '>']))
        && !starts_with_any(line, &["at", "after", "softib"])
        && !starts_with_any(line, &FAULTS)
}

fn starts_with_any(line: &str, words: &[&str]) -> bool {
    line.split_whitespace()
        .next()
        .is_some_and(|first| words.iter().any(|word| word.eq_ignore_ascii_case(first)))
}

impl Reader {
    fn take(&mut self, number: usize, line: &str) -> Result<()> {
        let spaced = line.replace('\u{a0}', " ");
        let mut lexer = shlex::Shlex::new(&spaced);
        let words = Vec::from_iter(lexer.by_ref().take(MAX_WORDS + 1));
        ensure!(!lexer.had_error, "a quotation mark is not closed");
        ensure!(
            words.len() <= MAX_WORDS,
            "it has more than the limit of {MAX_WORDS} words; write one step on a line"
        );
        let lower: Vec<_> = words.iter().map(|word| word.to_lowercase()).collect();
        let lower: Vec<_> = lower.iter().map(String::as_str).collect();
        let (when, used) = match lower[..] {
            [] | ["softib-scenario", "1"] => return Ok(()),
            ["softib-scenario", ..] => bail!("this softib reads only `softib-scenario 1`"),
            ["seed", ref rest @ ..] => {
                let seed = rest.join(" ").parse().ok();
                let earlier = self.seed.replace(seed.context("give one whole number, as in `seed 7`")?);
                ensure!(earlier.is_none(), "the file has a seed already");
                return Ok(());
            }
            [word @ ("at" | "after"), ref rest @ ..] => {
                // A space may separate the number from its unit.
                let has_space = matches!(rest, [number, unit, ..] if number.parse::<f64>().is_ok() && !FAULTS.contains(unit));
                let length = rest.len().min(1 + usize::from(has_space));
                let mark = mark(&rest[..length].concat())?;
                (
                    if word == "at" { When::At(self.in_order(mark, number)?) } else { When::After(mark) },
                    1 + length,
                )
            }
            _ => (When::NEXT, 0),
        };
        let start = used + usize::from(lower.get(used) == Some(&"softib"));
        let first = lower.get(start).context("it says when, but not what is to happen")?;
        ensure!(
            FAULTS.contains(first),
            "{} is no step, which has link, switch, host, manager or restore; a title or a note starts with #",
            quoted(line)
        );
        // Only names keep their letter case.
        let is_keyword = |index: usize| index < start + 2 || lower[index].starts_with("--");
        let command =
            (start..words.len()).map(|index| if is_keyword(index) { lower[index] } else { &words[index] });
        let advice = if lower.contains(&"port") { "; a port is written as in leaf1:5" } else { "" };
        let matches = self.grammar.try_get_matches_from_mut(command);
        let fault = matches
            .and_then(|matches| Line::from_arg_matches(&matches))
            .map_err(|error| anyhow!("{}: {}{advice}", quoted(line), gist(&error)))?
            .fault;
        self.steps.push(Step { line: Some(number), when, fault: fault.into() });
        Ok(())
    }

    fn in_order(&mut self, mark: Mark, number: usize) -> Result<Mark> {
        fn advance<T: PartialOrd>(latest: &mut (T, usize), value: T, number: usize) -> Result<()> {
            ensure!(
                value >= latest.0,
                "its `at` is before that of line {}, and steps happen in order",
                latest.1
            );
            *latest = (value, number);
            Ok(())
        }
        match mark {
            Mark::Time(time) => advance(&mut self.latest.0, time, number)?,
            Mark::Bytes(bytes) => advance(&mut self.latest.1, bytes, number)?,
        }
        Ok(mark)
    }
}

/// Parses a time or a count of bytes. A count must end in B, since 5M could be minutes.
fn mark(text: &str) -> Result<Mark> {
    let mark = match text.ends_with('b') {
        true => units::bytes(text, MAX_BYTES).ok().map(Mark::Bytes),
        false => commands::time(text).ok().map(Mark::Time),
    };
    mark.with_context(|| {
        format!(
            "{} is neither a time of up to a week, such as 500ms or 2s, nor bytes, such as 100MB",
            quoted(text)
        )
    })
}

/// clap's first paragraph, on one line.
fn gist(error: &clap::Error) -> String {
    if error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        return "give down, up, degrade, lose or flap, and a cable".to_owned();
    }
    let text = error.render().to_string();
    let words: Vec<_> = text.split("\n\n").next().unwrap_or_default().split_whitespace().skip(1).collect();
    // clap quotes a wrong word whole, however long that is.
    softib_topo::printable(&String::from_iter(words.join(" ").chars().take(MAX_GIST_CHARS)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};
    use softib_control::faults::{Fault, LinkChange, Power};

    use super::*;

    fn steps(text: &str) -> Vec<(When, Fault<String>)> {
        read(text.as_bytes()).unwrap().steps.into_iter().map(|step| (step.when, step.fault)).collect()
    }

    #[test]
    fn a_file_reads_the_same_as_users_save_it() {
        let clean = "seed 7\nat 1.5s link lose 'Leaf 1:5' 1%\nafter 2KiB switch down spine1\nrestore\n";
        let expected = [
            (
                When::At(Mark::Time(Duration::from_millis(1500))),
                Fault::Link("Leaf 1:5".into(), LinkChange::Lose(0.01)),
            ),
            (When::After(Mark::Bytes(2048)), Fault::Switch("spine1".into(), Power::Down)),
            (When::NEXT, Fault::Restore),
        ];
        assert_eq!(steps(clean), expected);
        let untidy = "\u{feff}me@lab:~$ cat faults.txt\r\nSOFTIB-SCENARIO 1\r\n\r\n  AT\t1500 MS Link LOSE \"Leaf 1:5\" 0.01 \
                      # it's old\r\nAfter 2 kib softib switch FAIL spine1\r\n# end\r\nRestore\r\nme@lab:~$ ";
        assert_eq!(steps(untidy), expected);
    }

    #[test]
    fn each_mistake_is_named_with_its_line() {
        for (line, cause) in [
            ("My faults", "a title or a note starts with #"),
            ("at 5M link down a", "`5m` is neither a time"),
            ("at 5 link down a", "`5` is neither a time"),
            ("at -1s link down a", "is neither a time"),
            ("at 3s", "not what is to happen"),
            ("at 1s link down a", "before that of line 1"),
            ("link", "give down, up"),
            ("link cut a", "unrecognized subcommand 'cut'"),
            ("link down", "not provided: <END>"),
            ("link down a b", "unexpected argument 'b'"),
            ("link lose a 1", "give a share"),
            ("link lose a 101%", "give a share"),
            ("link degrade a 3x", "give a width"),
            ("link flap a --period 1ms", "at least 2ms"),
            ("link down 'a", "not closed"),
            ("seed x", "whole number"),
            ("seed 1 2", "whole number"),
            ("softib-scenario 2", "reads only"),
        ] {
            let error = format!("{:#}", read(format!("at 2s restore\n{line}\n").as_bytes()).unwrap_err());
            assert!(error.starts_with("line 2: ") && error.contains(cause), "{line}: {error}");
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), ..Config::default() })]

        #[test]
        fn a_line_is_one_step_or_an_error(
            when in "(|at |after )(|2s |1e99s |3 MB |é |nan s )",
            fault in "(link|switch|host|manager|restore)( (down|lose|flap|degrade|a:1|5%|--count|-h|'|é|9)){0,4}",
        ) {
            match read(format!("{when}{fault}").as_bytes()) {
                Ok(scenario) => prop_assert_eq!(scenario.steps.len(), 1),
                Err(error) => prop_assert_eq!(error.to_string(), "line 1"),
            }
        }
    }
}

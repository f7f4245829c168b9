//! Reads `opensm.conf`: one option a line, with its value after a space.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use softib_route::Engine;
use softib_wire::{Guid, Lid, Vl};

use super::opensm_defaults::{self, NULL};
use super::text::{self, FileError, Warning, number, quoted};
use super::{Arbitration, Config, Enforcement, PortQos, Qos};

/// The most SMPs in flight. OpenSM takes 0 for no limit, but a switch drops the SMPs that it has no room for.
const MAX_WINDOW: usize = 128;
const MAX_MILLISECONDS: u64 = 3_600_000;
/// The most options in a file. OpenSM has about 200.
const MAX_OPTIONS: usize = 10_000;
const USUAL_QOS_POLICY: &str = "/etc/opensm/qos-policy.conf";

/// What an `opensm.conf` says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub config: Config,
    /// The files that it names. Nothing here opens them.
    pub partitions_file: Option<PathBuf>,
    pub roots_file: Option<PathBuf>,
    /// `None` unless QoS is on.
    pub qos_policy_file: Option<PathBuf>,
    /// The port to run on.
    pub port: Option<Guid>,
    /// One for each option that has no effect and is not at OpenSM's default, in order of line.
    pub warnings: Vec<Warning>,
}

impl Config {
    /// Reads an `opensm.conf`. Options that the file leaves out have their values from [`Config::default`].
    pub fn read_options(bytes: &[u8]) -> Result<Options, FileError> {
        let text = text::decode(bytes)?;
        let mut reader = Reader { settings: HashMap::new(), warnings: Vec::new() };
        for (line, content) in text::lines(&text) {
            let (name, value) = content.split_once(char::is_whitespace).unwrap_or((content, ""));
            let value = value.trim_start();
            if name.contains(['=', ':']) || value.starts_with('=') {
                let problem =
                    format!("{} is not an option; write its name, a space and its value", quoted(content));
                return Err(FileError::Line { line, problem });
            }
            let unquoted = ['"', '\''].iter().find_map(|&mark| value.strip_prefix(mark)?.strip_suffix(mark));
            reader.settings.insert(name, (line, unquoted.unwrap_or(value)));
            if reader.settings.len() > MAX_OPTIONS {
                let problem = format!("it has more than {MAX_OPTIONS} options; is it the right file?");
                return Err(FileError::Line { line, problem });
            }
        }
        reader.options()
    }
}

/// Takes settings out as it applies them, so those that are left are the unsupported ones.
struct Reader<'a> {
    /// By name, the last line that has it, and its value there.
    settings: HashMap<&'a str, (usize, &'a str)>,
    warnings: Vec<Warning>,
}

impl Reader<'_> {
    fn options(mut self) -> Result<Options, FileError> {
        let count = self.settings.len();
        let mut options = Options::default();
        self.addresses_and_keys(&mut options.config)?;
        self.timing(&mut options.config)?;
        self.partitioning(&mut options.config)?;
        self.engine(&mut options.config.engine);
        options.config.qos = self.qos()?;
        self.files(&mut options)?;
        self.take("guid", &mut options.port, |name, text| {
            number(name, text, 0..=u64::MAX).map(|guid| (guid != 0).then_some(Guid(guid)))
        })?;

        let unknown = self.settings.keys().filter(|name| opensm_defaults::of(name).is_none()).count();
        if unknown == count && count > 0 {
            return Err(FileError::NoOptions);
        }
        for (name, (line, value)) in self.settings {
            let text = match opensm_defaults::of(name) {
                None => format!("{} is not an option of OpenSM 3.3, and is ignored", quoted(name)),
                Some(default) if value.is_empty() || opensm_defaults::is_same(value, default) => continue,
                Some(default) => format!(
                    "{name} is not supported, so its value {} is ignored (OpenSM's default is {default})",
                    quoted(value)
                ),
            };
            self.warnings.push(Warning { line, text });
        }
        self.warnings.sort_by_key(|warning| warning.line);
        Ok(Options { warnings: self.warnings, ..options })
    }

    fn files(&mut self, options: &mut Options) -> Result<(), FileError> {
        let path = |_: &str, text: &str| Ok((text != NULL && !text.is_empty()).then(|| text.into()));
        self.take("partition_config_file", &mut options.partitions_file, path)?;
        self.take("root_guid_file", &mut options.roots_file, path)?;
        if options.config.qos.is_some() {
            return self.take("qos_policy_file", &mut options.qos_policy_file, path);
        }
        if let Some((line, value)) = self.settings.remove("qos_policy_file")
            && !["", NULL].contains(&value)
            && !opensm_defaults::is_same(value, USUAL_QOS_POLICY)
        {
            let text = "qos_policy_file is ignored, since qos is not TRUE".to_owned();
            self.warnings.push(Warning { line, text });
        }
        Ok(())
    }

    fn addresses_and_keys(&mut self, config: &mut Config) -> Result<(), FileError> {
        self.take("sm_priority", &mut config.priority, up_to(Config::MAX_PRIORITY))?;
        self.give("subnet_prefix", &mut config.subnet_prefix, up_to(u64::MAX))?;
        self.give("lmc", &mut config.lmc, up_to(Lid::MAX_LMC))?;
        self.take("reassign_lids", &mut config.reassign_lids, boolean)?;
        self.take("m_key", &mut config.m_key, up_to(u64::MAX))?;
        self.give("m_key_protection_level", &mut config.m_key_protection, up_to(3))?;
        self.give("m_key_lease_period", &mut config.m_key_lease, up_to(u16::MAX))?;
        self.take("sm_key", &mut config.sm_key, up_to(u64::MAX))?;
        self.take("sa_key", &mut config.sa_key, up_to(u64::MAX))
    }

    fn timing(&mut self, config: &mut Config) -> Result<(), FileError> {
        let milliseconds =
            |name: &str, text: &str| number(name, text, 1..=MAX_MILLISECONDS).map(Duration::from_millis);
        self.take("sweep_interval", &mut config.sweep_interval, |name, text| {
            let seconds = number(name, text, 0..=u32::MAX)?;
            Ok((seconds != 0).then(|| Duration::from_secs(seconds.into())))
        })?;
        self.take("transaction_timeout", &mut config.mad_timeout, milliseconds)?;
        self.take("transaction_retries", &mut config.mad_retries, up_to(100))?;
        self.give("max_wire_smps", &mut config.mad_window, |name, text| {
            let window = number(name, text, 0..=u32::MAX as usize)?;
            Ok(if window == 0 { MAX_WINDOW } else { window.min(MAX_WINDOW) })
        })?;
        self.give("sminfo_polling_timeout", &mut config.polling_interval, milliseconds)?;
        self.give("polling_retry_number", &mut config.polling_retries, up_to(1000))?;
        self.give("subnet_timeout", &mut config.subnet_timeout, up_to(31))?;
        self.give("packet_life_time", &mut config.packet_life_time, up_to(31))?;
        self.give("head_of_queue_lifetime", &mut config.hoq_life, up_to(31))?;
        self.give("leaf_head_of_queue_lifetime", &mut config.leaf_hoq_life, up_to(31))?;
        self.give("max_op_vls", &mut config.max_operational_vls, |name, text| {
            number(name, text, 1..=u8::MAX).map(|code| code.min(5))
        })
    }

    fn partitioning(&mut self, config: &mut Config) -> Result<(), FileError> {
        let (line, mut is_off) = (self.settings.get("part_enforce").map(|&(line, _)| line), None);
        self.give("part_enforce", &mut config.enforcement, |name, text| match &*text.to_ascii_lowercase() {
            "both" => Ok(Enforcement::BOTH),
            "in" => Ok(Enforcement { inbound: true, outbound: false }),
            "out" => Ok(Enforcement { inbound: false, outbound: true }),
            "off" => Ok(Enforcement::OFF),
            _ => Err(format!("{name} is {}; write both, in, out or off", quoted(text))),
        })?;
        self.give("no_partition_enforcement", &mut is_off, boolean)?;
        match is_off {
            Some(true) => {
                let asked = config.enforcement.replace(Enforcement::OFF);
                if let Some(line) =
                    line.filter(|_| asked.is_some_and(|asked| asked.inbound != asked.outbound))
                {
                    let text = "part_enforce is ignored, since no_partition_enforcement is TRUE".to_owned();
                    self.warnings.push(Warning { line, text });
                }
            }
            Some(false) => _ = config.enforcement.get_or_insert(Enforcement::BOTH),
            None => {}
        }
        self.take("allow_both_pkeys", &mut config.allow_both_pkeys, boolean)
    }

    /// Reads `routing_engine`. The value is a list, of which OpenSM uses the first engine that accepts the fabric.
    fn engine(&mut self, engine: &mut Engine) {
        let Some((line, list)) = self.settings.remove("routing_engine") else { return };
        let names = list.split([',', ' ', '\t']).filter(|name| !["", NULL, "no_fallback"].contains(name));
        let chosen = names.clone().enumerate().find_map(|(index, name)| Some((index, name.parse().ok()?)));
        *engine = chosen.map_or(*engine, |(_, engine)| engine);
        let text = match (chosen, names.clone().next(), names.clone().nth(1)) {
            (Some((0, _)), _, Some(next)) => {
                format!("routing_engine {} is never tried, since {engine} comes first", quoted(next))
            }
            (Some((0, _)), ..) | (_, None, _) => return,
            (_, Some(first), _) => {
                format!("routing_engine {} is not supported, so the engine is {engine}", quoted(first))
            }
        };
        self.warnings.push(Warning { line, text });
    }

    fn qos(&mut self) -> Result<Option<Qos>, FileError> {
        let mut is_on = false;
        self.take("qos", &mut is_on, boolean)?;
        let before = self.settings.clone();
        let common = self.port_qos("qos", &PortQos::default())?;
        let qos = Qos {
            adapters: self.port_qos("qos_ca", &common)?,
            routers: self.port_qos("qos_rtr", &common)?,
            switch_ports: self.port_qos("qos_swe", &common)?,
            switch_port_0: self.port_qos("qos_sw0", &common)?,
        };
        if !is_on && qos != Qos::default() {
            let taken = before.into_iter().filter(|(name, _)| !self.settings.contains_key(name));
            for (name, (line, _)) in taken.filter(|&(name, (_, value))| !is_unset(name, value)) {
                self.warnings
                    .push(Warning { line, text: format!("{name} is ignored, since qos is not TRUE") });
            }
        }
        Ok(is_on.then_some(qos))
    }

    fn port_qos(&mut self, prefix: &str, inherited: &PortQos) -> Result<PortQos, FileError> {
        let mut qos = inherited.clone();
        let [max_vls, high_limit, high, low, sl_to_vl] =
            ["max_vls", "high_limit", "vlarb_high", "vlarb_low", "sl2vl"].map(|suffix| {
                let name = format!("{prefix}_{suffix}");
                if self.settings.get(&*name).is_some_and(|(_, value)| is_unset(&name, value)) {
                    self.settings.remove(&*name);
                }
                name
            });
        self.take(&max_vls, &mut qos.max_vls, up_to(15))?;
        self.take(&high_limit, &mut qos.high_limit, up_to(u8::MAX))?;
        self.take(&high, &mut qos.high_priority, arbitration)?;
        self.take(&low, &mut qos.low_priority, arbitration)?;
        self.take(&sl_to_vl, &mut qos.sl_to_vl, lanes)?;
        Ok(qos)
    }

    fn take<T>(
        &mut self,
        name: &str,
        field: &mut T,
        parse: impl FnOnce(&str, &str) -> Result<T, String>,
    ) -> Result<(), FileError> {
        if let Some((line, text)) = self.settings.remove(name) {
            *field = parse(name, text).map_err(|problem| FileError::Line { line, problem })?;
        }
        Ok(())
    }

    /// Like [`take`](Self::take), for a setting that is `None` unless it is given.
    fn give<T>(
        &mut self,
        name: &str,
        field: &mut Option<T>,
        parse: impl FnOnce(&str, &str) -> Result<T, String>,
    ) -> Result<(), FileError> {
        self.take(name, field, |name, text| parse(name, text).map(Some))
    }
}

/// Whether a QoS option has the value that means "inherit".
fn is_unset(name: &str, value: &str) -> bool {
    let numbers = [("max_vls", "0"), ("high_limit", "-1")];
    let unset = numbers.iter().find(|(suffix, _)| name.ends_with(suffix)).map_or(NULL, |&(_, unset)| unset);
    opensm_defaults::is_same(value, unset)
}

fn up_to<T>(most: T) -> impl FnOnce(&str, &str) -> Result<T, String>
where
    T: TryFrom<u64> + PartialOrd + Default + std::fmt::Display,
{
    |name, text| number(name, text, T::default()..=most)
}

/// OpenSM takes anything but `TRUE` for false, so a `true` would not mean to it what it seems to.
fn boolean(name: &str, text: &str) -> Result<bool, String> {
    match text {
        "TRUE" => Ok(true),
        _ if text.eq_ignore_ascii_case("FALSE") => Ok(false),
        _ => Err(format!("{name} is {}; write TRUE or FALSE, in capitals", quoted(text))),
    }
}

fn list<'a>(name: &str, text: &'a str, most: usize) -> Result<Vec<&'a str>, String> {
    let items: Vec<_> = text.trim_end_matches(',').split(',').map(str::trim).take(most + 1).collect();
    if items.len() > most {
        Err(format!("{name} has too many entries; give at most {most}"))
    } else {
        Ok(items)
    }
}

fn arbitration(name: &str, text: &str) -> Result<Vec<Arbitration>, String> {
    let entry = |item: &str| {
        let (vl, weight) = item
            .split_once(':')
            .ok_or_else(|| format!("{name} has the entry {}; write each as VL:WEIGHT", quoted(item)))?;
        Ok(Arbitration {
            vl: Vl::new(number(&format!("a VL of {name}"), vl.trim(), 0..=14)?),
            weight: number(&format!("a weight of {name}"), weight.trim(), 0..=u8::MAX)?,
        })
    };
    list(name, text, Arbitration::MAX_ENTRIES)?.into_iter().map(entry).collect()
}

/// Parses an SL-to-VL list. The SLs that a short list leaves out have VL 0.
fn lanes(name: &str, text: &str) -> Result<[Vl; 16], String> {
    let mut lanes = [Vl::ZERO; 16];
    for (sl, item) in list(name, text, lanes.len())?.into_iter().enumerate() {
        lanes[sl] = Vl::new(number(&format!("the VL of SL {sl} in {name}"), item, 0..=15)?);
    }
    Ok(lanes)
}

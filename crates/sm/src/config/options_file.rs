//! Reads `opensm.conf`: one option a line, with its value after a space.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use softib_route::Engine;
use softib_wire::{Guid, Lid};

use super::opensm_defaults::{self, NULL};
use super::text::{self, FileError, Warning, number, quoted};
use super::{Arbitration, Config, PortQos, Qos};

/// OpenSM takes 0 for no limit, but a switch drops the SMPs that it has no room for.
const MAX_WINDOW: usize = 128;
const MAX_MILLISECONDS: u64 = 3_600_000;

/// What an `opensm.conf` says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pub config: Config,
    /// The partitions file that it names. Nothing here opens it.
    pub partitions_file: Option<PathBuf>,
    /// The port to run on.
    pub port: Option<Guid>,
    /// One for each option that is not supported and is not at OpenSM's default, in order of line.
    pub warnings: Vec<Warning>,
}

impl Config {
    /// Options that the file leaves out have their values from [`Config::default`].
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
        self.take("partition_config_file", &mut options.partitions_file, |_, path| {
            Ok((path != NULL && !path.is_empty()).then(|| path.into()))
        })?;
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

    fn addresses_and_keys(&mut self, config: &mut Config) -> Result<(), FileError> {
        self.take("sm_priority", &mut config.priority, up_to(Config::MAX_PRIORITY))?;
        self.take("subnet_prefix", &mut config.subnet_prefix, up_to(u64::MAX))?;
        self.take("lmc", &mut config.lmc, up_to(Lid::MAX_LMC))?;
        self.take("reassign_lids", &mut config.reassign_lids, boolean)?;
        self.take("m_key", &mut config.m_key, up_to(u64::MAX))?;
        self.take("m_key_protection_level", &mut config.m_key_protection, up_to(3))?;
        self.take("m_key_lease_period", &mut config.m_key_lease, up_to(u16::MAX))?;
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
        self.take("max_wire_smps", &mut config.mad_window, |name, text| {
            let window = number(name, text, 0..=u32::MAX as usize)?;
            Ok(Some(if window == 0 { MAX_WINDOW } else { window.min(MAX_WINDOW) }))
        })?;
        self.take("sminfo_polling_timeout", &mut config.polling_interval, milliseconds)?;
        self.take("polling_retry_number", &mut config.polling_retries, |name, text| {
            number(name, text, 0..=1000).map(|retries: u32| retries.max(1))
        })?;
        self.take("subnet_timeout", &mut config.subnet_timeout, up_to(31))?;
        self.take("packet_life_time", &mut config.packet_life_time, up_to(31))?;
        self.take("head_of_queue_lifetime", &mut config.hoq_life, up_to(31))?;
        self.take("leaf_head_of_queue_lifetime", &mut config.leaf_hoq_life, up_to(31))?;
        self.take("max_op_vls", &mut config.max_operational_vls, |name, text| {
            number(name, text, 1..=u8::MAX).map(|code| code.min(5))
        })
    }

    fn partitioning(&mut self, config: &mut Config) -> Result<(), FileError> {
        let (mut enforced, mut is_off) = ((config.enforce_inbound, config.enforce_outbound), false);
        self.take("part_enforce", &mut enforced, |name, text| match &*text.to_ascii_lowercase() {
            "both" => Ok((true, true)),
            "in" => Ok((true, false)),
            "out" => Ok((false, true)),
            "off" => Ok((false, false)),
            _ => Err(format!("{name} is {}; write both, in, out or off", quoted(text))),
        })?;
        self.take("no_partition_enforcement", &mut is_off, boolean)?;
        (config.enforce_inbound, config.enforce_outbound) = if is_off { (false, false) } else { enforced };
        self.take("allow_both_pkeys", &mut config.partitions.allow_both, boolean)
    }

    /// The value is a list, of which OpenSM uses the first engine that accepts the fabric.
    fn engine(&mut self, engine: &mut Engine) {
        let Some((line, list)) = self.settings.remove("routing_engine") else { return };
        let names = list.split([',', ' ', '\t']).filter(|name| !["", NULL, "no_fallback"].contains(name));
        *engine = names.clone().find_map(|name| name.parse().ok()).unwrap_or(*engine);
        if let Some(Err(unknown)) = names.map(|name| name.parse::<Engine>().map_err(|_| quoted(name))).next()
        {
            let text = format!("routing_engine {unknown} is not supported, so the engine is {engine}");
            self.warnings.push(Warning { line, text });
        }
    }

    fn qos(&mut self) -> Result<Option<Qos>, FileError> {
        let mut is_on = false;
        self.take("qos", &mut is_on, boolean)?;
        let common = self.port_qos("qos", &PortQos::default())?;
        let qos = Qos {
            adapters: self.port_qos("qos_ca", &common)?,
            routers: self.port_qos("qos_rtr", &common)?,
            switch_ports: self.port_qos("qos_swe", &common)?,
            switch_port_0: self.port_qos("qos_sw0", &common)?,
        };
        Ok(is_on.then_some(qos))
    }

    /// Each option has a value that stands for the inherited one.
    fn port_qos(&mut self, prefix: &str, inherited: &PortQos) -> Result<PortQos, FileError> {
        let mut qos = inherited.clone();
        let mut name = |suffix: &str, unset: &str| {
            let name = format!("{prefix}_{suffix}");
            if self.settings.get(&*name).is_some_and(|(_, value)| opensm_defaults::is_same(value, unset)) {
                self.settings.remove(&*name);
            }
            name
        };
        let (max_vls, high_limit) = (name("max_vls", "0"), name("high_limit", "-1"));
        let (high, low, sl_to_vl) = (name("vlarb_high", NULL), name("vlarb_low", NULL), name("sl2vl", NULL));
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
            vl: number(&format!("a VL of {name}"), vl.trim(), 0..=14)?,
            weight: number(&format!("a weight of {name}"), weight.trim(), 0..=u8::MAX)?,
        })
    };
    list(name, text, Arbitration::MAX_ENTRIES)?.into_iter().map(entry).collect()
}

/// The SLs that a short list leaves out have VL 0.
fn lanes(name: &str, text: &str) -> Result<[u8; 16], String> {
    let mut lanes = [0; 16];
    for (sl, item) in list(name, text, lanes.len())?.into_iter().enumerate() {
        lanes[sl] = number(&format!("the VL of SL {sl} in {name}"), item, 0..=15)?;
    }
    Ok(lanes)
}

//! The fabrics, tables and traffic files of some simulations. Each is read or made once, however many use it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, Result, bail, ensure};
use softib_plan::Outage;
use softib_route::{Engine, Router, Tables};
use softib_sim::traffic::{self, PATTERNS, Pattern, Ranks, Shape};
use softib_sim::{Fabric, Workload};
use softib_topo::{DEFAULT_RECIPE, Text, Topology};

use super::job::{Job, Setup};
use crate::console::warn;
use crate::plan::check::parts;
use crate::plan::degrade;
use crate::plan::progress::Meter;
use crate::source::{self, Wanted};

pub struct Inputs {
    /// What results call each fabric.
    pub names: Vec<String>,
    fabrics: Vec<Loaded>,
    /// The traffic files, by their paths as given.
    files: BTreeMap<String, TrafficFile>,
}

struct TrafficFile {
    text: Text,
    /// The checksum of the file's bytes as they were read.
    checksum: crc32fast::Hasher,
    names_ranks: OnceLock<bool>,
}

struct Loaded {
    topology: Topology,
    /// The cluster's own tables, if any, which serve every job.
    given: Option<Tables>,
    made: Vec<((Engine, u8), Tables)>,
}

impl Inputs {
    pub fn read(fabrics: &[OsString], setup: &Setup, jobs: &[&Job], meter: &Meter) -> Result<Self> {
        let (tables, without) = (&setup.tables[..], &setup.without);
        let default = [OsString::from(DEFAULT_RECIPE)];
        let fabrics = if fabrics.is_empty() { &default } else { fabrics };
        let asks_for_routes = jobs.iter().any(|job| job.engine.is_some() || job.vls.is_some());
        ensure!(
            tables.is_empty() || !asks_for_routes,
            "--tables leaves nothing for an engine or VLs to do; leave one of them out"
        );
        ensure!(
            tables.is_empty() || fabrics.len() == 1,
            "--tables goes with one fabric; a folder as FABRIC can bring its own"
        );
        let piped_traffic = jobs.iter().map(|job| job.traffic.as_ref()).find(|traffic| *traffic == "-");
        let paths = fabrics.iter().map(OsString::as_os_str).chain(tables.iter().map(|path| path.as_os_str()));
        source::require_one_stdin(paths.chain(piped_traffic))?;

        let mut files = BTreeMap::new();
        for traffic in jobs.iter().map(|job| &job.traffic) {
            if !files.contains_key(traffic) && Pattern::parse(traffic).is_none() {
                files.insert(traffic.clone(), TrafficFile::read(Path::new(traffic))?);
            }
        }
        let wanted = if tables.is_empty() && without.is_empty() && !asks_for_routes {
            Wanted::TablesToo
        } else {
            Wanted::Cabling
        };
        let naming = setup.names.read()?;
        let load = |fabric: &OsString| {
            let mut source = source::load(Some(fabric), wanted, &naming)?;
            warn(&source.warnings);
            source.require_distinct_guids()?;
            degrade::apply(&mut source.topology, &setup.degrade)?;
            if !without.is_empty() {
                source.topology = Outage::new(&source.topology, &parts(&source, without)?).topology;
            }
            let (topology, given) = match source.given_tables(tables, meter)? {
                Some(loaded) => (loaded.topology, Some(loaded.tables)),
                None => {
                    source.topology.assign_lids();
                    (source.topology, None)
                }
            };
            Ok(Loaded { topology, given, made: Vec::new() })
        };
        let names = fabrics.iter().map(|fabric| source::name(Path::new(fabric))).collect();
        Ok(Self { names, fabrics: fabrics.iter().map(load).collect::<Result<_>>()?, files })
    }

    /// Makes the tables that a job needs on a fabric.
    pub fn route(&mut self, index: usize, job: &Job, meter: &Meter) -> Result<()> {
        let (fabric, (engine, vls)) = (&mut self.fabrics[index], routing(job));
        if fabric.tables(job).is_none() {
            let tables = Router { engine, vls, progress: meter }.route(&fabric.topology);
            fabric.made.push(((engine, vls), tables.context(self.names[index].clone())?));
        }
        Ok(())
    }

    /// A fabric with the job's tables and model. [`route`](Self::route) must have been called for the job.
    pub fn fabric<'a>(&'a self, index: usize, job: &'a Job) -> Fabric<'a> {
        let fabric = &self.fabrics[index];
        Fabric {
            topology: &fabric.topology,
            tables: fabric.tables(job).expect("it was routed"),
            model: &job.model,
        }
    }

    /// Whether the job's routes can need more than one VL, on any fabric.
    pub fn may_need_vls(&self, job: &Job) -> bool {
        let most = |fabric: &Loaded| fabric.given.as_ref().map_or(routing(job).1, Tables::vls);
        self.fabrics.iter().any(|fabric| most(fabric) > 1)
    }

    /// Whether the job's traffic file has ranks' numbers for any of its ends.
    pub fn names_ranks(&self, job: &Job) -> bool {
        let file = &self.files[&job.traffic];
        *file.names_ranks.get_or_init(|| traffic::names_ranks(&file.text))
    }

    pub fn ranks(&self, index: usize, job: &Job) -> Result<Ranks<'_>> {
        Ok(Ranks::place(&self.fabrics[index].topology, &job.placement, job.seed)?)
    }

    pub fn workload(&self, index: usize, job: &Job) -> Result<Workload> {
        let ranks = self.ranks(index, job)?;
        Ok(match Pattern::parse(&job.traffic) {
            Some(pattern) => pattern?.build(
                &ranks,
                Shape { bytes: job.bytes, messages: job.messages, mtu: job.model.mtu, seed: job.seed },
            )?,
            None if job.bytes.is_some() || job.messages.is_some() => {
                bail!("--size and --messages are for patterns; a traffic file gives its own")
            }
            None => traffic::read(&self.files[&job.traffic].text, &ranks)
                .context(source::name(Path::new(&job.traffic)))?,
        })
    }

    /// The job's traffic, once it is known that it can be simulated.
    pub fn admitted(&self, index: usize, job: &Job) -> Result<Workload> {
        let workload = self.workload(index, job)?;
        softib_sim::admit(self.fabric(index, job), &workload)?;
        Ok(workload)
    }

    /// A checksum that changes if any cable, given table or traffic file does.
    pub fn checksum(&self) -> Result<u32> {
        let mut sum = crc32fast::Hasher::new();
        for Loaded { topology, given, .. } in &self.fabrics {
            let mut scan = Vec::new();
            softib_topo::write_scan(topology, &mut scan)?;
            sum.update(&scan);
            if let Some(tables) = given {
                topology.switches().for_each(|switch| sum.update(tables.of(switch)));
                // Tables on one VL have no SLs to tell them apart.
                if tables.vls() > 1 {
                    sum.update(&Vec::from_iter((0..=tables.top().0).map(|lid| tables.lane(lid).get())));
                }
            }
        }
        self.files.values().for_each(|file| sum.combine(&file.checksum));
        Ok(sum.finalize())
    }
}

impl TrafficFile {
    fn read(path: &Path) -> Result<Self> {
        let advice = format!("give a traffic file, or one of {}", PATTERNS.map(|(form, _)| form).join(", "));
        let mut checksum = crc32fast::Hasher::new();
        let input = source::open(path, &advice)?.observed_by(|bytes| checksum.update(bytes));
        Ok(Self {
            text: Text::read(input, traffic::LIMITS).context(source::name(path))?,
            checksum,
            names_ranks: OnceLock::new(),
        })
    }
}

impl Loaded {
    fn tables(&self, job: &Job) -> Option<&Tables> {
        self.given
            .as_ref()
            .or_else(|| self.made.iter().find(|(how, _)| *how == routing(job)).map(|(_, tables)| tables))
    }
}

fn routing(job: &Job) -> (Engine, u8) {
    (job.engine.unwrap_or_default(), job.vls.unwrap_or(1))
}

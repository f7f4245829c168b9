//! The variables that MPI libraries and their launchers need on a host. Each is set only if the user has not chosen otherwise.
//!
//! What can go in a system-wide file is in `site_settings.rs` instead.
//!
//! Launchers reach other hosts through `softib-rsh`, which is the executable under another name. It names the host in a new
//! variable, `SOFTIB_HOST_1` or the next free number, because Hydra overwrites each variable that the launcher had.

mod users_choices;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use softib_control::folder;

use self::users_choices::UsersChoices;

/// A process's environment.
pub type Variables = BTreeMap<OsString, OsString>;

/// A variable's new value, or `None` to remove it.
pub type Change = (String, Option<OsString>);

pub const PRELOAD_VARIABLE: &str = "LD_PRELOAD";

/// The variable that lists the variables which softib set, so that a later `exec` can tell them from the user's.
const OURS_VARIABLE: &str = "SOFTIB_DEFAULTS";

struct Setting {
    /// One choice, as each launcher spells it. `OMPI_` is Open MPI 4, and `PRTE_` is Open MPI 5.
    variables: &'static [(&'static str, Value)],
    applies: When,
    /// Other variables, or parameters in files, by which a user makes the same choice.
    also_chosen_by: &'static [&'static str],
    /// Options that `mpirun` would refuse beside this setting. Other options simply outrank it.
    conflicts: &'static [&'static str],
}

enum Value {
    Text(&'static str),
    InFabricsFolder(&'static str),
}

enum When {
    Always,
    AsRoot,
    InBatchJob,
}

use Value::{InFabricsFolder, Text};

const PLAIN: Setting = Setting { variables: &[], applies: When::Always, also_chosen_by: &[], conflicts: &[] };
const REMOTE_SHELL: Value = InFabricsFolder(folder::REMOTE_SHELL);
const BATCH_SYSTEMS: Value = Text("^slurm,tm,pbs,lsf,gridengine");

/// A choice that Open MPI and Hydra both offer has a row for each, as a user makes it for one alone.
const SETTINGS: &[Setting] = &[
    // Hosts have no sshd, and ssh would take a mistyped name off the machine.
    Setting {
        variables: &[("OMPI_MCA_plm_rsh_agent", REMOTE_SHELL), ("PRTE_MCA_plm_ssh_agent", REMOTE_SHELL)],
        also_chosen_by: &["OMPI_MCA_orte_rsh_agent", "OMPI_MCA_plm_ssh_agent", "PRTE_MCA_prte_ssh_agent"],
        ..PLAIN
    },
    // MPICH and MVAPICH need the same remote shell.
    Setting {
        variables: &[("HYDRA_LAUNCHER_EXEC", REMOTE_SHELL)],
        also_chosen_by: &["HYDRA_BOOTSTRAP_EXEC"],
        ..PLAIN
    },
    // Intel MPI needs the same remote shell.
    Setting { variables: &[("I_MPI_HYDRA_BOOTSTRAP_EXEC", REMOTE_SHELL)], ..PLAIN },
    // Open MPI 4 would ask DNS about each name that is not a host's, to see whether it names the local machine.
    Setting { variables: &[("OMPI_MCA_if_base_do_not_resolve", Text("1"))], ..PLAIN },
    // By default Open MPI's TCP transport excludes all of 127/8, where every host's address is.
    Setting {
        variables: &[("OMPI_MCA_btl_tcp_if_exclude", Text("lo"))],
        also_chosen_by: &["OMPI_MCA_btl_tcp_if_include"],
        conflicts: &["btl_tcp_if_include"],
        ..PLAIN
    },
    // Hosts share the machine's cores, and each would bind its first rank to the first core.
    Setting {
        variables: &[
            ("OMPI_MCA_hwloc_base_binding_policy", Text("none")),
            ("PRTE_MCA_hwloc_default_binding_policy", Text("none")),
        ],
        also_chosen_by: &[
            "OMPI_MCA_hwloc_base_bind_to_core",
            "OMPI_MCA_hwloc_base_bind_to_socket",
            "OMPI_MCA_hwloc_base_cpu_list",
            "OMPI_MCA_hwloc_base_cpu_set",
            "OMPI_MCA_rmaps_base_cpus_per_proc",
        ],
        conflicts: &["-bind-to-", "-cpus-per-", "-cpu-set", "-cpu-list", "pe=", "-rankfile", "rankfile:"],
        ..PLAIN
    },
    // Intel MPI binds in the same way.
    Setting {
        variables: &[("I_MPI_PIN", Text("off"))],
        also_chosen_by: &["I_MPI_PIN_DOMAIN", "I_MPI_PIN_PROCESSOR_LIST"],
        ..PLAIN
    },
    // A host's slots default to the machine's cores, which are fewer than those of the host that it stands for.
    Setting {
        variables: &[
            ("OMPI_MCA_rmaps_base_oversubscribe", Text("1")),
            // Mapping by core, PRRTE would then put every rank on the first host.
            ("PRTE_MCA_rmaps_default_mapping_policy", Text("slot:oversubscribe")),
        ],
        also_chosen_by: &["OMPI_MCA_rmaps_base_no_oversubscribe"],
        conflicts: &["nooversubscribe", "no_oversubscribe"],
        ..PLAIN
    },
    // Session folders are named after the host, so every fabric's node1 would make and remove the same one.
    Setting {
        variables: &[
            ("OMPI_MCA_orte_tmpdir_base", InFabricsFolder(folder::SESSIONS)),
            ("PRTE_MCA_prte_tmpdir_base", InFabricsFolder(folder::SESSIONS)),
        ],
        also_chosen_by: &[
            "TMPDIR",
            "OMPI_MCA_orte_local_tmpdir_base",
            "OMPI_MCA_orte_remote_tmpdir_base",
            "PRTE_MCA_prte_local_tmpdir_base",
            "PRTE_MCA_prte_remote_tmpdir_base",
        ],
        conflicts: &["local_tmpdir_base", "remote_tmpdir_base"],
        ..PLAIN
    },
    // Containers run as root, where a command line from a cluster would be refused.
    Setting { variables: &[("OMPI_ALLOW_RUN_AS_ROOT", Text("1"))], applies: When::AsRoot, ..PLAIN },
    Setting { variables: &[("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", Text("1"))], applies: When::AsRoot, ..PLAIN },
    // In a batch job, Open MPI would take the job's real machines for its hosts.
    Setting {
        variables: &[("OMPI_MCA_ras", BATCH_SYSTEMS), ("PRTE_MCA_ras", BATCH_SYSTEMS)],
        applies: When::InBatchJob,
        ..PLAIN
    },
    // In a batch job, Open MPI would start its daemons on the job's real machines.
    Setting {
        variables: &[("OMPI_MCA_plm", BATCH_SYSTEMS), ("PRTE_MCA_plm", BATCH_SYSTEMS)],
        applies: When::InBatchJob,
        ..PLAIN
    },
    // Hydra would use a batch job's real machines too, since its launcher follows its resource manager.
    Setting {
        variables: &[("HYDRA_RMK", Text("user")), ("I_MPI_HYDRA_BOOTSTRAP", Text("ssh"))],
        applies: When::InBatchJob,
        ..PLAIN
    },
];

/// The libraries that the variables preload: ours, and the user's.
pub fn preloads(variables: &Variables) -> (Vec<&Path>, Vec<&Path>) {
    let list = variables.get(OsStr::new(PRELOAD_VARIABLE)).map_or(&[][..], |list| list.as_bytes());
    let libraries = list.split(|byte| b" :".contains(byte)).filter(|path| !path.is_empty());
    libraries.map(|path| Path::new(OsStr::from_bytes(path))).partition(|path| path.ends_with(folder::LIBRARY))
}

/// Whether a program's path is that of Open MPI's launcher, under any of its names. It allocates nothing.
pub fn is_open_mpi(program: &[u8]) -> bool {
    let name = program.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
    ["mpirun", "mpiexec", "orterun", "oshrun", "prterun"]
        .iter()
        .any(|start| name.starts_with(start.as_bytes()))
}

/// The variables that softib set and should now remove, because they conflict with the user's later choices.
pub fn withdrawn(variables: &Variables, command: &[OsString]) -> Vec<String> {
    let folder = preloads(variables).0.first().and_then(|library| library.parent());
    let changes = folder.into_iter().flat_map(|folder| changes(folder, None, variables, command));
    changes.filter_map(|(name, value)| value.is_none().then_some(name)).collect()
}

/// What to change in `inherited` for a command on a host of the fabric in `folder`. `earlier_folder` is
/// that of the fabric which the inherited variables were made for, if any.
pub fn changes(
    folder: &Path,
    earlier_folder: Option<&Path>,
    inherited: &Variables,
    command: &[OsString],
) -> Vec<Change> {
    let mut users = inherited.clone();
    let mut changes = Vec::new();
    for name in set_by_softib(earlier_folder.unwrap_or(folder), inherited) {
        users.remove(OsStr::new(name));
        changes.push((name, None));
    }
    let choices = UsersChoices::read(&users, command);
    let wanted = SETTINGS.iter().filter(|setting| setting.is_wanted(&choices));
    let wanted: Vec<_> = wanted.flat_map(|setting| setting.variables).collect();
    let names: Vec<_> = wanted.iter().map(|(name, _)| *name).collect();
    changes.retain(|(name, _)| !names.contains(name));
    changes.extend(wanted.iter().map(|(name, value)| (*name, Some(value.text(folder)))));
    changes.push((OURS_VARIABLE, Some(names.join(",").into())));
    changes.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

/// The variables that still have the values which softib gave them, on a host of the fabric in `folder`.
pub fn set_by_softib(folder: &Path, variables: &Variables) -> Vec<&'static str> {
    let listed = variables.get(OsStr::new(OURS_VARIABLE)).and_then(|list| list.to_str()).unwrap_or_default();
    let is_ours = |(name, value): &&(&str, Value)| {
        listed.split(',').any(|ours| ours == *name)
            && variables.get(OsStr::new(name)) == Some(&value.text(folder))
    };
    SETTINGS.iter().flat_map(|setting| setting.variables).filter(is_ours).map(|(name, _)| *name).collect()
}

impl Setting {
    fn is_wanted(&self, choices: &UsersChoices<'_>) -> bool {
        let applies = match self.applies {
            When::Always => true,
            When::AsRoot => rustix::process::geteuid().is_root(),
            When::InBatchJob => ["SLURM_JOBID", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"]
                .iter()
                .any(|name| choices.sets(name)),
        };
        let mut names = self.variables.iter().map(|(name, _)| name).chain(self.also_chosen_by);
        applies
            && !names.any(|name| choices.sets(name))
            && !self.conflicts.iter().any(|option| choices.command_has(option))
    }
}

impl Value {
    fn text(&self, folder: &Path) -> OsString {
        match self {
            Text(text) => text.into(),
            InFabricsFolder(path) => folder.join(path).into(),
        }
    }
}

//! The settings that a user has made: in the environment, in Open MPI's files, and on the command line.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::Variables;
use crate::settings_file;

const MCA_PREFIXES: [&str; 2] = ["OMPI_MCA_", "PRTE_MCA_"];
const FILES_AT_HOME: [&str; 2] = [".openmpi/mca-params.conf", ".prte/mca-params.conf"];
/// Variables and options whose value is a list of files of parameters.
const FILE_VARIABLES: [&str; 3] = [
    "OMPI_MCA_mca_base_param_files",
    "OMPI_MCA_mca_base_param_file_prefix",
    "OMPI_MCA_mca_base_envar_file_prefix",
];
const FILE_OPTIONS: [&str; 5] = ["-tune", "--tune", "-am", "--am", "mca_base_param_files"];

pub struct UsersChoices<'a> {
    variables: &'a Variables,
    /// The names of the parameters in the user's files.
    parameters: BTreeSet<String>,
    /// The command's words, in lower case. Arguments are split at spaces too, so that the text of `sh -c` counts.
    words: Vec<String>,
}

impl<'a> UsersChoices<'a> {
    pub fn read(variables: &'a Variables, command: &[OsString]) -> Self {
        let command = command.join(" ".as_ref());
        let command = command.to_string_lossy();
        let words: Vec<_> = command.split_whitespace().collect();
        let variable = |name| variables.get(OsStr::new(name));

        let at_home = variable("HOME")
            .into_iter()
            .flat_map(|home| FILES_AT_HOME.map(|file| Path::new(home).join(file)));
        let in_variables = FILE_VARIABLES.into_iter().filter_map(|name| variable(name)?.to_str());
        let in_options = words.windows(2).filter(|pair| FILE_OPTIONS.contains(&pair[0])).map(|pair| pair[1]);
        let named = in_variables.chain(in_options).flat_map(|list| list.split([',', ':'])).map(PathBuf::from);

        let mut parameters = BTreeSet::new();
        // Reading a pipe would take its text from the launcher.
        for text in
            at_home.chain(named).filter(|file| file.is_file()).flat_map(|file| settings_file::read(&file))
        {
            parameters.extend(parameters_in(&text).map(str::to_owned));
        }
        Self { variables, parameters, words: words.iter().map(|word| word.to_lowercase()).collect() }
    }

    /// Whether the user has set a variable, or the parameter that it stands for.
    pub fn sets(&self, variable: &str) -> bool {
        let parameter = MCA_PREFIXES.iter().find_map(|prefix| variable.strip_prefix(prefix));
        self.variables.contains_key(OsStr::new(variable))
            || parameter.is_some_and(|parameter| self.parameters.contains(parameter))
    }

    pub fn command_has(&self, text: &str) -> bool {
        self.words.iter().any(|word| word.contains(text))
    }
}

/// The names of the parameters in a file. A line is `name = value`, or holds any number of `--mca name value`.
pub(crate) fn parameters_in(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| !line.starts_with('#')).flat_map(|line| {
        let words = line.split_whitespace();
        let options =
            words.clone().zip(words.skip(1)).filter(|(option, _)| ["-mca", "--mca"].contains(option));
        let assigned = line.split_once('=').filter(|_| !line.starts_with('-')).map(|(name, _)| name.trim());
        options.map(|(_, name)| name).chain(assigned)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_a_line_name_parameters() {
        let text = "# old = 1\n  pml=ob1\r\nbtl = tcp,self # why\n-x A=b --mca osc sm -mca mtl ofi\n\nstray";
        assert_eq!(Vec::from_iter(parameters_in(text)), ["pml", "btl", "osc", "mtl"]);
    }
}

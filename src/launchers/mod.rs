//! What lets MPI's launchers start ranks on a fabric's hosts.

pub mod defaults;
pub mod remote_shell;
mod users_choices;

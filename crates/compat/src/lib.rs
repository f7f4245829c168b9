//! All that softib does in a process for the sake of one named program: MPI's launchers, Open MPI, UCX, OpenSM,
//! rping and wheels that bundle libibverbs. The rest of the preload library knows none of them.

pub mod event_reader;
pub mod launchers;
pub mod opensm;
pub mod paths;
pub mod rxe_provider;
mod settings_file;
mod site_settings;

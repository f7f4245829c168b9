//! Stock MPI libraries and their launchers on a fabric, judged by their results and by the ports' counters.
//!
//! The tests under `conda::` are ignored unless asked for, as `make test-conda` does.

mod conda;
mod launchers;
mod openshmem;
mod recording;
mod remote_shell;
mod results;
mod settings;

//! The MPI libraries that are tried.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use crate::support::{compile, program, run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    OpenMpi,
    Mpich,
    /// From conda-forge, as is the next.
    Mvapich,
    OpenMpi5,
}

impl Library {
    pub fn mpirun(self) -> String {
        self.tool("mpirun")
    }

    /// Our own program, in `c/`.
    pub fn check(self) -> String {
        self.build("check", "mpi/c")
    }

    pub fn build(self, name: &str, folder: &str) -> String {
        let shown = run(Command::new(self.tool("mpicc")).arg("-show")).success().stdout;
        let flags: Vec<_> = shown.split_whitespace().skip(1).collect();
        compile(&format!("{name}-{self:?}"), &[folder], &flags)
    }

    /// Debian gives the plain names to whichever library the administrator prefers.
    fn tool(self, name: &str) -> String {
        match self {
            Self::OpenMpi => program(&format!("{name}.openmpi")),
            Self::Mpich => program(&format!("{name}.mpich")),
            Self::Mvapich => in_conda(&format!("mvapich/bin/{name}")),
            Self::OpenMpi5 => in_conda(&format!("openmpi/bin/{name}")),
        }
    }
}

/// One of MVAPICH's OSU benchmarks, such as `pt2pt/osu_bw`.
pub fn osu(name: &str) -> String {
    in_conda(&format!("mvapich/libexec/osu-micro-benchmarks/mpi/{name}"))
}

pub fn in_conda(file: &str) -> String {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("target/conda").join(file);
    assert!(path.exists(), "{} is missing; `make test-conda` fetches it", path.display());
    path.into_os_string().into_string().unwrap()
}

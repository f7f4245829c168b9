//! Advice about regions that are paged on demand.

use rustix::io::Errno;
use softib_sys::maps;

use super::Keys;
use crate::rules::keys::{Claim, KeyFault, KeyLookup};
use crate::verbs::{Access, PdHandle, Prefetch, Sge, VerbError};
use crate::words::Count;

impl Keys {
    /// Faults pages in before a request needs them. The errors are those of Linux's mlx5 driver, which
    /// reports a page that cannot be had only to a caller that waits.
    pub fn prefetch(&self, pd: PdHandle, kind: Prefetch, waits: bool, sges: &[Sge]) -> Result<(), VerbError> {
        let write = kind == Prefetch::ForWriting;
        let needs = Access::ON_DEMAND | if write { Access::LOCAL_WRITE } else { Access::empty() };
        for sge in sges {
            let claim = Claim::local(*sge, pd, needs);
            let granted = self.device.own.check(&claim).map_err(|fault| {
                let is_on_demand = self
                    .device
                    .own
                    .grant(claim.key)
                    .is_ok_and(|grant| grant.access.contains(Access::ON_DEMAND));
                let errno = match fault {
                    // Suites written for Soft-RoCE allow only its answer, which is that it does not page.
                    KeyFault::Lacks(_) if !is_on_demand && self.device.view.is_ethernet() => Errno::OPNOTSUPP,
                    KeyFault::Lacks(_) if !is_on_demand => Errno::NOENT,
                    KeyFault::Lacks(_) | KeyFault::OtherDomain => Errno::PERM,
                    KeyFault::Range { .. } => Errno::FAULT,
                    _ => Errno::NOENT,
                };
                VerbError::new(errno, format!("it was to prefetch {}", fault.explain(&claim)))
            })?;
            let span = granted.span();
            let range = span.address..span.end();
            if kind != Prefetch::WithoutFaults && !maps::fault_in(range, write) && waits {
                let need = if write { "writable" } else { "readable" };
                let why =
                    format!("not all of the {} bytes at {:#x} are {need}", Count(span.length), span.address);
                return Err(VerbError::new(Errno::FAULT, why));
            }
        }
        Ok(())
    }
}

//! Memory windows, which give a peer part of a region for a while.

use softib_wire::transport::Qpn;

use super::Keys;
use super::revocation::withdraw;
use super::table::{KeyTable, Window};
use crate::rules::keys::{Grant, KeyLookup};
use crate::table::lock;
use crate::verbs::{Access, Binding, MwHandle, PdHandle, Rkey, VerbError, WindowKind};
use crate::words::{Count, counted};

impl Keys {
    /// Returns the handle and the first rkey.
    pub fn alloc_window(&self, pd: PdHandle, kind: WindowKind) -> Result<(MwHandle, Rkey), VerbError> {
        let pd = self.domains.refer_to(pd)?;
        let mut keys = lock(&self.table);
        let key = keys.allocate(&self.device)?;
        keys.windows.insert(MwHandle(key.index()), Window { key, pd, kind });
        Ok((MwHandle(key.index()), Rkey(key)))
    }

    pub fn dealloc_window(&self, handle: MwHandle) -> Result<(), VerbError> {
        let mut keys = lock(&self.table);
        let window = keys.windows.remove(&handle).ok_or_else(|| VerbError::unknown(handle))?;
        withdraw(&self.device, window.key);
        keys.release(window.key);
        Ok(())
    }

    /// Carries out a bind that was posted to a QP (IBA 10.6.7.2), or says why it cannot be.
    pub(crate) fn bind_window(&self, binding: &Binding, pd: PdHandle, qpn: Qpn) -> Result<(), String> {
        let mut keys = lock(&self.table);
        let window = find(&mut keys, binding.window_rkey, pd)?;
        match (window.kind, binding.kind) {
            (WindowKind::Type1, WindowKind::Type2) => {
                return Err("a type 1 window is bound by ibv_bind_mw".into());
            }
            (WindowKind::Type2, WindowKind::Type1) => {
                return Err("a type 2 window is bound by a work request".into());
            }
            (WindowKind::Type2, _) if self.device.own.grant(window.key).is_ok() => {
                return Err("the type 2 window is still bound; invalidate it first".into());
            }
            (WindowKind::Type2, _) if binding.length == 0 => {
                return Err("a type 2 window cannot be bound to 0 bytes".into());
            }
            _ => {}
        }
        let grant = (binding.length != 0).then(|| self.window_grant(binding, pd, qpn)).transpose()?;
        withdraw(&self.device, window.key);
        // Only the tag is the program's to choose.
        window.key = window.key.with_tag(binding.new_rkey.0.tag());
        if let Some(grant) = grant {
            let changes = self.device.own.look_up(binding.region_lkey.0).map(|(_, changes)| changes);
            self.publish(window.key, &grant, changes.unwrap_or_default());
        }
        Ok(())
    }

    fn window_grant(&self, binding: &Binding, pd: PdHandle, qpn: Qpn) -> Result<Grant, String> {
        let region = self.device.own.grant(binding.region_lkey.0).ok().filter(|region| !region.is_window);
        let region = region.ok_or_else(|| format!("{} is not a registered region's", binding.region_lkey))?;
        if region.pd != pd {
            return Err("the region and the QP belong to different protection domains".into());
        }
        let needs = if binding.access.needs_local_write() {
            Access::MW_BIND | Access::LOCAL_WRITE
        } else {
            Access::MW_BIND
        };
        if !region.access.contains(needs) {
            return Err(format!("the region was registered without {}", needs - region.access));
        }
        let address = region.locate(binding.address, binding.length).map_err(|_| {
            let offset = Count(i128::from(binding.address) - i128::from(region.iova));
            format!(
                "{} at offset {offset} do not fit a {}-byte region",
                counted(binding.length, "byte"),
                Count(region.length)
            )
        })?;
        Ok(Grant {
            pd,
            access: binding.access & Access::REMOTE | region.access & Access::ON_DEMAND,
            iova: if binding.access.contains(Access::ZERO_BASED) { 0 } else { binding.address },
            length: binding.length,
            address,
            region: region.region,
            is_window: true,
            qpn: (binding.kind == WindowKind::Type2).then_some(qpn),
        })
    }

    /// Carries out a local invalidate, or says why it cannot be.
    pub(crate) fn invalidate_window(&self, rkey: Rkey, pd: PdHandle) -> Result<(), String> {
        let mut keys = lock(&self.table);
        match find(&mut keys, rkey, pd)? {
            Window { kind: WindowKind::Type1, .. } => {
                Err("a type 1 window is invalidated by binding it to 0 bytes".into())
            }
            window if window.key != rkey.0 => {
                Err(format!("the window's rkey is {:#x}, not {:#x}", window.key.0, rkey.get()))
            }
            _ => {
                withdraw(&self.device, rkey.0);
                Ok(())
            }
        }
    }
}

fn find(keys: &mut KeyTable, rkey: Rkey, pd: PdHandle) -> Result<&mut Window, String> {
    match keys.windows.get_mut(&MwHandle(rkey.0.index())) {
        None => Err(format!("{rkey} is not a memory window's")),
        Some(window) if window.pd.handle != pd => {
            Err("the window and the QP belong to different protection domains".into())
        }
        Some(window) => Ok(window),
    }
}

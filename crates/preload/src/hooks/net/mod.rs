//! Hooks that give a host its own name, interfaces and addresses.

mod address;
mod hostent;
pub(super) mod interfaces;
mod messages;
mod names;
pub(super) mod netlink;
pub(super) mod sdp;
mod sockets;

use softib_hostnet::{Host, Network};

use crate::process::{as_system_call, host};

/// Every hook here asks through this, and leaves the call alone on `None`.
fn on_host<T>(work: impl FnOnce(&'static Host) -> Option<T>) -> Option<T> {
    as_system_call(None, || work(host()?))
}

fn on_network<T>(work: impl FnOnce(&'static Network) -> Option<T>) -> Option<T> {
    on_host(|host| work(host.network()?))
}

/// For what the kernel does itself once a host has a network namespace.
fn on_steered_host<T>(work: impl FnOnce(&'static Host) -> Option<T>) -> Option<T> {
    on_host(|host| if host.has_namespaces { None } else { work(host) })
}

fn on_steered_network<T>(work: impl FnOnce(&'static Network) -> Option<T>) -> Option<T> {
    on_steered_host(|host| work(host.network()?))
}

/// Defines hooks. In each body, the name after `else` calls the next definition.
macro_rules! intercept {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty, else $real:ident $body:block)*) => {
        $(
            $crate::hooks::next_of!($name);

            #[unsafe(no_mangle)]
            unsafe extern "C-unwind" fn $name($($argument: $type),*) -> $result {
                // SAFETY: the arguments are the caller's own, and so are as the function's manual
                // requires. The next definition has the same signature.
                unsafe {
                    let $real = |$($argument: $type),*| {
                        $crate::hooks::next!($name::NEXT, fn($($type),*) -> $result, $($argument),*)
                    };
                    $body
                }
            }
        )*
    };
}
use intercept;

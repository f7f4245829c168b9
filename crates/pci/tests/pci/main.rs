//! Both transports, serving a small function to clients in this process.

mod proxy;
mod random;
mod rig;
mod vfio_user;

mod agents;
mod forwarding;
mod rig;
mod view;

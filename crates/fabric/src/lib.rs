//! Live state of switches and ports, forwarding, and the agents that answer MADs.

//! Passes copies of packets on to the commands that capture them. One that falls behind loses packets, and
//! holds nobody up.

use std::collections::VecDeque;

use anyhow::Result;
use softib_control::capture::Event;
use softib_control::opening::OpenCapture;
use softib_control::packets::packetful;
use softib_fabric::{Fabric, Frame};
use softib_topo::NodeId;

use crate::env::Env;
use crate::sessions::{Role, SessionId};

/// The most bytes kept for a capture that is behind. Each packet counts with its overhead.
const MAX_BEHIND: usize = 128 << 20;
const OVERHEAD: usize = 128;

/// The captures that are under way.
#[derive(Default)]
pub struct Captures(Vec<Capture>);

#[derive(Default)]
struct Capture {
    /// None until a command takes up the capture that began with the fabric.
    session: Option<SessionId>,
    /// The nodes whose packets are captured, or `None` for all.
    nodes: Option<Vec<NodeId>>,
    waiting: VecDeque<Frame>,
    waiting_bytes: usize,
    lost: u64,
    is_ending: bool,
}

impl Capture {
    fn takes(&self, node: NodeId) -> bool {
        !self.is_ending && self.nodes.as_ref().is_none_or(|nodes| nodes.contains(&node))
    }
}

impl Captures {
    /// Starts with one capture, of all nodes, which the first command to ask takes up.
    pub fn from_start() -> Self {
        Self(vec![Capture::default()])
    }

    pub fn handle_frames(&mut self, frames: Vec<Frame>) {
        for frame in frames {
            let size = frame.bytes.len() + OVERHEAD;
            for capture in &mut self.0 {
                match frame.nodes.iter().any(|&node| capture.takes(NodeId(node))) {
                    true if capture.waiting_bytes + size > MAX_BEHIND => capture.lost += 1,
                    true => {
                        capture.waiting_bytes += size;
                        capture.waiting.push_back(frame.clone());
                    }
                    false => {}
                }
            }
        }
    }

    pub fn handle_open(
        &mut self,
        env: &mut Env,
        id: SessionId,
        OpenCapture { hosts }: OpenCapture,
    ) -> Result<()> {
        let mut nodes = Vec::new();
        for name in hosts {
            nodes.extend(env.cluster.hosts.find(&name)?.1.devices.iter().map(|device| device.node));
        }
        env.sessions.set_role(id, Role::Capture);
        let nodes = Some(nodes).filter(|nodes| !nodes.is_empty());
        match self.0.iter_mut().find(|capture| capture.session.is_none()) {
            Some(early) => early.session = Some(id),
            None => self.0.push(Capture { session: Some(id), nodes, ..Capture::default() }),
        }
        self.choose_captured_nodes(&mut env.cluster.fabric);
        Ok(())
    }

    /// Ends a capture. Its command still gets the packets that are waiting.
    pub fn handle_end(&mut self, fabric: &mut Fabric, id: SessionId) {
        self.collect_mads(fabric);
        self.0.iter_mut().for_each(|capture| capture.is_ending |= capture.session == Some(id));
        self.choose_captured_nodes(fabric);
    }

    pub fn handle_close(&mut self, fabric: &mut Fabric, id: SessionId) {
        self.0.retain(|capture| capture.session != Some(id));
        self.choose_captured_nodes(fabric);
    }

    /// Sends each capture as much as its socket takes. Room in a full one wakes the daemon.
    pub fn send_frames(&mut self, env: &mut Env) {
        self.collect_mads(&mut env.cluster.fabric);
        self.0.retain_mut(|capture| {
            let Some(id) = capture.session else { return true };
            while env.sessions.flush_one(id) {
                let frames = packetful(&mut capture.waiting);
                capture.waiting_bytes -=
                    frames.iter().map(|frame| frame.bytes.len() + OVERHEAD).sum::<usize>();
                let is_empty = frames.is_empty();
                if !is_empty || capture.lost != 0 {
                    let (lost, behind) = (std::mem::take(&mut capture.lost), capture.waiting.len() as u64);
                    env.sessions.send(id, Event::Frames { frames, lost, behind });
                }
                if is_empty {
                    capture.is_ending.then(|| env.sessions.send(id, Event::Ended));
                    return !capture.is_ending;
                }
            }
            true
        });
    }

    fn collect_mads(&mut self, fabric: &mut Fabric) {
        let (frames, missed) = fabric.take_frames();
        self.0.iter_mut().for_each(|capture| capture.lost += missed);
        self.handle_frames(frames);
    }

    fn choose_captured_nodes(&self, fabric: &mut Fabric) {
        fabric.capture(|node| self.0.iter().any(|capture| capture.takes(node)));
    }
}

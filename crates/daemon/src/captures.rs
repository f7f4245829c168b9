//! Passes copies of packets on to the commands that capture them. One that falls behind loses packets, and
//! holds nobody up.

use std::collections::VecDeque;

use anyhow::{Context, Result};
use softib_control::{self as control, Reply};
use softib_fabric::Frame;
use softib_topo::NodeId;

use crate::server::Daemon;
use crate::sessions::{Role, SessionId};

/// What is kept for a capture that is behind. Each packet counts with what it takes to keep it.
const MAX_BEHIND: usize = 128 << 20;
const OVERHEAD: usize = 128;

#[derive(Default)]
pub struct Captures(Vec<Capture>);

#[derive(Default)]
struct Capture {
    /// None until a command takes up the capture that began with the fabric.
    session: Option<SessionId>,
    /// None for all.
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
    pub fn from_start() -> Self {
        Self(vec![Capture::default()])
    }

    pub fn add(&mut self, frames: Vec<Frame>) {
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
}

impl Daemon {
    pub(crate) fn start_capture(&mut self, id: SessionId, hosts: &[String]) -> Result<Reply> {
        let mut nodes = Vec::new();
        for name in hosts {
            nodes.extend(self.hosts.find(name)?.1.devices.iter().map(|device| device.node));
        }
        self.sessions.get(id).context("the session is closed")?.role = Role::Capture;
        let nodes = Some(nodes).filter(|nodes| !nodes.is_empty());
        match self.captures.0.iter_mut().find(|capture| capture.session.is_none()) {
            Some(early) => early.session = Some(id),
            None => self.captures.0.push(Capture { session: Some(id), nodes, ..Capture::default() }),
        }
        self.choose_captured_nodes();
        Ok(Reply::Done)
    }

    /// Its command still gets what is waiting.
    pub(crate) fn end_capture(&mut self, id: SessionId) {
        self.collect_mads();
        self.captures.0.iter_mut().for_each(|capture| capture.is_ending |= capture.session == Some(id));
        self.choose_captured_nodes();
    }

    pub(crate) fn forget_capture(&mut self, id: SessionId) {
        self.captures.0.retain(|capture| capture.session != Some(id));
        self.choose_captured_nodes();
    }

    /// Keeps one reply queued for each capture that has more to come, so that room in its socket wakes the daemon.
    pub(crate) fn feed_captures(&mut self) {
        self.collect_mads();
        self.captures.0.retain_mut(|capture| {
            let Some(id) = capture.session else { return true };
            while self.sessions.flush_one(id)
                && let Some(session) = self.sessions.get(id)
            {
                let frames = control::packetful(&mut capture.waiting);
                capture.waiting_bytes -=
                    frames.iter().map(|frame| frame.bytes.len() + OVERHEAD).sum::<usize>();
                let is_empty = frames.is_empty();
                if !is_empty || capture.lost != 0 {
                    let (lost, behind) = (std::mem::take(&mut capture.lost), capture.waiting.len() as u64);
                    session.queue(Reply::Frames { frames, lost, behind });
                }
                if is_empty {
                    capture.is_ending.then(|| session.queue(Reply::Done));
                    return !capture.is_ending;
                }
            }
            true
        });
    }

    fn collect_mads(&mut self) {
        let (frames, missed) = self.fabric.take_frames();
        self.captures.0.iter_mut().for_each(|capture| capture.lost += missed);
        self.captures.add(frames);
    }

    fn choose_captured_nodes(&mut self) {
        self.fabric.capture(|node| self.captures.0.iter().any(|capture| capture.takes(node)));
    }
}

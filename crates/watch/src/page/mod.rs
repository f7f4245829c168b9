//! What each address of the server gives: the page's files, the JSON that it reads, and the metrics.
//!
//! The page names a node by its GUID, which outlasts this process. Only what it draws goes by position in the picture,
//! and comes with the picture's version.

mod details;
mod route;
mod state;

use std::borrow::Cow;
use std::time::Instant;

use serde_json::{Value, json};
use softib_topo::End;
use softib_wire::{Guid, PortState};

use crate::model::{Model, Place};
use crate::{Monitor, metrics};

macro_rules! scripts {
    ($($name:literal)*) => {
        &[$((concat!("/", $name, ".js"), include_str!(concat!("../../page/", $name, ".js")))),*]
    };
}

const SCRIPTS: &[(&str, &str)] = scripts! {
    "cables" "chart" "details" "dom" "fabric" "format" "health" "labels" "layout" "main" "painter" "picture" "pointer"
    "route" "search" "selection" "server" "status"
};

/// The URL paths whose answers grow with the fabric. Asking for one changes nothing, so clients can share an answer.
pub const COSTLY_PATHS: [&str; 3] = ["/metrics", "/topology", "/state"];

/// The body of an HTTP response, and its media type.
pub struct Answer {
    pub media_type: &'static str,
    pub body: Cow<'static, str>,
}

/// The answer for a URL path, or `None` if there is nothing at that path.
pub fn answer(monitor: &mut Monitor, path: &str, now: Instant) -> Option<Answer> {
    const JSON: &str = "application/json";
    let (media_type, body) = match path.split('/').collect::<Vec<_>>()[..] {
        ["", ""] => ("text/html; charset=utf-8", include_str!("../../page/index.html").into()),
        ["", "style.css"] => ("text/css; charset=utf-8", include_str!("../../page/style.css").into()),
        ["", "metrics"] => ("text/plain; version=0.0.4; charset=utf-8", metrics::render(monitor, now).into()),
        ["", "topology"] => (JSON, monitor.picture.json.clone().into()),
        ["", "state"] => (JSON, state::of(monitor, now).to_string().into()),
        ["", "node", guid] => {
            let guid = Guid(u64::from_str_radix(guid.strip_prefix("0x")?, 16).ok()?);
            (JSON, details::of(&monitor.model, guid, now).to_string().into())
        }
        ["", "path", ends] => (JSON, route::between(monitor, ends.split_once(',')?, now).to_string().into()),
        _ => ("text/javascript; charset=utf-8", SCRIPTS.iter().find(|script| script.0 == path)?.1.into()),
    };
    Some(Answer { media_type, body })
}

/// What the page needs to name a node or a port, and to choose it.
fn reference(model: &Model, place: impl Into<Place>) -> Value {
    let Place { node, port } = place.into();
    json!({ "guid": model.node(node).info.guid.to_string(), "name": model.name(node), "port": port })
}

/// Bytes a second, out of this end and into it, by whichever end has counted more.
fn load(model: &Model, end: End) -> [f64; 2] {
    let ([out, back], far) =
        (model[end].history.load, model[end].peer.map_or([0.0; 2], |peer| model[peer].history.load));
    if model.link_state(end) == Some(PortState::Active) {
        [out.max(far[1]), back.max(far[0])]
    } else {
        [0.0; 2]
    }
}

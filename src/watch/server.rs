//! The web server. It only reads, and answers only to names that are its own, so that a page from elsewhere
//! cannot reach it by rebinding a name.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{io, thread};

use anyhow::{Context, Result, anyhow};
use softib_topo::quoted;
use softib_watch::{Answer, Monitor};
use tiny_http::{Header, Method, Request, Response};

use crate::tell;

/// A client that is slow to read holds one up.
const WORKERS: usize = 8;
const HEADERS: [(&str, &str); 3] = [
    ("Content-Security-Policy", "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
];

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    names: Vec<String>,
}

impl Server {
    pub fn bind(listen: &str, mut names: Vec<String>) -> Result<Self> {
        let loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let port = listen.strip_prefix("localhost:").or(listen.strip_prefix(':')).unwrap_or(listen).parse();
        let wanted: SocketAddr = port.map(loopback).or_else(|_| listen.parse()).map_err(|_| {
            anyhow!(
                "--listen {} is neither a port nor an address with one, such as 127.0.0.1:9615",
                quoted(listen)
            )
        })?;
        let listener = TcpListener::bind(wanted)
            .with_context(|| format!("cannot listen on {wanted}; choose another with --listen"))?;
        names.push("localhost".to_owned());
        if !wanted.ip().is_loopback() {
            names.push(rustix::system::uname().nodename().to_string_lossy().into_owned());
            tell(format_args!(
                "warning: whoever can reach {wanted} can see the fabric; there is no password"
            ));
        }
        Ok(Self { address: listener.local_addr()?, listener, names })
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    /// Returns at once, and leaves threads to answer. The library accepts nothing after an error, which goes to
    /// `failure`.
    pub fn serve(self, monitor: &Arc<Mutex<Monitor>>, failure: &Sender<io::Error>) -> Result<()> {
        // Or a response's last part would wait for the client's delayed acknowledgement.
        rustix::net::sockopt::set_tcp_nodelay(&self.listener, true)?;
        let server = tiny_http::Server::from_listener(self.listener, None).map_err(|error| anyhow!(error))?;
        let shared = Arc::new((server, self.names, self.address.ip().is_loopback()));
        for _ in 0..WORKERS {
            let (shared, monitor, failure) = (shared.clone(), monitor.clone(), failure.clone());
            thread::Builder::new().spawn(move || {
                let (server, names, is_local) = &*shared;
                loop {
                    match server.recv() {
                        Ok(request) => respond(request, &monitor, |host| is_own(host, names, *is_local)),
                        Err(error) => return failure.send(error),
                    }
                }
            })?;
        }
        Ok(())
    }
}

fn respond(request: Request, monitor: &Mutex<Monitor>, is_own: impl Fn(&str) -> bool) {
    let plain =
        |status: u16, text: &'static str| (status, Answer { media_type: "text/plain", body: text.into() });
    let hosts: Vec<_> = request.headers().iter().filter(|header| header.field.equiv("Host")).collect();
    let path = request.url().split('?').next().unwrap_or_default();
    let (status, Answer { media_type, body }) = match request.method() {
        _ if !matches!(hosts[..], [host] if is_own(host.value.as_str())) => {
            plain(403, "softib watch does not answer to this host name; add it with --allow-host\n")
        }
        Method::Get | Method::Head => softib_watch::answer(&mut super::lock(monitor), path, Instant::now())
            .map_or(plain(404, "there is no such page; try / or /metrics\n"), |answer| (200, answer)),
        _ => plain(405, "softib watch only reads\n"),
    };
    let mut response =
        Response::from_data(body.into_owned()).with_status_code(status).with_chunked_threshold(usize::MAX);
    let headers = HEADERS.into_iter().chain([("Content-Type", media_type), ("Allow", "GET, HEAD")]);
    headers
        .filter_map(|(name, value)| Header::from_bytes(name, value).ok())
        .for_each(|it| response.add_header(it));
    let _ = request.respond(response);
}

/// Any port will do, since a tunnel may have another.
fn is_own(host: &str, names: &[String], is_local: bool) -> bool {
    let name =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    let address =
        name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name).parse::<IpAddr>();
    names.iter().any(|own| own.eq_ignore_ascii_case(name))
        || address.is_ok_and(|it| !is_local || it.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_names_are_answered() {
        let names = ["localhost".to_owned()];
        for host in ["localhost", "LOCALHOST:80", "127.0.0.1:9615", "[::1]:9615", "[::1]"] {
            assert!(is_own(host, &names, true), "{host}");
        }
        for host in
            ["", "example.test", "localhost.example.test", "127.0.0.1.example.test:80", "localhost:80@a.test"]
        {
            assert!(!is_own(host, &names, true) && !is_own(host, &names, false), "{host}");
        }
        assert!(!is_own("192.0.2.1:9615", &names, true) && is_own("192.0.2.1:9615", &names, false));
    }
}

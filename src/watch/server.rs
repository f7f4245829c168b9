//! The web server. It only reads, and answers only to names that are its own, so that a page from elsewhere
//! cannot reach it by rebinding a name.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, anyhow};
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustix::net::sockopt;
use softib_topo::quoted;
use softib_watch::{Answer, Monitor};
use tokio::net::TcpStream;
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

use super::answers::{Answers, Gone};
use super::clients::{Client, Clients, Sending};
use super::ending::Ending;
use crate::tell;

/// The time allowed for a request's line and headers, and for the wait before the next request.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// What the kernel holds for a client that does not read.
const SEND_BUFFER: usize = 128 << 10;
const BACKLOG: i32 = 4096;
/// How often stalled clients are looked for.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The pause after an error from `accept`, such as a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
const HEADERS: [(&str, &str); 4] = [
    ("Content-Security-Policy", "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"),
    ("X-Content-Type-Options", "nosniff"),
    ("Cache-Control", "no-store"),
    ("Allow", "GET, HEAD"),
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
        rustix::net::listen(&listener, BACKLOG)?;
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

    /// Returns at once, and leaves threads to answer for as long as the process lives.
    pub fn serve(self, monitor: Arc<Mutex<Monitor>>, ending: Arc<Ending>) -> io::Result<()> {
        // Connections inherit both options. Without TCP_NODELAY, a response's end waits for a delayed acknowledgement.
        sockopt::set_tcp_nodelay(&self.listener, true)?;
        sockopt::set_socket_send_buffer_size(&self.listener, SEND_BUFFER)?;
        self.listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(self.listener) })?;
        let is_local = self.address.ip().is_loopback();
        let site = Site { names: self.names, is_local, answers: Answers::start(monitor)?, ending };
        let accept = move || LocalSet::new().block_on(&runtime, site.accept(listener));
        thread::Builder::new().name("server".to_owned()).spawn(accept).map(drop)
    }
}

/// What all connections share.
struct Site {
    names: Vec<String>,
    is_local: bool,
    answers: Answers,
    ending: Arc<Ending>,
}

impl Site {
    async fn accept(self, listener: tokio::net::TcpListener) {
        let (site, clients) = (Rc::new(self), Clients::default());
        for number in 0.. {
            match timeout(CHECK_INTERVAL, listener.accept()).await {
                Ok(Ok((stream, _))) => clients.admit(number, |client| site.clone().converse(stream, client)),
                Ok(Err(_)) => sleep(ACCEPT_PAUSE).await,
                Err(_elapsed) => {}
            }
            clients.drop_stalled(Instant::now());
            // Lets dropped clients close, and new ones be heard, before more are taken in.
            tokio::task::yield_now().await;
        }
    }

    /// Serves one connection. An error concerns only this client, and ends its connection.
    async fn converse(self: Rc<Self>, mut stream: TcpStream, client: Client) {
        // A client that is dropped gets a reset. The kernel would otherwise go on holding what it has not read.
        let _ = sockopt::set_socket_linger(&stream, Some(Duration::ZERO));
        let service = service_fn(|request| {
            let (site, client) = (self.clone(), client.clone());
            async move { Ok::<_, Infallible>(site.respond(request, client).await) }
        });
        let _ = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .half_close(true)
            .title_case_headers(true)
            .serve_connection(TokioIo::new(&mut stream), service)
            .await;
        let _ = sockopt::set_socket_linger(&stream, None);
    }

    async fn respond(&self, request: Request<Incoming>, client: Client) -> Response<Sending> {
        client.note_progress();
        let plain = |status: u16, text: &'static str| {
            (status, Arc::new(Answer { media_type: "text/plain", body: text.into() }))
        };
        let hosts: Vec<_> = request.headers().get_all(HOST).iter().map(|host| host.to_str().ok()).collect();
        let (status, answer) = match *request.method() {
            _ if !matches!(hosts[..], [Some(host)] if is_own(host, &self.names, self.is_local)) => {
                plain(403, "softib watch does not answer to this host name; add it with --allow-host\n")
            }
            Method::GET | Method::HEAD if request.uri().path() == "/stopped" => {
                plain(200, if self.ending.wait().await { "true" } else { "false" })
            }
            Method::GET | Method::HEAD => match self.answers.get(request.uri().path()).await {
                Ok(Some(answer)) => (200, answer),
                Ok(None) => plain(404, "there is no such page; try / or /metrics\n"),
                Err(Gone) => plain(500, "softib watch has failed; start it again\n"),
            },
            _ => plain(405, "softib watch only reads\n"),
        };
        let mut response = Response::builder()
            .status(status)
            .header(CONTENT_TYPE, answer.media_type)
            .header(CONTENT_LENGTH, answer.body.len());
        for (name, value) in HEADERS {
            response = response.header(name, value);
        }
        // A request's body is never read, so nothing can follow it.
        if !request.body().is_end_stream() {
            response = response.header(CONNECTION, "close");
        }
        response.body(client.send(answer)).expect("the status and the headers are constants")
    }
}

/// Parses a value of `--allow-host`. Anything more than a name would match no request.
pub fn host_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && !text.contains(['/', '*', ' ']) && without_port(text) == text;
    is_name
        .then(|| text.to_owned())
        .ok_or("give a whole name alone, with no scheme or port, such as fabric.example.org")
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name)
}

/// Whether a Host header names this server. Any port will do, since a tunnel may have another.
fn is_own(host: &str, names: &[String], is_local: bool) -> bool {
    let name = without_port(host);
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

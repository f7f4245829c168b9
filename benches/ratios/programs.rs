//! Runs each measured program once. Every client has one CPU to itself, and every server another.

use std::process::Command;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::support::pair::{LOOPBACK, Server, free_port, wait_for_listener};
use crate::support::report::perftest_rows;
use crate::support::{Fabric, Output, Process, compile, run};

pub const MIB: u64 = 1 << 20;

/// A figure in perftest's report.
#[derive(Clone, Copy)]
pub enum Column {
    /// Half a round trip, in microseconds.
    MedianLatency,
    MeanLatency,
    /// Messages a second, over the whole run.
    MessageRate,
}

impl Column {
    pub fn in_row(self, row: &[f64]) -> f64 {
        match self {
            Self::MedianLatency => row[4],
            Self::MeanLatency => row[5],
            Self::MessageRate => row[4] * 1e6,
        }
    }
}

/// The time of one call, in microseconds.
pub struct CallTime {
    pub median: f64,
    pub mean: f64,
}

pub struct Programs {
    pub fabric: Fabric,
    pub client_cpu: String,
    pub server_cpu: String,
}

impl Programs {
    /// `None` if this process may use only one CPU.
    pub fn start() -> Option<Self> {
        let [client_cpu, server_cpu] = two_cpus()?;
        Some(Self { fabric: Fabric::up(&[]), client_cpu, server_cpu })
    }

    /// `softib watch`, which reads the fabric whether or not a page is open.
    pub fn watch(&self) -> Process {
        let watcher = Process::spawn(&mut self.fabric.softib(&["watch", "--listen", "0"]));
        watcher.wait_for_stdout("watching");
        watcher
    }

    /// Runs between hosts on different leaves, and checks that the messages crossed the fabric.
    pub fn perftest(&self, program: &str, size: u64, messages: u64, column: Column) -> f64 {
        // An atomic has one size, and its program refuses the option.
        let size_option = if program.contains("atomic") { String::new() } else { format!(" -s {size}") };
        let line = format!("{program} -F{size_option} -n {messages}");
        let end = |host, cpu| {
            let mut command = self.fabric.on(host, &["taskset", "-c", cpu]);
            command.args(line.split(' '));
            command
        };
        // On a busy machine perftest may fail to calibrate its clock, and then prints 0 or inf.
        for _ in 0..5 {
            let before = self.fabric.port("node9 hca0", 1);
            let server = Server::start(&mut end("node9", &self.server_cpu));
            let report = server.serve(&mut end("node1", &self.client_cpu)).client;
            let after = self.fabric.port("node9 hca0", 1);
            assert!(
                (after.rcv_bytes - before.rcv_bytes).max(after.xmit_bytes - before.xmit_bytes)
                    >= size * messages
                    && after.rcv_packets - before.rcv_packets >= messages,
                "the port did not count {messages} messages: it went from {before:?} to {after:?}"
            );

            let row = perftest_rows(&report.stdout).pop().unwrap_or_else(|| panic!("no figures: {report}"));
            let figure = column.in_row(&row);
            if figure.is_normal() {
                return figure;
            }
        }
        panic!("`{line}` cannot calibrate its clock; is the machine busy?");
    }

    /// Half a round trip, in microseconds.
    pub fn ucx_median_latency(&self, size: u64, messages: u64) -> f64 {
        self.ucx("tag_lat", size, messages, "50.0_percentile_lat")
    }

    pub fn ucx_message_rate(&self, size: u64, messages: u64) -> f64 {
        self.ucx("tag_bw", size, messages, "overall_mr")
    }

    fn ucx(&self, test: &str, size: u64, messages: u64, column: &str) -> f64 {
        let end = |cpu| {
            let mut command = pinned(cpu, "ucx_perftest");
            command.env("UCX_TLS", "sm,self");
            command
        };
        let options = format!("-t {test} -s {size} -n {messages} -w {} -f -v", messages / 10);
        let server = Server::start(&mut end(&self.server_cpu));
        let report = server.serve(end(&self.client_cpu).args(options.split(' '))).client;
        let mut lines = report.stdout.lines().skip_while(|line| !line.starts_with("iterations,"));
        let figure = lines.next().zip(lines.next()).and_then(|(names, figures)| {
            names.split(',').zip(figures.split(',')).find(|(name, _)| *name == column)?.1.trim().parse().ok()
        });
        figure.unwrap_or_else(|| panic!("no {column}: {report}"))
    }

    pub fn vm_writev(&self, size: u64, calls: u64) -> CallTime {
        let program = compile("vm_writev", &["../benches/ratios/vm_writev.c"], &["-O2"]);
        let mut command = Command::new(program);
        command.args([&self.client_cpu, &self.server_cpu, &size.to_string(), &calls.to_string()]);
        let printed = run(&mut command).success().stdout;
        let (median, mean) = printed.trim().split_once(' ').unwrap();
        CallTime { median: median.parse().unwrap(), mean: mean.parse().unwrap() }
    }

    /// The median of half a round trip, in microseconds.
    pub fn pipe_latency(&self) -> f64 {
        let program = compile("pipe_lat", &["../benches/ratios/pipe_lat.c"], &["-O2"]);
        run(Command::new(program).args([&self.client_cpu, &self.server_cpu]))
            .success()
            .stdout
            .trim()
            .parse()
            .unwrap()
    }

    /// The mean over a second: half a round trip in nanoseconds, or bytes a second.
    pub fn qperf(&self, test: &str, size: u64) -> f64 {
        // qperf cannot listen on loopback alone, so its server lives only for this one run.
        let port = free_port();
        let listen = ["--listen_port", &port.to_string()];
        let server = Process::spawn(pinned(&self.server_cpu, "qperf").args(listen));
        wait_for_listener(&server, port);
        let options = format!("{LOOPBACK} --unify_units --precision 6 --time 1 --msg_size {size} {test}");
        qperf_figure(run(pinned(&self.client_cpu, "qperf").args(listen).args(options.split(' '))).success())
    }
}

pub fn qperf_figure(report: Output) -> f64 {
    let figure = report.stdout.split_whitespace().skip_while(|word| *word != "=").nth(1);
    figure.and_then(|figure| figure.parse().ok()).unwrap_or_else(|| panic!("no figure: {report}"))
}

fn pinned(cpu: &str, program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", cpu, program]);
    command
}

/// `None` if this process may use only one.
pub fn two_cpus() -> Option<[String; 2]> {
    let allowed = sched_getaffinity(None).unwrap();
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).map(|cpu| cpu.to_string());
    Some([cpus.next()?, cpus.next()?])
}

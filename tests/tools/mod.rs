//! Programs under the sanitizers, valgrind, gdb and strace, with no settings for softib's sake.

mod loans;

use std::process::Command;

use crate::support::{Output, Sandbox, compile_with, run};

const SOURCES: [&str; 3] = ["tools/c", "support/c/lib", "cm/c/lib"];
/// What `c/own_options.c` asks for.
const ASAN_STATUS: i32 = 23;
const TSAN_STATUS: i32 = 66;
const VALGRIND_STATUS: i32 = 9;
const SUPPRESSIONS: &str =
    concat!("--suppressions=", env!("CARGO_MANIFEST_DIR"), "/tests/tools/rdma-core.supp");
const MEMCHECK: [&str; 5] = ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full", SUPPRESSIONS];
/// Otherwise it sleeps for a second if a thread is left at the end.
const TSAN: [&str; 2] = ["env", "TSAN_OPTIONS=atexit_sleep_ms=0"];
const HELGRIND: [&str; 4] = ["valgrind", "-q", "--error-exitcode=9", "--tool=helgrind"];

/// GCC's runtimes are shared libraries, which come after ours. Clang's are in the program, and come before.
fn build(compiler: &str, sanitizers: &str) -> String {
    let option = if sanitizers.is_empty() { "-g".to_owned() } else { format!("-fsanitize={sanitizers}") };
    let flags = [&option, "-O0", "-w", "-libverbs", "-lrdmacm", "-pthread"];
    compile_with(compiler, &format!("tools-{compiler}-{sanitizers}"), &SOURCES, &flags)
}

fn plain() -> String {
    build("gcc", "")
}

/// A program, and the words that go before it.
struct Subject<'a> {
    wrapper: &'a [&'a str],
    program: String,
}

impl Subject<'_> {
    fn bare(program: String) -> Self {
        Self { wrapper: &[], program }
    }

    fn command(&self, sandbox: &Sandbox, case: &str, placement: &str) -> Command {
        let mut command = sandbox.softib(&["run", "--require-traffic", "--"]);
        command.args(self.wrapper).args([&self.program, case, "rc", placement, "node1"]);
        command
    }

    fn play(&self, case: &str, placement: &str) -> Output {
        let sandbox = Sandbox::new();
        // `run` prints them, and the callers judge what it prints.
        sandbox.allow_hazards();
        run(&mut self.command(&sandbox, case, placement))
    }

    #[track_caller]
    fn is_clean(&self, case: &str, placement: &str) {
        let output = self.play(case, placement).success();
        assert!(output.stderr.is_empty(), "{output}");
    }

    /// The report must lead to the function that holds the fault.
    #[track_caller]
    fn reports(&self, case: &str, status: i32, report: &str) {
        let output = self.play(case, "solo").code(status);
        assert!(output.stderr.contains(report) && output.stderr.contains(case), "{output}");
    }
}

fn address_sanitizer(compiler: &str) {
    let subject = Subject::bare(build(compiler, "address,undefined"));
    subject.is_clean("every_transfer", "two_hosts");
    subject.is_clean("threads_hand_over", "solo");
    subject.reports("use_after_free", ASAN_STATUS, "heap-use-after-free");
    subject.reports("freed_send_buffer", ASAN_STATUS, "heap-use-after-free");
    subject.reports("leak", ASAN_STATUS, "detected memory leaks");
    subject.is_clean("receives_stay_posted", "solo");
    subject.is_clean("child_opens_a_device", "solo");
    let overflow = subject.play("signed_overflow", "solo").success();
    assert!(overflow.stderr.contains("signed integer overflow"), "{overflow}");
}

#[test]
fn gccs_address_sanitizer() {
    address_sanitizer("gcc");
}

#[test]
fn clangs_address_sanitizer() {
    address_sanitizer("clang");
}

fn thread_sanitizer(compiler: &str) -> Subject<'static> {
    let subject = Subject { wrapper: &TSAN, program: build(compiler, "thread") };
    subject.is_clean("every_transfer", "two_hosts");
    subject.is_clean("every_transfer", "one_process");
    subject.is_clean("threads_hand_over", "solo");
    subject.reports("data_race", TSAN_STATUS, "unguarded_count");
    subject
}

#[test]
fn gccs_thread_sanitizer() {
    thread_sanitizer("gcc").is_clean("child_opens_a_device", "solo");
}

#[test]
fn clangs_thread_sanitizer() {
    thread_sanitizer("clang");
}

#[test]
fn a_script_may_set_the_sanitizers_options_or_only_default_them() {
    for script in
        [r#"ASAN_OPTIONS=exitcode=42 "$@"; exit"#, r#"ASAN_OPTIONS=${ASAN_OPTIONS-exitcode=42} "$@"; exit"#]
    {
        let subject =
            Subject { wrapper: &["sh", "-c", script, "sh"], program: build("gcc", "address,undefined") };
        subject.reports("use_after_free", 42, "heap-use-after-free");
    }
}

#[test]
fn the_users_own_preload_and_options_are_kept() {
    let runtime = run(Command::new("gcc").arg("-print-file-name=libasan.so")).success().stdout;
    let sandbox = Sandbox::new();
    let mut command = Subject::bare(plain()).command(&sandbox, "freed_send_buffer", "solo");
    let output =
        run(command.env("LD_PRELOAD", runtime.trim()).env("ASAN_OPTIONS", "exitcode=42:detect_leaks=0"));
    assert!(output.code(42).stderr.contains("heap-use-after-free"));
}

#[test]
fn memcheck_takes_received_data_as_initialised() {
    let subject = Subject { wrapper: &MEMCHECK, program: plain() };
    subject.is_clean("every_transfer", "two_hosts");
    subject.is_clean("every_transfer", "extended");
    subject.is_clean("receives_stay_posted", "solo");
    subject.is_clean("child_opens_a_device", "solo");
}

#[test]
fn memcheck_still_reports() {
    let subject = Subject { wrapper: &MEMCHECK, program: plain() };
    subject.reports("use_after_free", VALGRIND_STATUS, "Invalid write");
    subject.reports("freed_send_buffer", VALGRIND_STATUS, "free'd");
    subject.reports("read_beyond_the_message", VALGRIND_STATUS, "uninitialised value");
    subject.reports("length_of_a_write_read", VALGRIND_STATUS, "uninitialised value");
    subject.reports("leak", VALGRIND_STATUS, "definitely lost");
}

#[test]
fn helgrind() {
    let subject = Subject { wrapper: &HELGRIND, program: plain() };
    subject.is_clean("every_transfer", "two_hosts");
    subject.is_clean("threads_hand_over", "solo");
    subject.reports("data_race", VALGRIND_STATUS, "unguarded_count");
}

#[test]
fn gdb_breaks_steps_and_sees_no_signal() {
    let steps = ["break be_requester", "run", "next 8", "step", "backtrace", "continue"];
    let mut wrapper =
        vec!["gdb", "-nx", "-batch", "-return-child-result", "-iex", "set debuginfod enabled off"];
    wrapper.extend(steps.into_iter().flat_map(|step| ["-ex", step]).chain(["--args"]));
    let output =
        Subject { wrapper: &wrapper, program: plain() }.play("every_transfer", "two_hosts").success();
    for expected in ["Breakpoint 1, be_requester", "in case_every_transfer", "exited normally"] {
        assert!(output.stdout.contains(expected), "{output}");
    }
    assert!(!output.stdout.contains("received signal"), "{output}");
}

#[test]
fn strace_follows_both_ends() {
    let subject =
        Subject { wrapper: &["strace", "-f", "-qq", "-e", "trace=process_vm_writev"], program: plain() };
    let output = subject.play("every_transfer", "two_hosts").success();
    assert!(output.stderr.contains("process_vm_writev("), "{output}");
    assert!(
        output.stderr.lines().all(|line| !line.contains("--- SIG") || line.contains("SIGCHLD")),
        "{output}"
    );
}

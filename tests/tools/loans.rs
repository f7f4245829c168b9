//! Each tool reports a program that touches a buffer of the adapter's, and leaves a correct one alone.

use super::{ASAN_STATUS, HELGRIND, MEMCHECK, Subject, TSAN, TSAN_STATUS, VALGRIND_STATUS, build, plain};
use crate::support::{Output, Sandbox, run};

const SHARING: &str = "buffers_are_shared_rightly";

impl Subject<'_> {
    fn play_strictly(&self, case: &str) -> Output {
        let sandbox = Sandbox::new();
        sandbox.allow_hazards();
        let mut command = sandbox.softib(&["run", "--strict", "--", "env", "TEST_IS_STRICT=1"]);
        run(command.args(self.wrapper).args([&self.program, case, "rc", "solo", "node1"]))
    }

    #[track_caller]
    fn allows_sharing(&self) {
        self.is_clean(SHARING, "solo");
        let output = self.play_strictly(SHARING).success();
        assert!(output.stderr.is_empty(), "{output}");
    }

    #[track_caller]
    fn reports_changed_sources(&self, status: i32, report: &str) {
        let (repeated, once) = ("source_changed_repeatedly", "source_changed_once_on_each_qp");
        let output = self.play(repeated, "solo").code(status);
        assert_made_in(&output, report, repeated);
        assert!(output.stderr.contains("had its source changed"), "{output}");
        assert_made_in(&self.play_strictly(once).code(status), report, once);
    }

    #[track_caller]
    fn draws_hazard(&self, case: &str, hazard: &str) {
        let output = self.play(case, "solo");
        assert!(output.stderr.contains(hazard), "{output}");
    }

    #[track_caller]
    fn finds_a_stale_key(&self) {
        self.draws_hazard("key_used_after_munmap", "unmapped after it was registered");
    }

    #[track_caller]
    fn reports_touched_results(&self, status: i32, [read, write]: [&str; 2]) {
        for (case, report) in [("result_read_early", read), ("atomic_result_overwritten", write)] {
            assert_made_in(&self.play(case, "solo").code(status), report, case);
        }
    }
}

/// The innermost frame, which follows the report's line, is the case's own.
#[track_caller]
fn assert_made_in(output: &Output, report: &str, case: &str) {
    let lines = Vec::from_iter(output.stderr.lines());
    assert!(lines.windows(2).any(|pair| pair[0].contains(report) && pair[1].contains(case)), "{output}");
}

fn address_sanitizer(compiler: &str) {
    let subject = Subject::bare(build(compiler, "address,undefined"));
    subject.allows_sharing();
    subject.reports_touched_results(ASAN_STATUS, ["READ of size 1", "WRITE of size 8"]);
    subject.reports_changed_sources(ASAN_STATUS, "WRITE of size 1");
    subject.reports("result_freed_in_flight", ASAN_STATUS, "heap-use-after-free");
    subject.finds_a_stale_key();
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
    subject.allows_sharing();
    subject.reports_touched_results(TSAN_STATUS, ["Previous read of size 1", "Previous write of size 8"]);
    subject.reports_changed_sources(TSAN_STATUS, "Previous write of size 1");
    subject
}

#[test]
fn gccs_thread_sanitizer() {
    thread_sanitizer("gcc").finds_a_stale_key();
}

/// Its `munmap` does not lead to ours, so no key is found stale.
#[test]
fn clangs_thread_sanitizer() {
    thread_sanitizer("clang");
}

fn memcheck() -> Subject<'static> {
    Subject { wrapper: &MEMCHECK, program: plain() }
}

#[test]
fn memcheck_allows_sharing() {
    memcheck().allows_sharing();
}

#[test]
fn memcheck_reports_touched_buffers() {
    memcheck()
        .reports_touched_results(VALGRIND_STATUS, ["Invalid read of size 1", "Invalid write of size 8"]);
    memcheck().reports_changed_sources(VALGRIND_STATUS, "Invalid write of size 1");
}

#[test]
fn memcheck_knows_a_buffers_state_after_a_loan() {
    memcheck().reports("result_freed_in_flight", VALGRIND_STATUS, "free'd");
    let output = memcheck().play("padding_used_after_a_flush", "solo").code(VALGRIND_STATUS);
    assert_made_in(&output, "uninitialised value", "padding_used_after_a_flush");
    assert!(!output.stderr.contains("check_pattern"), "{output}");
}

#[test]
fn memcheck_leaves_stale_keys_to_be_found() {
    memcheck().finds_a_stale_key();
}

#[test]
fn helgrind_allows_sharing_and_hides_no_hazard() {
    let subject = Subject { wrapper: &HELGRIND, program: plain() };
    subject.is_clean(SHARING, "solo");
    subject.draws_hazard("source_changed_repeatedly", "had its source changed");
}

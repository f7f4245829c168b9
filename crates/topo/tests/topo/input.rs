//! The limits on a file, wherever its pieces are cut.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softib_topo::{Input, InputError, Limits, Text};

const LIMITS: Limits = Limits { bytes: 16, lines: 3, line_bytes: 4 };

#[test]
fn each_limit_is_exact_for_every_kind_of_line_end() {
    let read = |text: &str| Input::new(text.as_bytes(), 0).read_all(LIMITS).map(|bytes| bytes.len());
    for end in ["\n", "\r\n", "\r"] {
        let full = format!("1234{end}{end}1234{end}");
        assert_eq!(read(&full), Ok(full.len()));
        assert_eq!(read(&format!("{full}x")), Err(InputError::TooManyLines(3)));
        assert_eq!(read(&format!("{end}12345")), Err(InputError::LongLine { line: 2, limit: 4 }));
    }
    assert_eq!(read("1234\r\n1234\r\n1234"), Ok(16));
    assert_eq!(read("1234\r\n1234\r\n1234\n"), Err(InputError::TooLarge(16)));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// Reads are of 256 KiB, so a cut falls somewhere in the tail.
    #[test]
    fn a_cut_between_reads_changes_no_line(before in 0..40usize, tail in "(é|€|\r\n|\x1b\\[0m|x){20}x") {
        let limits = Limits { line_bytes: 1 << 20, ..Limits::SETTINGS };
        let padded = format!("{}\r\n{tail}", " ".repeat((256 << 10) - before));
        let (start, input) = Input::new(padded.as_bytes(), 0).peek().unwrap();
        prop_assert!(padded.as_bytes().starts_with(&start));
        let (text, plain) = (Text::read(input, limits).unwrap(), tail.replace("\x1b[0m", ""));
        let expected = (2..).zip(plain.lines()).filter(|(_, line)| !line.is_empty());
        prop_assert_eq!(Vec::from_iter(text.lines()), Vec::from_iter(expected));
    }
}

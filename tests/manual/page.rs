//! As much of Markdown as the manual uses: fences, headings and inline links.

use std::fs;
use std::path::{Path, PathBuf};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub struct Page {
    pub path: PathBuf,
    /// Its `sh` fences, joined.
    pub script: String,
    /// All that is in no fence.
    prose: String,
}

impl Page {
    /// A relative path starts at the top of the repository.
    #[track_caller]
    pub fn read(path: impl AsRef<Path>) -> Self {
        let path = Path::new(ROOT).join(path);
        let text = fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let (mut script, mut prose) = (String::new(), String::new());
        let mut fence = None;
        for line in text.split_inclusive('\n') {
            match (fence, line.strip_prefix("```")) {
                (None, Some(language)) => fence = Some(language.trim()),
                (None, None) => prose.push_str(line),
                (Some(_), Some(_)) => fence = None,
                (Some("sh"), None) => script.push_str(line),
                (Some(_), None) => {}
            }
        }
        assert!(fence.is_none(), "{} ends inside a fence", path.display());
        Self { path, script, prose }
    }

    /// The target of each link and image.
    pub fn links(&self) -> impl Iterator<Item = &str> {
        self.prose.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0))
    }

    pub fn has_anchor(&self, anchor: &str) -> bool {
        let headings = self.prose.lines().filter(|line| line.starts_with('#'));
        headings.map(anchor_of).any(|found| found == anchor)
    }
}

/// GitHub's rule: lower case, a hyphen for each space, and no other punctuation.
fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').collect()
}

//! The man pages and the completions, which are made from the command line's definition.

use crate::support::printed::between;
use crate::support::{Sandbox, run};

#[test]
fn man_pages_and_completions_cover_each_public_command() {
    let (sandbox, folder) = (Sandbox::new(), tempfile::TempDir::new().unwrap());
    run(sandbox.softib(&["man-pages"]).arg(folder.path())).success();
    let page = |name: &str| std::fs::read_to_string(folder.path().join(format!("softib{name}.1")));
    assert!(
        page("-run").unwrap().contains(r"\-\-netns")
            && page("-link-lose").is_ok()
            && page("-daemon").is_err()
    );
    let help = run(&mut sandbox.softib(&["--help"])).success().stdout;
    let listed = between(&help, "Commands:\n", "\n\n").lines().filter(|line| !line.starts_with("   "));
    let commands = Vec::from_iter(listed.filter_map(|line| line.split_whitespace().next()));
    assert!(commands.len() > 20, "{help}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert!(page(&format!("-{command}")).is_ok(), "{command} has no page");
    }
    let script = run(&mut sandbox.softib(&["completions", "bash"])).success().stdout;
    for (words, offered) in [
        ("d", "down design doctor\n"),
        ("run --ipoib-mode c", "connected\n"),
        ("route --engine f", "ftree\n"),
    ] {
        let complete = r#"COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _softib softib "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        std::fs::write(
            folder.path().join("try"),
            format!("{script}\nCOMP_WORDS=(softib {words}); {complete}"),
        )
        .unwrap();
        assert_eq!(run(sandbox.command("bash").arg(folder.path().join("try"))).success().stdout, offered);
    }
}

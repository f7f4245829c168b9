//! Each export, read by a program that knows its format, with descriptions that try to be more than text.

use crate::support::desk::Desk;
use crate::support::printed::assert_has;

const SWITCH: &str = r#"=cmd|' /c x'!A1 "];evil [a="\N &lt; \"#;
const HOST: &str = r#"<script>alert("1")</script>,'$(x)' mlx5_0"#;

fn hostile(recipe: &str, switch: &str) -> Desk {
    let desk = Desk::new();
    let text = desk.run(&format!("softib export {recipe}")).success().stdout;
    desk.write(
        "fabric",
        text.replace(&format!("\"{switch}\""), &format!("\"{SWITCH}\"")).replace("node2 hca0", HOST),
    );
    desk
}

fn python(desk: &Desk, script: &str) -> String {
    desk.write("read.py", script);
    desk.run("python3 read.py").success().stdout
}

#[test]
fn svg_is_well_formed_and_has_only_shapes() {
    let script = "import xml.etree.ElementTree as xml\nall = list(xml.parse('out.svg').iter())\n\
        print(*sorted({it.tag.split('}')[1] for it in all}))\nprint(*(it.text for it in all))";
    for (recipe, switch) in [
        ("fat-tree:radix=8", "leaf1"),
        ("fat-tree:hosts=128,radix=10", "leaf1"),
        ("fat-tree:hosts=500,radix=16", "spine1"),
        ("torus:dims=3x3", "switch1"),
    ] {
        let desk = hostile(recipe, switch);
        desk.run("softib export fabric -o out.svg").success();
        let read = python(&desk, script);
        assert_eq!(read.lines().next(), Some("g path rect style svg text title"), "{recipe}");
        assert_has(&read, &[SWITCH]);
    }
}

#[test]
fn graphviz_shows_each_description_as_it_is() {
    let desk = hostile("fat-tree:radix=8", "leaf1");
    desk.run("softib export fabric --format DOT -o out").success();
    assert_eq!(desk.run("dot -Tsvg out -o out.svg").success().stderr, "");
    let script = "import xml.etree.ElementTree as xml\nall = list(xml.parse('out.svg').iter())\n\
        print([sum(it.get('class') == kind for it in all) for kind in ('node', 'edge')], *(it.text for it in all))";
    assert_has(&python(&desk, script), &["[22, 32]", SWITCH, HOST]);
}

#[test]
fn the_cable_list_has_no_formula() {
    let desk = hostile("fat-tree:radix=8", "leaf1");
    desk.run("softib export fabric -o out.csv").success();
    let script = "import csv\nrows = list(csv.reader(open('out.csv')))\n\
        print(len(rows), {len(row) for row in rows}, any(cell[0] in '=+-@' for row in rows for cell in row), *sum(rows, []))";
    assert_has(&python(&desk, script), &["33 {7} False", &format!("'{SWITCH}"), HOST]);
}

#[test]
fn json_and_ibnetdiscover_keep_descriptions_whole() {
    let desk = hostile("fat-tree:radix=8", "leaf1");
    desk.run("softib export fabric -o out.json").success();
    assert!(!desk.read("out.json").contains('<'));
    assert_has(
        &python(
            &desk,
            "import json\nprint(*(it['description'] for it in json.load(open('out.json'))['nodes']))",
        ),
        &[SWITCH, HOST],
    );
    assert_eq!(desk.run("softib export out.json").success().stdout, desk.read("fabric"));
}

#[test]
fn slurm_gets_only_plain_names() {
    let text =
        hostile("fat-tree:radix=8", "leaf1").run("softib export fabric --format slurm").success().stdout;
    for line in text.lines().skip(1) {
        assert!(line.chars().all(|c| c.is_ascii_alphanumeric() || " =,-_[]".contains(c)), "{line}");
        assert_eq!((line.matches(' ').count(), line.matches('=').count()), (1, 2), "{line}");
    }
    assert_has(&text, &["Nodes=node[1,3-4],script-alert-1-script-x"]);
}

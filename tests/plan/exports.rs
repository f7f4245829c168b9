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

#[test]
fn a_bill_has_no_formula_and_takes_a_floor_plan() {
    let desk = hostile("fat-tree:radix=8", "leaf1");
    desk.run("softib export fabric --format bom --hosts-per-rack 2 -o bom.csv").success();
    let script = "import csv\nrows = list(csv.DictReader(open('bom.csv')))\n\
        total = lambda part: sum(int(row['quantity']) for row in rows if row['part'] == part)\n\
        print(*map(total, ['switch', 'link', 'cable', 'rack']), any(cell[:1] in tuple('=+-@') for row in rows for cell in row.values()))";
    assert_eq!(python(&desk, script), "6 32 32 9 False\n");
    assert_has(&desk.run("softib export fabric --hosts-per-rack 2").code(2).stderr, &["for --format bom"]);
}

#[test]
fn a_files_name_never_promises_another_format() {
    let desk = hostile("fat-tree:radix=8", "leaf1");
    let output = desk.run("softib export fabric -o x.YAML").success();
    assert_has(&output.stderr, &["made up the names of 1 host", "script-alert-1-script-x"]);
    assert_has(&desk.read("x.YAML"), &["- topology: infiniband", "nodes: \"node[5-8]\""]);
    for name in ["x.png", "x.xlsx", "x.txt.gz", "x.html"] {
        desk.run(&format!("softib export fabric -o {name}")).code(2);
        assert!(!desk.path(name).exists());
    }
}

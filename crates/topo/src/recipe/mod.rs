//! Recipes: a fabric in one line, such as `fat-tree:hosts=648,radix=36,rate=edr`.

mod builder;
mod dragonfly;
mod fastree;
mod fat_tree;
mod grid;
mod hardware;
mod options;
mod slim_fly;
mod subnets;
mod thintree;

use softib_wire::{Rate, Speed};

use crate::graph::{MAX_LIDS, MAX_PORTS};
use crate::text::quoted;
use crate::{Topology, planes};
use options::Options;

/// Sixteen hosts on a two-level EDR fat tree, four to a leaf.
pub const DEFAULT_RECIPE: &str = "fat-tree:hosts=16,radix=8,rate=edr";

type Build = fn(&Options) -> Result<Topology, RecipeError>;

/// Each recipe's names, its keys, and how it is built.
const RECIPES: [(&[&str], &[&str], Build); 11] = [
    (&["fat-tree"], fat_tree::KEYS, |options| fat_tree::build(fat_tree::Layout::ByHost, options)),
    (&["rail-optimised", "rail-optimized", "rail"], fat_tree::KEYS, |options| {
        fat_tree::build(fat_tree::Layout::ByRail, options)
    }),
    (&["fastree", "fast-tree"], fastree::KEYS, fastree::build),
    (&["thintree"], thintree::KEYS, thintree::build),
    (&["dragonfly+", "dragonfly-plus"], dragonfly::KEYS, dragonfly::build),
    (&["slim-fly"], slim_fly::KEYS, slim_fly::build),
    (&["torus"], grid::KEYS, |options| grid::build(grid::Kind::Torus, options)),
    (&["mesh"], grid::KEYS, |options| grid::build(grid::Kind::Mesh, options)),
    (&["hypercube"], grid::KEYS, |options| grid::build(grid::Kind::Hypercube, options)),
    (&["hyperx"], grid::KEYS, |options| grid::build(grid::Kind::HyperX, options)),
    (&["subnets"], subnets::KEYS, subnets::build),
];

/// The main name of each recipe.
pub fn recipe_names() -> Vec<&'static str> {
    RECIPES.iter().map(|(names, ..)| names[0]).collect()
}

/// Why a recipe cannot be built.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecipeError {
    #[error(
        "no file or recipe is named {}; give the path of a file, or a recipe such as `{DEFAULT_RECIPE}`. The \
         recipes are {}",
        quoted(.0),
        recipe_names().join(", ")
    )]
    UnknownRecipe(String),
    #[error(
        "{} in the recipe is not one key=value; put commas between keys and none in numbers, as in \
         `{DEFAULT_RECIPE}`",
        quoted(.0)
    )]
    NotKeyValue(String),
    #[error("the recipe has no key {}; its keys are {}", quoted(.key), .known.join(", "))]
    UnknownKey { key: String, known: Vec<&'static str> },
    #[error("the recipe gives `{0}` twice; keep one")]
    Repeated(&'static str),
    #[error("`{key}` in the recipe cannot be {}; give {expected}", quoted(.value))]
    BadValue { key: &'static str, value: String, expected: String },
    #[error("the recipe cannot be built: {cause}; {remedy}")]
    Unbuildable { cause: String, remedy: String },
}

/// Whether `text` looks like `name` or `name:key=value,...` rather than a path. The name need not
/// be a known one, so that [`build`] can explain a typing mistake.
pub fn is_recipe(text: &str) -> bool {
    let (name, options) = split(text);
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c.is_whitespace() || "-_=,+".contains(c))
        && (options.contains('=') || !options.contains(['/', '\\', '.']))
}

/// Builds a recipe's fabric. The same recipe always gives the same nodes, GUIDs and cables.
pub fn build(recipe: &str) -> Result<Topology, RecipeError> {
    let (name, options) = split(recipe);
    let is_named = |names: &[&str]| names.iter().any(|known| options::same_word(name, known));
    let found = RECIPES.into_iter().find(|(names, ..)| is_named(names));
    let (_, keys, build) = found.ok_or_else(|| RecipeError::UnknownRecipe(name.to_owned()))?;
    let options = Options::parse(options, keys)?;
    let planes = options.choice("planes", &["1", "2", "4"])?.and_then(|planes| planes.parse().ok());
    in_planes(build(&options)?, planes.unwrap_or(1))
}

fn in_planes(whole: Topology, planes: u8) -> Result<Topology, RecipeError> {
    if planes == 1 {
        return Ok(whole);
    }
    let divides = |rate: Rate| rate.speed == Speed::Xdr && (planes..=4).contains(&rate.width.lanes());
    let (cause, remedy) = if whole.routers().len() > 0 {
        ("routers have no planes".to_owned(), "leave out planes")
    } else if !whole.cables().all(|(_, link)| divides(link.rate)) {
        (
            "only XDR links have planes, each with one lane or more".to_owned(),
            "give rate=xdr, and no other rate",
        )
    } else {
        let ports: usize = whole.nodes().map(|(_, node)| usize::from(node.port_count())).sum();
        let copies = usize::from(planes);
        let Some(cause) = past_limits(copies * whole.end_ports().count(), copies * ports) else {
            return Ok(planes::unfold(&whole, planes));
        };
        (cause, "use fewer hosts, or leave out planes")
    };
    Err(RecipeError::Unbuildable { cause, remedy: remedy.to_owned() })
}

/// Why a fabric with this many LIDs and ports is too large, if it is.
fn past_limits(lids: usize, ports: usize) -> Option<String> {
    if lids > MAX_LIDS {
        return Some(format!("it needs {lids} LIDs, and a subnet has {MAX_LIDS}"));
    }
    (ports > MAX_PORTS).then(|| format!("it has {ports} ports, and the limit is {MAX_PORTS}"))
}

/// The ports on a switch of this speed's generation.
pub fn usual_radix(speed: Speed) -> usize {
    hardware::Generation::of(speed).radix
}

/// The speed of the earliest generation whose switches have this device id.
pub fn switch_speed(device_id: u16) -> Option<Speed> {
    Speed::ALL.into_iter().find(|&speed| hardware::Generation::of(speed).switch_id == device_id)
}

fn split(recipe: &str) -> (&str, &str) {
    let (name, options) = recipe.split_once(':').unwrap_or((recipe, ""));
    (name.trim(), options)
}

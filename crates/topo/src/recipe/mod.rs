//! Recipes: a fabric in one line, such as `fat-tree:hosts=648,radix=36,rate=edr`.

mod fat_tree;
mod hardware;
mod options;

use crate::Topology;
use crate::text::quoted;
use options::Options;

/// Sixteen hosts on a two-level EDR fat tree, four to a leaf.
pub const DEFAULT_RECIPE: &str = "fat-tree:hosts=16,radix=8,rate=edr";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecipeError {
    #[error(
        "no file or recipe is named {}; give the path of an ibnetdiscover file, or a recipe such as \
         `{DEFAULT_RECIPE}`",
        quoted(.0)
    )]
    UnknownRecipe(String),
    #[error(
        "{} in the recipe is not one key=value; put commas between keys and none in numbers, as in \
         `{DEFAULT_RECIPE}`",
        quoted(.0)
    )]
    NotKeyValue(String),
    #[error("the recipe has no key {}; its keys are {}", quoted(.key), .known.join(", "))]
    UnknownKey { key: String, known: &'static [&'static str] },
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
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c.is_whitespace() || "-_=,".contains(c))
        && (options.contains('=') || !options.contains(['/', '\\', '.']))
}

/// Builds a recipe's fabric. The same recipe always gives the same nodes, GUIDs and cables.
pub fn build(recipe: &str) -> Result<Topology, RecipeError> {
    let (name, options) = split(recipe);
    if options::same_word(name, "fat-tree") {
        fat_tree::build(&Options::parse(options, fat_tree::KEYS)?)
    } else {
        Err(RecipeError::UnknownRecipe(name.to_owned()))
    }
}

fn split(recipe: &str) -> (&str, &str) {
    let (name, options) = recipe.split_once(':').unwrap_or((recipe, ""));
    (name.trim(), options)
}

//! SVG's shapes. All text passes through [`escaped`].

use std::collections::BTreeMap;

use softib_wire::Rate;

use super::Bundle;
use crate::grouped;

/// Okabe and Ito's colours, which most people can tell apart. The commonest rate has the first.
pub const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
/// The colour for each fifth of the range of loads.
const HEAT: [&str; 5] = ["#b6bfc9", "#56b4e9", "#e6c200", "#e67300", "#b3001b"];
/// The picture's CSS. Each rule is scoped to `.fabric`, since the picture may be put in a page with other shapes.
const STYLE: &str = ".fabric text{font:12px sans-serif;fill:#1b1f24}.fabric .title{font-size:16px;font-weight:bold}\
    .fabric .dim{fill:#57606a}.fabric path{fill:none}.fabric path:hover{stroke-opacity:1;stroke-width:3}\
    .fabric rect{stroke:#57606a}.fabric .page{fill:#fff;stroke:none}\
    .fabric .switch{fill:#dbe9f6}.fabric .group{fill:#f6f8fa}.fabric .hosts{fill:#e6f4ea}";
const MARGIN: f64 = 20.0;
const HEADING: f64 = 56.0;
/// The average width of a character.
pub(super) const LETTER_WIDTH: f64 = 7.2;

pub(super) type Point = (f64, f64);

pub(super) struct Canvas {
    /// Each rate with its number of cables, the commonest first.
    rates: Vec<(Rate, usize)>,
    /// The lines drawn so far, by band of load, so that the busiest are drawn last.
    lines: [String; HEAT.len()],
    shapes: String,
    /// The size of the drawing, whose top left corner is at the origin.
    pub size: Point,
}

impl Canvas {
    pub fn new(rates: impl Iterator<Item = Rate>) -> Self {
        let mut counts = BTreeMap::new();
        rates.for_each(|rate| *counts.entry(rate).or_insert(0) += 1);
        let mut rates = Vec::from_iter(counts);
        rates.sort_by_key(|&(_, cables)| std::cmp::Reverse(cables));
        Self { rates, lines: Default::default(), shapes: String::new(), size: (0.0, 0.0) }
    }

    /// Draws a bundle of cables. The larger the `crowd` of lines around it, the fainter it is, unless it has a rare
    /// rate or a high load.
    pub fn line(
        &mut self,
        [from, to]: [Point; 2],
        bend: Option<Point>,
        bundle: &Bundle,
        crowd: usize,
        tooltip: &str,
    ) {
        let rank = self.rates.iter().position(|&(rate, _)| Some(rate) == bundle.slowest()).unwrap_or(0);
        let heat = bundle.load.map(|load| ((load * HEAT.len() as f64) as usize).min(HEAT.len() - 1));
        let colour = heat.map_or(COLOURS[rank % COLOURS.len()], |heat| HEAT[heat]);
        let (width, stands_out) =
            (1.0 + (bundle.cables() as f64).ln() / 3.0, heat.map_or(rank > 0, |heat| heat > 2));
        let opacity = (6.0 / (crowd as f64).sqrt()).clamp(if stands_out { 0.6 } else { 0.1 }, 0.9);
        let way = bend.map_or("L".to_owned(), |(x, y)| format!("Q{x:.0} {y:.0} "));
        self.lines[heat.unwrap_or(0)] += &format!(
            "<path d=\"M{:.0} {:.0}{way}{:.0} {:.0}\" stroke=\"{colour}\" stroke-width=\"{width:.1}\" stroke-opacity=\"{opacity:.2}\"><title>{}</title></path>\n",
            from.0,
            from.1,
            to.0,
            to.1,
            escaped(tooltip)
        );
    }

    pub fn rectangle(&mut self, (x, y): Point, (width, height): Point, class: &str, tooltip: &str) {
        self.shapes += &format!(
            "<rect x=\"{x:.0}\" y=\"{y:.0}\" width=\"{width:.0}\" height=\"{height:.0}\" rx=\"2\" class=\"{class}\"><title>{}</title></rect>\n",
            escaped(tooltip)
        );
    }

    /// `anchor` is SVG's: start, middle or end. The point is at the middle of the text's height.
    pub fn text(&mut self, (x, y): Point, anchor: &str, degrees: f64, class: &str, text: &str) {
        let turn = if degrees == 0.0 {
            String::new()
        } else {
            format!(" transform=\"rotate({degrees:.1} {x:.0} {y:.0})\"")
        };
        self.shapes += &format!(
            "<text x=\"{x:.0}\" y=\"{y:.0}\" dy=\"4\" text-anchor=\"{anchor}\" class=\"{class}\" pointer-events=\"none\"{turn}>{}</text>\n",
            escaped(text)
        );
    }

    pub fn finish(self, title: &str, shows_load: bool) -> String {
        let labels: Vec<_> = match shows_load {
            true => (0..).step_by(20).map(|low| format!("{low} to {}% busy", low + 20)).zip(HEAT).collect(),
            false => {
                let labels =
                    self.rates.iter().map(|&(rate, cables)| format!("{rate}: {}", grouped(cables as u64)));
                labels.zip(COLOURS.into_iter().cycle()).collect()
            }
        };
        let (mut legend, mut x) = (String::new(), MARGIN);
        for (label, colour) in labels {
            legend += &format!(
                "<path d=\"M{x:.0} 46h20\" stroke=\"{colour}\" stroke-width=\"3\"/><text x=\"{:.0}\" y=\"50\">{label}</text>\n",
                x + 26.0
            );
            x += 44.0 + LETTER_WIDTH * label.len() as f64;
        }
        let width = self.size.0.max(x).max(1.4 * LETTER_WIDTH * title.len() as f64) + 2.0 * MARGIN;
        let height = self.size.1 + HEADING + 2.0 * MARGIN;
        let (title, top, lines, shapes) =
            (escaped(title), HEADING + MARGIN, self.lines.concat(), self.shapes);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"fabric\" width=\"{width:.0}\" height=\"{height:.0}\" viewBox=\"0 0 {width:.0} {height:.0}\">\n\
             <style>{STYLE}</style>\n<rect class=\"page\" width=\"100%\" height=\"100%\"/>\n\
             <text x=\"{MARGIN}\" y=\"28\" class=\"title\">{title}</text>\n{legend}\n\
             <g transform=\"translate({MARGIN} {top})\">\n{lines}{shapes}</g>\n</svg>\n"
        )
    }
}

/// Escapes text for the content of an SVG or HTML element. The result is not safe in an attribute.
pub fn escaped(text: &str) -> String {
    let is_barred = |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(is_barred, "\u{fffd}")
}

/// Shortens text to at most `most` characters. The end of a name tells it from its neighbours', so the middle is
/// dropped.
pub(super) fn shortened(text: &str, most: usize) -> String {
    let letters: Vec<_> = text.chars().collect();
    match letters.len().checked_sub(most) {
        Some(over @ 1..) => {
            letters[..most / 3].iter().chain(&['…']).chain(&letters[most / 3 + over + 1..]).collect()
        }
        _ => text.to_owned(),
    }
}

pub(super) fn width_of(text: &str) -> f64 {
    LETTER_WIDTH * text.chars().count() as f64
}

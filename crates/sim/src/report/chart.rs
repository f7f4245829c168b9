//! Line and bar charts, as SVG for the report's page.

use std::fmt::Write;

use softib_plan::export::{COLOURS, escaped};

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 320.0;
const LEFT: f64 = 64.0;
const RIGHT: f64 = 24.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 46.0;

pub(super) struct Series<'a> {
    pub name: &'a str,
    pub points: &'a [(f64, f64)],
}

/// Maps figures onto a share of an axis, between round numbers.
struct Scale {
    ticks: Vec<f64>,
    is_logarithmic: bool,
}

impl Scale {
    /// A scale for these figures. It starts at 0, unless they span so wide a range that it is logarithmic.
    fn over(figures: impl Iterator<Item = f64>) -> Self {
        let (low, high) =
            figures.fold((f64::MAX, 0.0f64), |(low, high), figure| (low.min(figure), high.max(figure)));
        if low > 0.0 && high > 30.0 * low {
            let powers = low.log10().floor() as i32..=high.log10().ceil() as i32;
            return Self { ticks: powers.map(|power| 10f64.powi(power)).collect(), is_logarithmic: true };
        }
        let high = if high > 0.0 { high } else { 1.0 };
        let unit = 10f64.powf((high / 6.0).log10().floor());
        let step = [1.0, 2.0, 5.0, 10.0]
            .map(|it| it * unit)
            .into_iter()
            .find(|step| high / step <= 6.0)
            .unwrap_or(unit);
        Self {
            ticks: (0..=(high / step - 1e-9).ceil() as u32).map(|index| f64::from(index) * step).collect(),
            is_logarithmic: false,
        }
    }

    fn share(&self, figure: f64) -> f64 {
        let (first, last) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        if self.is_logarithmic { (figure / first).ln() / (last / first).ln() } else { figure / last }
    }
}

/// Formats a figure with three or four significant digits.
pub fn figure(value: f64) -> String {
    let decimals = if value == 0.0 {
        0
    } else {
        (2 - (1.0005 * value.abs()).log10().floor() as i32).clamp(0, 4) as usize
    };
    if value >= 1000.0 { softib_plan::grouped(value.round() as u64) } else { format!("{value:.decimals$}") }
}

fn tick(value: f64) -> String {
    let text = figure(value);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

pub(super) fn colour(index: usize) -> &'static str {
    COLOURS[index % COLOURS.len()]
}

/// A line chart. `has_marks` also draws each point, with a tooltip.
pub(super) fn lines(series: &[Series], [x_label, y_label]: [&str; 2], has_marks: bool) -> String {
    let points = || series.iter().flat_map(|series| series.points);
    let (across, up) = (Scale::over(points().map(|it| it.0)), Scale::over(points().map(|it| it.1)));
    let (x, y) = (
        |it| LEFT + (WIDTH - LEFT - RIGHT) * across.share(it),
        |it| HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * up.share(it),
    );
    let mut svg = format!(
        "<svg class=\"chart\" viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{y_label} against {x_label}\">"
    );
    for &value in &across.ticks {
        let (x, foot) = (x(value), HEIGHT - BOTTOM);
        let _ = write!(
            svg,
            "<path class=\"grid\" d=\"M{x:.1} {TOP}V{foot}\"/><text x=\"{x:.1}\" y=\"{}\" text-anchor=\"middle\">{}</text>",
            foot + 16.0,
            tick(value)
        );
    }
    for &value in &up.ticks {
        let y = y(value);
        let _ = write!(
            svg,
            "<path class=\"grid\" d=\"M{LEFT} {y:.1}H{}\"/><text x=\"{}\" y=\"{:.1}\" text-anchor=\"end\">{}</text>",
            WIDTH - RIGHT,
            LEFT - 6.0,
            y + 4.0,
            tick(value)
        );
    }
    let _ = write!(
        svg,
        "<text x=\"{}\" y=\"{}\" text-anchor=\"middle\">{x_label}</text>",
        (LEFT + WIDTH - RIGHT) / 2.0,
        HEIGHT - 8.0
    );
    let _ = write!(
        svg,
        "<text transform=\"translate(14 {}) rotate(-90)\" text-anchor=\"middle\">{y_label}</text>",
        (TOP + HEIGHT - BOTTOM) / 2.0
    );
    for (index, Series { name, points }) in series.iter().enumerate() {
        let (name, colour) = (escaped(name), colour(index));
        let path: Vec<_> = points.iter().map(|&(a, b)| format!("{:.1},{:.1}", x(a), y(b))).collect();
        let _ = write!(
            svg,
            "<polyline points=\"{}\" stroke=\"{colour}\"><title>{name}</title></polyline>",
            path.join(" ")
        );
        for &(a, b) in points.iter().filter(|_| has_marks) {
            let _ = write!(
                svg,
                "<circle cx=\"{:.1}\" cy=\"{:.1}\" r=\"3.5\" fill=\"{colour}\"><title>{name}: {} at {}</title></circle>",
                x(a),
                y(b),
                figure(b),
                tick(a)
            );
        }
    }
    svg + "</svg>\n"
}

/// A table's cell with a bar behind its text.
pub(super) fn bar(share: f64, text: &str, colour: &str) -> String {
    format!(
        "<td class=\"bar\"><i style=\"width:{:.1}%;background:{colour}\"></i><span>{text}</span></td>",
        100.0 * share.clamp(0.0, 1.0)
    )
}

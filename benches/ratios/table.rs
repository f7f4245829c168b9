//! Prints the results as Markdown tables.

/// A pair's results.
pub struct Row {
    pub ours: String,
    pub beside: &'static str,
    pub unit: Unit,
    pub better: Better,
    /// The needed ratio and the goal.
    pub targets: Option<[f64; 2]>,
    /// Our figure and the peer's, in each round.
    pub rounds: Vec<(f64, f64)>,
}

/// A figure that has no peer, only a bound.
pub struct Limit {
    pub what: &'static str,
    pub unit: Unit,
    pub measured: f64,
    pub under: f64,
}

#[derive(Clone, Copy)]
pub enum Better {
    Lower,
    Higher,
    /// A time, whose ratio is shown as a speed-up.
    Sooner,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Microseconds,
    Seconds,
    Bytes,
    BytesPerSecond,
    MessagesPerSecond,
    Count,
    Ratio,
}

impl Unit {
    pub fn show(self, figure: f64) -> String {
        match self {
            Unit::Microseconds => format!("{figure:.2} us"),
            Unit::Seconds => format!("{:.0} ms", figure * 1e3),
            Unit::Count => format!("{figure:.0}"),
            Unit::Ratio => format!("{figure:.2}x"),
            Unit::Bytes => format!("{:.0} MB", figure / 1e6),
            Unit::BytesPerSecond if figure < 0.2e9 => format!("{:.0} MB/s", figure / 1e6),
            Unit::BytesPerSecond => format!("{:.2} GB/s", figure / 1e9),
            Unit::MessagesPerSecond => format!("{:.2} M/s", figure / 1e6),
        }
    }
}

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

pub fn print(rows: &[Row], limits: &[Limit]) {
    let headings = ["Ours", "Median", "Beside", "Median", "Ratio (range)", "Needed", "Goal"];
    print_table(headings, rows.iter().map(Row::cells));
    print_table(["Alone", "Median", "Needed"], limits.iter().map(Limit::cells));
}

impl Row {
    fn cells(&self) -> [String; 7] {
        let ratios = || {
            self.rounds.iter().map(|&(ours, beside)| match self.better {
                Better::Sooner => beside / ours,
                Better::Lower | Better::Higher => ours / beside,
            })
        };
        let ratio = median(ratios());
        let (least, most) = (ratios().fold(ratio, f64::min), ratios().fold(ratio, f64::max));
        let judge = |target: f64| match self.better {
            Better::Lower => format!("<= {target}x {}", verdict(ratio <= target)),
            Better::Higher => format!(">= {target}x {}", verdict(ratio >= target)),
            Better::Sooner => format!(">= {target}x faster {}", verdict(ratio >= target)),
        };
        let [needed, goal] = self.targets.map(|targets| targets.map(judge)).unwrap_or_default();
        [
            self.ours.clone(),
            self.unit.show(median(self.rounds.iter().map(|round| round.0))),
            self.beside.to_owned(),
            self.unit.show(median(self.rounds.iter().map(|round| round.1))),
            format!("{ratio:.2}x ({least:.2}-{most:.2})"),
            needed,
            goal,
        ]
    }
}

impl Limit {
    fn cells(&self) -> [String; 3] {
        let needed = format!("< {} {}", self.unit.show(self.under), verdict(self.measured < self.under));
        [self.what.to_owned(), self.unit.show(self.measured), needed]
    }
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}

fn print_table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let mut lines: Vec<_> = [headings.map(str::to_owned)].into_iter().chain(rows).collect();
    if lines.len() == 1 {
        return;
    }
    let widths: [usize; N] = std::array::from_fn(|n| lines.iter().map(|line| line[n].len()).max().unwrap());
    lines.insert(1, widths.map(|width| "-".repeat(width)));
    println!();
    for line in lines {
        let cells: Vec<_> = line.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
}

//! The headline figures, as rows of the table and as bars in an SVG picture.

use std::time::Duration;

use super::{FLOOR, OURS};
use crate::table::Row;

const COLUMN: f64 = 460.0;
const LABEL: f64 = 135.0;
const BAR: f64 = 190.0;
const LINE: f64 = 20.0;

#[derive(Clone, Copy)]
pub enum Unit {
    Milliseconds,
    Megabytes,
    PerSecond,
    MegabytesPerSecond,
}

impl Unit {
    fn more_is_better(self) -> bool {
        matches!(self, Self::PerSecond | Self::MegabytesPerSecond)
    }

    fn show(self, value: f64) -> String {
        match self {
            Self::Milliseconds => crate::table::milliseconds(Duration::from_secs_f64(value / 1e3)),
            Self::Megabytes => format!("{value:.1} MB"),
            Self::PerSecond => format!("{value:.0} a second"),
            Self::MegabytesPerSecond => format!("{value:.0} MB/s"),
        }
    }
}

/// One kind of work, and each contender's figure for it.
pub struct Panel {
    title: &'static str,
    unit: Unit,
    bars: Vec<(&'static str, f64)>,
}

impl Panel {
    pub fn new<const N: usize>(title: &'static str, unit: Unit, bars: [(&'static str, f64); N]) -> Self {
        Self { title, unit, bars: bars.into() }
    }

    pub fn of_times<const N: usize>(title: &'static str, times: [(&'static str, Duration); N]) -> Self {
        Self::new(title, Unit::Milliseconds, times.map(|(name, time)| (name, time.as_secs_f64() * 1e3)))
    }

    pub fn value(&self, name: &str) -> f64 {
        self.bars.iter().find(|bar| bar.0 == name).expect("a contender of this panel").1
    }

    /// How many times better `ours` is.
    pub fn advantage(&self, ours: &str, peer: &str) -> f64 {
        let ratio = self.value(ours) / self.value(peer);
        if self.unit.more_is_better() { ratio } else { ratio.recip() }
    }

    pub fn row(&self, ours: &str, peer: &str, ratio: String) -> Row {
        Row {
            work: format!("{}{}", self.title, ours.trim_start_matches(OURS)),
            ours: self.unit.show(self.value(ours)),
            peer: format!("{}, {peer}", self.unit.show(self.value(peer))),
            ratio,
        }
    }

    fn draw(&self, left: f64, top: f64) -> String {
        let better = if self.unit.more_is_better() { "more" } else { "less" };
        let mut svg = format!(
            "<text x='{left}' y='{top}'><tspan font-weight='bold'>{}</tspan> ({better} is better)</text>\n",
            self.title.replace('`', "")
        );
        let longest = self.bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
        for (&(name, value), line) in self.bars.iter().zip(1..) {
            let (x, y, width) =
                (left + LABEL, top + LINE * f64::from(line), (BAR * value / longest).max(1.0));
            let colour = match name {
                FLOOR => "#333",
                _ if name.starts_with(OURS) => "#0b6bcb",
                _ => "#aab",
            };
            svg += &format!(
                "<text x='{left}' y='{y}'>{name}</text>\
                 <rect x='{x}' y='{}' width='{width:.1}' height='13' fill='{colour}'/>\
                 <text x='{:.1}' y='{y}'>{}</text>\n",
                y - 11.0,
                x + width + 6.0,
                self.unit.show(value),
            );
        }
        svg
    }
}

pub fn draw(panels: &[Panel], caption: &str) -> String {
    let (mut body, mut top) = (String::new(), 1.5 * LINE);
    for pair in panels.chunks(2) {
        body.extend(pair.iter().zip([LINE, LINE + COLUMN]).map(|(panel, left)| panel.draw(left, top)));
        top += LINE * (pair.iter().map(|panel| panel.bars.len()).max().unwrap_or(0) + 2) as f64;
    }
    let caption = caption.replace('&', "&amp;").replace('<', "&lt;");
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n{body}\
         <text x='{LINE}' y='{top}' fill='#555'>{caption}. Each panel has its own linear scale.</text>\n</svg>\n",
        2.0 * COLUMN + LINE,
        top + LINE,
    )
}

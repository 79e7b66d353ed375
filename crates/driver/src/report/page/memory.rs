//! Draws the memory plan: steps from left to right, and the arena from bottom to top.

use super::html::{Html, element, text, words};
use super::timeline::{Block, Timeline};
use crate::report::text::{bytes, names};

const LEFT: f64 = 70.0;
const TOP: f64 = 10.0;
const WIDTH: f64 = 920.0;
const HEIGHT: f64 = 320.0;
const COLOURS: usize = 6;

pub fn draw(timeline: &Timeline) -> Html {
    let Timeline { steps, blocks, arena_bytes, .. } = timeline;
    let x = |step: f64| LEFT + WIDTH * step / steps.len() as f64;
    let y = |offset: usize| TOP + HEIGHT * (1.0 - offset as f64 / *arena_bytes as f64);
    let round = |value: f64| format!("{value:.2}");
    let label = |x: f64, y: f64, anchor: &str, content: String| {
        element("text", &[("x", &round(x)), ("y", &round(y)), ("text-anchor", &anchor)], [text(content)])
    };

    let levels = (0..=4).map(|quarters| arena_bytes / 4 * quarters).flat_map(|offset| {
        let rule = element("path", &[("d", &format!("M{LEFT} {:.2}h{WIDTH}", y(offset)))], []);
        [rule, label(LEFT - 6.0, y(offset) + 4.0, "end", bytes(offset as u64))]
    });
    let ticks = (0..steps.len()).step_by(steps.len().div_ceil(16));
    let ticks =
        ticks.map(|step| label(x(step as f64 + 0.5), TOP + HEIGHT + 16.0, "middle", (step + 1).to_string()));
    let block = |(n, Block { offset, bytes: length, life }): (usize, &Block)| {
        let (first, last, top) = (*life.start(), *life.end(), y(offset + length));
        let title = format!(
            "{} at offset {offset}, steps {} to {}, from {} {}",
            bytes(*length as u64),
            first + 1,
            last + 1,
            steps[first].name,
            names(&steps[first].nodes, 3)
        );
        // Even the smallest can be seen and pointed at.
        let [width, height] =
            [x(last as f64 + 1.0) - x(first as f64), y(*offset) - top].map(|size| round(size.max(1.5)));
        let (left, top, class) = (round(x(first as f64)), round(top), format!("c{}", n % COLOURS));
        let attributes: [(_, &dyn std::fmt::Display); 5] =
            [("class", &class), ("x", &left), ("y", &top), ("width", &width), ("height", &height)];
        element(
            "a",
            &[("href", &format!("#step-{}", first + 1))],
            [element("rect", &attributes, [words("title", title)])],
        )
    };
    let axis = label(LEFT + WIDTH / 2.0, TOP + HEIGHT + 34.0, "middle", "step".to_owned());
    element(
        "svg",
        &[
            ("viewBox", &format!("0 0 {} {}", LEFT + WIDTH + 10.0, TOP + HEIGHT + 40.0)),
            ("aria-label", &"the memory plan"),
        ],
        levels.chain(ticks).chain(blocks.iter().enumerate().map(block)).chain([axis]),
    )
}

//! Each kernel's time, against the least that the device could take for its arithmetic and its traffic.

use std::time::Duration;

use precast_runtime::ProfileEntry;

use super::html::{Html, element, table, text, words};
use super::nodes;
use crate::limits::Limits;
use crate::report::profile::{Profile, Row};
use crate::report::text::time;

pub fn section(profile: &Profile, limits: &Limits) -> Html {
    let rows = profile.rows();
    let fastest = rows.iter().map(|row| row.rate(row.total.flops)).fold(f64::MIN_POSITIVE, f64::max);
    let (gflops, gbytes) = (limits.gflop_per_s.unwrap_or(fastest), limits.gb_per_s);
    let whole: Duration = rows.iter().map(|row| row.total.duration).sum();
    let share = |part: Duration, of: Duration| 100.0 * part.div_duration_f64(of.max(Duration::from_nanos(1)));

    let line = |row: &Row| {
        let ProfileEntry { nodes: sources, duration, flops, bytes, .. } = &row.total;
        let (arithmetic, memory) = (100.0 * row.rate(*flops) / gflops, 100.0 * row.rate(*bytes) / gbytes);
        let (reached, bound) =
            if arithmetic > memory { (arithmetic, "arithmetic") } else { (memory, "memory") };
        let bar = |class: &str, percent: f64, inside| {
            element(
                "div",
                &[("class", &class), ("style", &format!("width:{:.1}%", percent.min(100.0)))],
                inside,
            )
        };
        let cells = vec![
            text(time(*duration)),
            text(format!("{:.1}", share(*duration, whole))),
            bar("taken", share(*duration, rows[0].total.duration), Some(bar(bound, reached, None))),
            text(format!("{reached:.0} % of {bound}")),
            text(format!("{:.1}", row.rate(*flops))),
            text(format!("{:.1}", row.rate(*bytes))),
            words("code", row.name()),
            nodes(sources),
        ];
        (None, cells)
    };
    let source = match limits.gflop_per_s {
        Some(_) => "in a large f32 matrix product",
        None => "in its fastest kernel here, since no matrix product could be compiled to measure it",
    };
    let legend = |class: &str, name| element("span", &[("class", &format!("key {class}"))], [text(name)]);
    Html::from_iter([
        words("h2", "Time"),
        element(
            "p",
            &[],
            [
                text(format!(
                    "The device reaches {gflops:.0} GFLOP/s {source}, and {gbytes:.0} GB/s in a large copy. "
                )),
                text("A bar is a kernel's time, and its coloured part is what its "),
                legend("arithmetic", "arithmetic"),
                text(" or its "),
                legend("memory", "memory traffic"),
                text(
                    " would take at that rate. Narrow types, Winograd's method and the caches can take a kernel past 100 %.",
                ),
            ],
        ),
        table(
            &[">time", ">%", "against the limit", ">reached", ">GFLOP/s", ">GB/s", "kernel", "nodes"],
            rows.iter().map(line),
        ),
    ])
}

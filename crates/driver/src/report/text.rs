//! Tables, counts and units, as people read them.

use std::time::Duration;

/// Rows in columns. `alignments` has a `<` or a `>` for each.
pub fn table(alignments: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    /// A longer cell pushes the rest of its own row, and not every row's.
    const WIDEST: usize = 48;
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    let one_line = |cell: String| cell.chars().map(escape).collect::<String>();
    let rows: Vec<Vec<_>> = rows.into_iter().map(|row| row.into_iter().map(one_line).collect()).collect();
    let width = |column: usize| {
        let widths = rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count());
        widths.max().unwrap_or(0).min(WIDEST)
    };
    let columns: Vec<_> =
        alignments.chars().enumerate().map(|(column, side)| (side, width(column))).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&columns).map(|(cell, &(side, width))| match side {
            '<' => format!("{cell:<width$}"),
            _ => format!("{cell:>width$}"),
        });
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

/// `1 run`, or `2 runs`.
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A size in the unit that suits it.
pub fn bytes(count: u64) -> String {
    match count as f64 {
        ..1e3 => format!("{count} B"),
        count @ ..1e6 => format!("{:.1} kB", count / 1e3),
        count @ ..1e9 => format!("{:.1} MB", count / 1e6),
        count => format!("{:.2} GB", count / 1e9),
    }
}

/// A time in the unit that suits it.
pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..1e-3 => format!("{:.2} µs", seconds * 1e6),
        seconds @ ..1.0 => format!("{:.2} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}

/// The first few names, and a count of the rest.
pub fn names(names: &[String], most: usize) -> String {
    match names.len().saturating_sub(most) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names[..most].join(", ")),
    }
}

/// Metadata may be a whole vocabulary, which `--json` gives in full.
pub fn shortened(value: &str) -> String {
    value.char_indices().nth(100).map_or(value.into(), |(end, _)| format!("{} ...", &value[..end]))
}

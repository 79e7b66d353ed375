//! Results to standard output; progress, notes and errors to standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// The bar that is showing. Whatever is printed takes it away first.
static BAR: Mutex<Option<ProgressBar>> = Mutex::new(None);

fn bar() -> MutexGuard<'static, Option<ProgressBar>> {
    BAR.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Shows how far the work has got, if standard error is a terminal. An empty stage ends that.
pub fn progress(stage: &str, done: usize, total: usize) {
    progress_after(Duration::ZERO, stage, done, total);
}

/// The same, but only once the work has gone on for `delay`.
pub fn progress_after(delay: Duration, stage: &str, done: usize, total: usize) {
    if !io::stderr().is_terminal() {
        return;
    } else if stage.is_empty() {
        return end_progress();
    }
    let mut bar = bar();
    let bar = bar.get_or_insert_with(|| {
        let hidden = ProgressBar::hidden();
        let weak = hidden.downgrade();
        // A stage can take minutes, and say nothing meanwhile.
        let show = move || {
            thread::sleep(delay);
            if let (_lock, Some(bar)) = (self::bar(), weak.upgrade()) {
                bar.set_draw_target(ProgressDrawTarget::stderr());
                bar.enable_steady_tick(Duration::from_millis(100));
            }
        };
        thread::Builder::new().spawn(show).ok();
        hidden
    });
    let template = if total == 0 { "{spinner} {msg}" } else { "{spinner} {msg} {bar:30} {pos}/{len}" };
    bar.set_style(ProgressStyle::with_template(template).expect("both templates are valid"));
    bar.set_length(total as u64);
    bar.set_position(done as u64);
    bar.set_message(stage.to_owned());
}

/// Takes the bar away.
pub fn end_progress() {
    if let Some(bar) = bar().take() {
        bar.finish_and_clear();
    }
}

/// `text` with no control character but the newline, so that a name from a model cannot drive the terminal.
fn printable(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() };
    text.chars().map(escape).collect()
}

/// Says what was done, where that is not the command's result.
pub fn status(text: &str) {
    end_progress();
    writeln!(io::stderr(), "{}", printable(text)).ok();
}

pub fn note(text: &str) {
    status(&format!("note: {text}"));
}

pub fn error(text: &str) {
    status(&format!("error: {text}"));
}

/// Prints text that is precast's own, or already escaped.
pub fn print_verbatim(text: &str) -> Result<()> {
    end_progress();
    match writeln!(io::stdout(), "{text}") {
        // A reader such as `head` has had all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Prints a result.
pub fn print(text: &str) -> Result<()> {
    print_verbatim(&printable(text.trim_end()))
}

pub fn print_json(value: &serde_json::Value) -> Result<()> {
    print_verbatim(&format!("{value:#}"))
}

/// A time in the unit that suits it.
pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..1e-3 => format!("{:.2} µs", seconds * 1e6),
        seconds @ ..1.0 => format!("{:.2} ms", seconds * 1e3),
        seconds => format!("{seconds:.2} s"),
    }
}

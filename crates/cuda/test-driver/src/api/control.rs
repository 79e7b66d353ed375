//! The faults that a test injects, and the record of the calls.

use std::collections::HashMap;

use super::results::NAMES;

/// The variable that injects a fault from the start, written as `cuda_test_inject` takes it.
const FAULT_VARIABLE: &str = "CUDA_TEST_FAULT";

pub struct Injection {
    function: String,
    result: i32,
    /// How many calls succeed before it. With no number, every call fails.
    after: Option<u64>,
}

impl Injection {
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(':');
        let (function, name) = (words.next()?.to_owned(), words.next()?);
        let result = NAMES.iter().find(|(_, known)| known.trim_end_matches('\0') == name)?.0;
        Some(Self { function, result, after: words.next().map(str::parse).transpose().ok()? })
    }
}

pub struct Control {
    pub calls: HashMap<&'static str, u64>,
    pub injection: Option<Injection>,
    pub violations: Vec<String>,
    /// Whether the cards have stopped working.
    pub is_stalled: bool,
}

impl Default for Control {
    fn default() -> Self {
        let parse =
            |text: String| Injection::parse(&text).expect("a fault is written FUNCTION:RESULT[:AFTER]");
        let injection = std::env::var(FAULT_VARIABLE).ok().map(parse);
        Self { calls: HashMap::new(), injection, violations: Vec::new(), is_stalled: false }
    }
}

impl Control {
    /// Counts a call, and gives the result that it must fail with, if its turn has come.
    pub fn intercept(&mut self, function: &'static str) -> Option<i32> {
        *self.calls.entry(function).or_default() += 1;
        let injection =
            self.injection.as_mut().filter(|injection| function.starts_with(&injection.function))?;
        match &mut injection.after {
            Some(0) => self.injection.take().map(|injection| injection.result),
            Some(after) => {
                *after -= 1;
                None
            }
            None => Some(injection.result),
        }
    }

    pub fn report(&mut self, violation: String) {
        eprintln!("CUDA test driver: {violation}");
        self.violations.push(violation);
    }
}

//! What the environment asks of the suites that run whole models.

use std::env;

/// The device to run them on: `PRECAST_TEST_DEVICE`, or else the CPU.
pub fn device_name() -> String {
    env::var("PRECAST_TEST_DEVICE").unwrap_or_else(|_| "cpu".to_owned())
}

/// The cases that `PRECAST_TEST_SHARE` keeps: for `N` every `N`th, for `K/N` the `K`th of each `N`,
/// and without it all.
pub fn share<T>(cases: Vec<T>) -> Vec<T> {
    let Ok(text) = env::var("PRECAST_TEST_SHARE") else { return cases };
    let (first, step) = text.split_once('/').unwrap_or(("1", &text));
    match (first.parse::<usize>(), step.parse()) {
        (Ok(first @ 1..), Ok(step)) if first <= step => {
            cases.into_iter().skip(first - 1).step_by(step).collect()
        }
        _ => panic!("PRECAST_TEST_SHARE is {text:?}, and not N or K/N with K from 1 to N"),
    }
}

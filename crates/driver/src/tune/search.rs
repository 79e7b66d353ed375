//! Coordinate descent on one site's knobs. It only proposes and keeps score: the caller measures.

use std::collections::{BTreeMap, HashSet};

use precast_compiler::Knob;

/// A change must take this share of the best time, or less. Smaller gains are mostly noise.
const WINNING_SHARE: f64 = 0.97;

/// Values for some of a site's knobs.
pub type Setting = BTreeMap<String, usize>;

/// A setting's time in several rounds, as a share of the first setting's.
#[derive(Clone, Copy, Debug)]
pub struct Ratio {
    pub median: f64,
    /// What four rounds in five stayed under.
    pub slow: f64,
}

pub struct Search {
    best: Setting,
    /// The best setting's time, as a share of the first's.
    best_time: f64,
    /// The knobs that the best setting offers.
    knobs: Vec<Knob>,
    tried: HashSet<Setting>,
    /// The moves of this pass over the knobs. A pass with a win is followed by another.
    moves: HashSet<(&'static str, usize)>,
}

impl Search {
    pub fn new(first: Setting, knobs: Vec<Knob>) -> Self {
        Self {
            tried: HashSet::from([first.clone()]),
            best: first,
            best_time: 1.0,
            knobs,
            moves: HashSet::new(),
        }
    }

    pub fn best(&self) -> &Setting {
        &self.best
    }

    pub fn best_time(&self) -> f64 {
        self.best_time
    }

    /// A setting not yet tried that differs from the best in one knob, leaving `fixed` knobs alone.
    pub fn propose(&mut self, fixed: &[&str]) -> Option<Setting> {
        let knobs = self.knobs.iter().filter(|knob| !fixed.contains(&knob.name));
        let moves = knobs.flat_map(|knob| knob.alternatives.iter().map(|&value| (knob.name, value)));
        let made = |(name, value): (&'static str, usize)| {
            let mut setting = self.best.clone();
            setting.insert(name.into(), value);
            (!self.tried.contains(&setting)).then_some(((name, value), setting))
        };
        let (step, setting) = moves.filter_map(made).min_by_key(|(step, _)| self.moves.contains(step))?;
        if !self.moves.insert(step) {
            self.moves = HashSet::from([step]);
        }
        self.tried.insert(setting.clone());
        Some(setting)
    }

    /// On a busy machine a median is often lucky, but nearly every round seldom is.
    pub fn would_win(&self, time: Ratio) -> bool {
        time.median <= self.best_time * WINNING_SHARE && time.slow < self.best_time
    }

    /// Makes `setting` the best, with its time and the knobs that it offers.
    pub fn accept(&mut self, setting: Setting, time: f64, knobs: Vec<Knob>) {
        (self.best, self.best_time, self.knobs) = (setting, time, knobs);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the search ends on two knobs of values 0 to 2, and how many trials that took.
    fn search(fixed: &[&str], time: impl Fn(usize, usize) -> f64) -> ([usize; 2], usize) {
        let value = |setting: &Setting, name| setting.get(name).copied().unwrap_or(0);
        let knobs = |setting: &Setting| {
            let knob = |name| {
                let chosen = value(setting, name);
                Knob { name, chosen, alternatives: (0..3).filter(|&other| other != chosen).collect() }
            };
            vec![knob("a"), knob("b")]
        };
        let (mut search, mut trials) = (Search::new(Setting::new(), knobs(&Setting::new())), 0);
        while let Some(setting) = search.propose(fixed) {
            trials += 1;
            let time = time(value(&setting, "a"), value(&setting, "b"));
            if search.would_win(Ratio { median: time, slow: time }) {
                search.accept(setting.clone(), time, knobs(&setting));
            }
        }
        (["a", "b"].map(|name| value(search.best(), name)), trials)
    }

    #[test]
    fn a_knob_is_tried_again_once_another_has_changed() {
        let time = |a: usize, b: usize| [[1.0, 0.9, 1.1], [1.2, 1.0, 1.0], [1.3, 0.7, 1.0]][a][b];
        assert_eq!(search(&[], time).0, [2, 1]);
        assert_eq!(search(&["a"], time).0, [0, 1]);
    }

    #[test]
    fn a_gain_within_the_noise_changes_nothing() {
        assert_eq!(search(&[], |_, _| 0.98), ([0, 0], 4));
        assert!(!Search::new(Setting::new(), Vec::new()).would_win(Ratio { median: 0.8, slow: 1.1 }));
    }
}

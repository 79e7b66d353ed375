//! A schedule's choices as data, so that a tuner can measure others and hand back the best.

use std::collections::BTreeMap;

/// For the key of a [`Site`], the value of some of its knobs. A value that the knob does not offer
/// is ignored, so a table from another release can make code slower but never wrong.
pub type Choices = BTreeMap<String, BTreeMap<String, usize>>;

/// All the groups of one operation and one set of shapes, which are scheduled alike.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Names the operation and the shapes, the same in every model.
    pub key: String,
    /// What was chosen, in the order of choosing. A later knob's default may follow an earlier knob.
    pub knobs: Vec<Knob>,
    /// The kernels whose time depends on it.
    pub entry_points: Vec<String>,
}

/// One choice of a schedule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Knob {
    /// What it decides.
    pub name: &'static str,
    /// The value that was used.
    pub chosen: usize,
    /// The others that would have done.
    pub alternatives: Vec<usize>,
}

/// Makes the choices of one site, and notes them.
pub(crate) struct Chooser<'a> {
    given: Option<&'a BTreeMap<String, usize>>,
    pub site: Site,
}

impl<'a> Chooser<'a> {
    pub fn new(key: String, choices: &'a Choices) -> Self {
        Self { given: choices.get(&key), site: Site { key, knobs: Vec::new(), entry_points: Vec::new() } }
    }

    /// The table's value for a knob if that is one of `others`, and else `default`.
    pub fn pick(
        &mut self,
        name: &'static str,
        default: usize,
        others: impl IntoIterator<Item = usize>,
    ) -> usize {
        let mut alternatives: Vec<usize> = others.into_iter().chain([default]).collect();
        alternatives.sort_unstable();
        alternatives.dedup();
        let given = self.given.and_then(|given| given.get(name)).filter(|value| alternatives.contains(value));
        let chosen = given.copied().unwrap_or(default);
        alternatives.retain(|&value| value != chosen);
        self.site.knobs.push(Knob { name, chosen, alternatives });
        chosen
    }

    /// One of `settings`, which give values to several knobs and have the best first. Each knob's default is
    /// that of the best setting that the knobs before it leave.
    pub fn pick_together<const N: usize>(
        &mut self,
        names: [&'static str; N],
        mut settings: Vec<[usize; N]>,
    ) -> [usize; N] {
        for (n, name) in names.into_iter().enumerate() {
            let chosen = self.pick(name, settings[0][n], settings.iter().map(|setting| setting[n]));
            settings.retain(|setting| setting[n] == chosen);
        }
        settings[0]
    }

    /// As [`pick`](Self::pick), for yes or no.
    pub fn flag(&mut self, name: &'static str, default: bool) -> bool {
        self.pick(name, default.into(), [0, 1]) == 1
    }
}

//! The depth of a product, cut into the pieces that a tile sums in one go.

use precast_tensor::Size;

use crate::schedule::problem::Problem;

/// The depth, cut into slabs of whole runs or of equal parts of one.
pub struct Slabs {
    /// How many there are.
    pub count: Size,
    /// How many runs each has.
    pub runs: usize,
    parts: Size,
    /// The most steps that one has in each of its runs.
    pub steps: Size,
}

/// One of the slabs.
pub struct Slab {
    /// Which it is.
    pub number: Size,
    /// The run that it starts in.
    pub first_run: Size,
    /// The step of that run that it starts at.
    pub first_step: Size,
    /// How many steps it has in each of its runs.
    pub steps: Size,
}

impl Slabs {
    /// Slabs of about `most_steps` steps.
    pub fn new(problem: &Problem, most_steps: usize) -> Self {
        let run = problem.run_steps();
        let parts = run.ceil_div(most_steps).greater(1);
        // Whole blocks of quantised weights, and whole pairs of steps, stay in one slab.
        let steps = if run.fixed().is_some() {
            run.ceil_div(&parts).round_up(32).lesser(&run)
        } else {
            most_steps.into()
        };
        let parts = run.ceil_div(steps.greater(1)).greater(1);
        let fits =
            |&runs: &usize| problem.runs.is_multiple_of(runs) && (&run * runs).known_at_most(most_steps);
        let runs = (1..=problem.runs).rfind(fits).unwrap_or(1);
        Self { count: &parts * (problem.runs / runs), runs, parts, steps }
    }

    /// Whether `count` divides the steps of every slab.
    pub fn are_multiples_of(&self, problem: &Problem, count: usize) -> bool {
        self.steps.modulo(count).is(0) && problem.run_steps().modulo(count).is(0)
    }

    /// The slab of this number.
    pub fn nth(&self, problem: &Problem, number: Size) -> Slab {
        let (run, first_step) = (problem.run_steps(), number.modulo(&self.parts) * &self.steps);
        let steps = if &self.steps * &self.parts == run {
            self.steps.clone()
        } else {
            (run - &first_step).lesser(&self.steps)
        };
        Slab { first_run: number.floor_div(&self.parts) * self.runs, first_step, steps, number }
    }
}

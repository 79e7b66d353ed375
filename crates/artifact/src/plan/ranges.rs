//! Finds the first and last step at which each buffer is alive.
//!
//! Steps are numbered in the order written, so a branch's two sides follow one another, and what
//! only one of them names can share memory with what only the other does.

use crate::{Program, Step};

/// A first and a last step.
type Range = (usize, usize);

/// A step that names a buffer, and the innermost loop around it.
type Mention = (usize, Option<usize>);

#[derive(Default)]
struct Numbering {
    next: usize,
    /// Each loop's steps, and the loop that it is in.
    loops: Vec<(Range, Option<usize>)>,
    /// Each buffer's first and last mention.
    mentions: Vec<Option<[Mention; 2]>>,
}

impl Numbering {
    fn number(&mut self, steps: &[Step], inside: Option<usize>) {
        for step in steps {
            let here = (self.next, inside);
            self.next += 1;
            step.for_each_buffer(|buffer| {
                self.mentions[buffer.0 as usize].get_or_insert([here; 2])[1] = here
            });
            if let Step::Loop { body, .. } = step {
                let this = self.loops.len();
                self.loops.push(((here.0, here.0), inside));
                self.number(body, Some(this));
                self.loops[this].0.1 = self.next - 1;
            } else {
                step.blocks().into_iter().for_each(|block| self.number(block, inside));
            }
        }
    }

    /// A buffer that is named both inside a loop and outside it must last through every round.
    fn widen(&self, [(first, first_loop), (last, last_loop)]: [Mention; 2]) -> Range {
        let around = |innermost| std::iter::successors(innermost, |&n: &usize| self.loops[n].1);
        around(first_loop)
            .chain(around(last_loop))
            .map(|n| self.loops[n].0)
            .filter(|&(start, end)| first < start || last > end)
            .fold((first, last), |(first, last), (start, end)| (first.min(start), last.max(end)))
    }
}

/// The range of each buffer, or `None` for one that no step names.
pub(super) fn live_ranges(program: &Program) -> Vec<Option<Range>> {
    let mut numbering = Numbering { mentions: vec![None; program.buffers.len()], ..Numbering::default() };
    numbering.number(&program.steps, None);
    numbering.mentions.iter().map(|mentions| mentions.map(|mentions| numbering.widen(mentions))).collect()
}

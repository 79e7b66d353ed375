//! A warp's control flow. The lanes that are least far on run first, so those that part at a branch meet again.

use super::block::{Block, Path, Warp};
use super::fault::{Cause, Result, fault};
use crate::ptx::{Action, Collective, Instruction};
use crate::registers::{Mask, Row, ballot, lanes};

/// A warp that branches this often between two barriers is taken to be in a loop that never ends.
const MOST_BRANCHES: u32 = 1 << 27;

impl Warp {
    fn add_path(&mut self, at: usize, mask: Mask) {
        match self.paths.binary_search_by(|path| at.cmp(&path.at)) {
            Ok(index) => self.paths[index].mask |= mask,
            Err(index) => self.paths.insert(index, Path { at, mask }),
        }
    }

    /// The lanes that must reach an instruction with these.
    fn members(&self, action: &Action, active: Mask) -> Result<Mask> {
        let named = |row: Row| {
            let masks = self.registers.words(row);
            match lanes(active & !ballot(|lane| masks[lane] >> lane & 1 == 1)).next() {
                Some(lane) => {
                    fault(Cause::Other, lane, format!("it is not among the members {:#010x}", masks[lane]))
                }
                None => Ok(lanes(active).fold(0, |all, lane| all | masks[lane]) & self.present),
            }
        };
        match *action {
            Action::Collective(Some(row), _) => named(row),
            Action::Collective(None, _) => Ok(!0),
            _ => Ok(self.present),
        }
    }
}

impl Block<'_> {
    /// Runs a warp until it ends, or up to a barrier, whose place in the code it gives.
    pub fn run(&mut self, warp: &mut Warp, code: &[Instruction]) -> Result<Option<usize>> {
        // The paths that wait at a collective, each with the lanes that it waits for.
        let (mut waiting, mut branches) = (Vec::<(Path, Mask)>::new(), 0);
        while let Some(Path { mut at, mut mask }) = warp.paths.pop() {
            let next_path = warp.paths.last().map_or(usize::MAX, |path| path.at);
            while mask != 0 && at < next_path {
                let Instruction { action, guard, line } = &code[at];
                let active = guard.map_or(mask, |guard| mask & guard.lanes(&warp.registers));
                at += 1;
                if active == 0 {
                    continue;
                } else if let Action::Compute(compute) = action {
                    compute(&mut warp.registers, active);
                    continue;
                }
                self.line = *line;
                if let Action::Collective(..) | Action::Barrier = action
                    && let missing @ 1.. = warp.members(action, active)? & !active
                {
                    at -= 1;
                    match waiting.iter().position(|(path, _)| path.at == at) {
                        Some(index) => mask |= waiting.remove(index).0.mask,
                        None => waiting.push((Path { at, mask: std::mem::take(&mut mask) }, missing)),
                    }
                    continue;
                }
                match action {
                    Action::Compute(compute) | Action::Collective(_, Collective::Compute(compute)) => {
                        compute(&mut warp.registers, active);
                    }
                    Action::Memory(instruction) => self.execute(warp, instruction, active)?,
                    Action::Collective(_, Collective::Synchronise) => _ = self.times.tick(),
                    Action::Collective(_, Collective::LoadMatrices { rows, address, is_transposed }) => {
                        self.load_matrices(warp, rows, *address, *is_transposed)?;
                    }
                    Action::Barrier => {
                        warp.add_path(at, mask);
                        return Ok(Some(at - 1));
                    }
                    Action::Branch(_) if branches == MOST_BRANCHES => {
                        return stop(active, "a loop does not end");
                    }
                    &Action::Branch(target) if active == mask => (at, branches) = (target, branches + 1),
                    &Action::Branch(target) => {
                        warp.add_path(target, active);
                        mask &= !active;
                        break;
                    }
                    Action::Exit => mask &= !active,
                    Action::Trap => return stop(active, "it traps"),
                    Action::LaunchDependents => self.has_launched_early |= active & !warp.waited != 0,
                    Action::WaitForPrerequisites => {
                        (warp.waited, self.has_waited) = (warp.waited | active, true)
                    }
                }
            }
            if mask != 0 {
                warp.add_path(at, mask);
            }
        }
        let Some(&(path, missing)) = waiting.first() else { return Ok(None) };
        self.line = code[path.at].line;
        stop(
            missing,
            &format!(
                "the lanes {missing:#010x} of its warp miss a collective or a barrier that others reach"
            ),
        )
    }
}

fn stop<T>(mask: Mask, why: &str) -> Result<T> {
    fault(Cause::Other, mask.trailing_zeros() as usize, why.to_owned())
}

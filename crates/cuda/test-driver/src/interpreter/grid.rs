//! Runs the blocks of a launch, and the warps of each from barrier to barrier.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use super::block::{Block, Path, Warp};
use super::counts::Counts;
use super::fault::{Cause, Fault, Result, fault};
use super::memory::Memory;
use super::order::{Overlap, Releases, Times, Trace};
use super::shared::Shared;
use crate::ptx::{Kernel, Preset, SHARED_START};
use crate::registers::{Registers, map};

#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub card: usize,
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub dynamic_shared: usize,
    pub parameters: Vec<u8>,
}

/// A launch that has run.
pub struct Finished {
    pub trace: Arc<Trace>,
    /// Whether it ran `griddepcontrol.wait`, and so cannot end before the launches that it depends on.
    pub has_waited: bool,
    /// Whether the launches that depend on it cannot even start before those have ended.
    pub holds_dependents: bool,
    pub counts: Option<Counts>,
}

/// The coordinates of the item that has this number.
fn coordinates(number: u64, sizes: [u32; 3]) -> [u32; 3] {
    let [width, height, _] = sizes.map(u64::from);
    [number % width, number / width % height, number / (width * height)].map(|coordinate| coordinate as u32)
}

impl Launch {
    pub fn block_count(&self) -> u64 {
        self.blocks.into_iter().map(u64::from).product()
    }

    pub fn thread_count(&self) -> usize {
        self.threads.into_iter().map(|size| size as usize).product()
    }

    pub fn shared_bytes(&self) -> usize {
        self.kernel.static_shared + self.dynamic_shared
    }

    /// `running` is the work that may overlap the launch before `griddepcontrol.wait`, and after it.
    pub fn run(
        &self,
        memory: &mut Memory,
        running: [&[Arc<Trace>]; 2],
        is_counted: bool,
    ) -> Result<Finished> {
        let mut times = Times { now: memory.now, ..Times::default() };
        times.launch = times.tick();
        let mut block = Block {
            card: self.card,
            global: memory,
            shared: Shared::new(self.shared_bytes()),
            times,
            overlaps: running.map(|traces| Overlap::new(traces.iter().cloned(), times.launch)),
            releases: Releases::default(),
            line: 0,
            has_waited: false,
            has_launched_early: false,
            counts: is_counted.then(Counts::default),
        };
        let threads = (0..self.thread_count().next_multiple_of(32))
            .map(|thread| coordinates(thread as u64, self.threads));
        let mut warps = Warps { launch: self, threads: threads.collect(), spare: Vec::new() };
        let (mut has_waited, mut holds_dependents) = (false, false);
        let outcome = (0..self.block_count()).try_for_each(|number| {
            warps.run(&mut block, coordinates(number, self.blocks))?;
            has_waited |= block.has_waited;
            holds_dependents |= block.has_waited && !block.has_launched_early;
            Ok(())
        });
        block.global.now = block.times.tick();
        let (name, time) = (format!("kernel `{}`", self.kernel.name), times.launch..block.times.now);
        let trace = Arc::new(Trace { name, time, ..Trace::default() });
        outcome.map(|()| Finished { trace, has_waited, holds_dependents, counts: block.counts })
    }

    /// Registers that hold what is the same in every warp.
    fn registers(&self) -> Registers {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        let mut registers = Registers::new(self.kernel.rows);
        for &(row, kind, preset) in &self.kernel.presets {
            let bits = match preset {
                Preset::Constant(bits) => bits,
                Preset::Parameter(at) => self.parameters[at..][..kind.bytes()]
                    .iter()
                    .rfold(0, |bits, &byte| bits << 8 | u64::from(byte)),
                Preset::DynamicSharedStart => SHARED_START + self.kernel.static_shared as u64,
                Preset::Time => START.elapsed().as_nanos() as u64,
                Preset::Threads(axis) => self.threads[axis].into(),
                Preset::Blocks(axis) => self.blocks[axis].into(),
                Preset::Lane | Preset::Thread(_) | Preset::Block(_) => continue,
            };
            registers.set_words(row, !0, &[bits as u32; 32]);
            if kind.is_wide() {
                registers.set_words(row.upper(), !0, &[(bits >> 32) as u32; 32]);
            }
        }
        registers
    }
}

struct Warps<'a> {
    launch: &'a Launch,
    /// The coordinates of each thread.
    threads: Vec<[u32; 3]>,
    /// Warps that have ended. A kernel with no barrier needs only one, whose registers stay in the cache.
    spare: Vec<Warp>,
}

impl Warps<'_> {
    fn start(&mut self, block: [u32; 3], first_thread: usize) -> Warp {
        let (kernel, present) =
            (&self.launch.kernel, !0 >> (first_thread + 32).saturating_sub(self.launch.thread_count()));
        let (mut registers, local) = match self.spare.pop() {
            Some(warp) => (warp.registers, warp.local),
            None => (self.launch.registers(), vec![0xff; 32 * kernel.local]),
        };
        for &(row, _, preset) in &kernel.presets {
            match preset {
                Preset::Lane => registers.set_words(row, !0, &map(|lane| lane as u32)),
                Preset::Thread(axis) => {
                    registers.set_words(row, !0, &map(|lane| self.threads[first_thread + lane][axis]))
                }
                Preset::Block(axis) => registers.set_words(row, !0, &[block[axis]; 32]),
                _ => {}
            }
        }
        let paths = vec![Path { at: 0, mask: present }];
        Warp {
            registers,
            local,
            first_thread,
            present,
            paths,
            copies: Vec::new(),
            committed: [0; 32],
            waited: 0,
        }
    }

    fn run(&mut self, block: &mut Block<'_>, index: [u32; 3]) -> Result {
        (block.times.block, block.has_waited, block.has_launched_early) = (block.times.tick(), false, false);
        block.releases.start_block();
        block.shared.start_block();
        let mut warps: Vec<Option<Warp>> = self.threads.chunks(32).map(|_| None).collect();
        loop {
            let (has_waited, mut first_stop) = (block.has_waited, None);
            block.times.barrier = block.times.tick();
            block.shared.pass_barrier();
            for (slot, first_thread) in warps.iter_mut().zip((0..).step_by(32)) {
                let warp = slot.get_or_insert_with(|| self.start(index, first_thread));
                if has_waited {
                    warp.waited = !0;
                }
                block.times.turn = block.times.tick();
                let stop = block.run(warp, &self.launch.kernel.code).and_then(|stop| {
                    let first_stop = *first_stop.get_or_insert(stop);
                    if stop == first_stop {
                        Ok(stop)
                    } else {
                        missed_barrier(&self.launch.kernel, [stop, first_stop])
                    }
                });
                if stop.map_err(|fault| self.locate(*fault, block.line, index, first_thread))?.is_none() {
                    self.spare.extend(slot.take());
                }
            }
            if first_stop.flatten().is_none() {
                return Ok(());
            }
        }
    }

    fn locate(&self, fault: Fault, line: u32, block: [u32; 3], first_thread: usize) -> Box<Fault> {
        let (name, thread) = (&self.launch.kernel.name, self.threads[first_thread + fault.lane]);
        let text =
            format!("kernel `{name}`, line {line}, block {block:?}, thread {thread:?}: {}", fault.text);
        Box::new(Fault { text, ..fault })
    }
}

fn missed_barrier<T>(kernel: &Kernel, stops: [Option<usize>; 2]) -> Result<T> {
    let [own, first] = stops
        .map(|stop| stop.map_or("ends".to_owned(), |at| format!("waits at line {}", kernel.code[at].line)));
    fault(Cause::Other, 0, format!("a barrier is missed: this warp {own}, and the block's first {first}"))
}

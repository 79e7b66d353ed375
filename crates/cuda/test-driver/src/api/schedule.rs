//! The work that streams have been given. None runs until the host waits for it, or for work that follows it.

use std::io::Write;
use std::sync::Arc;

use crate::interpreter::{Counts, Fault, Finished, Launch, Memory, Source, Trace};

/// The variable that names a file, to which a line of counts is added for each launch.
const COUNTS_VARIABLE: &str = "CUDA_TEST_COUNTS";

/// A vector clock: how many commands of each stream come before some moment.
#[derive(Clone, Default)]
pub struct Clock(Vec<u64>);

impl Clock {
    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own = *other.max(own));
    }

    fn follows(&self, work: &Position) -> bool {
        self.0.get(work.stream).is_some_and(|&count| count >= work.number)
    }
}

/// A command's stream, and its number there from 1.
#[derive(Clone, Copy)]
struct Position {
    stream: usize,
    number: u64,
}

/// A launch in a graph whose nodes each come after those that they depend on.
#[derive(Clone)]
pub struct Node {
    pub launch: Launch,
    /// The handle of its kernel.
    pub function: usize,
    /// The earlier nodes that it does not depend on, even through others.
    pub unordered: Vec<usize>,
    /// The nodes that it depends on by programmatic edges.
    pub prerequisites: Vec<usize>,
}

pub enum Command {
    Graph(Arc<Vec<Node>>),
    Copy { source: Source, to: u64, bytes: usize },
}

pub struct Work {
    pub card: usize,
    pub command: Command,
    position: Position,
    after: Clock,
}

#[derive(Default)]
pub struct Schedule {
    /// What the next command of each stream will come after.
    pub streams: Vec<Clock>,
    /// What the host has seen finish.
    seen: Clock,
    queue: Vec<Work>,
    /// What has run, for as long as something in the queue may overlap it.
    history: Vec<(Position, Vec<Arc<Trace>>)>,
}

impl Schedule {
    pub fn add_stream(&mut self) -> usize {
        self.streams.push(Clock::default());
        self.streams.len() - 1
    }

    pub fn enqueue(&mut self, card: usize, stream: usize, command: Command) {
        let clock = &mut self.streams[stream];
        clock.join(&self.seen);
        clock.0.resize(clock.0.len().max(stream + 1), 0);
        clock.0[stream] += 1;
        let position = Position { stream, number: clock.0[stream] };
        self.queue.push(Work { card, command, position, after: clock.clone() });
    }

    pub fn has_reached(&self, moment: &Clock) -> bool {
        !self.queue.iter().any(|work| moment.follows(&work.position))
    }

    /// Takes out the work that comes before a moment, for the caller to run in order.
    pub fn take_until(&mut self, moment: &Clock) -> Vec<Work> {
        self.history.retain(|(position, _)| self.queue.iter().any(|work| !work.after.follows(position)));
        self.seen.join(moment);
        self.queue.extract_if(.., |work| moment.follows(&work.position)).collect()
    }

    pub fn abandon(&mut self, card: usize) {
        self.queue.retain(|work| work.card != card);
    }

    pub fn run(&mut self, work: &Work, memory: &mut Memory) -> Result<(), Box<Fault>> {
        let unordered = self.history.iter().filter(|(position, _)| !work.after.follows(position));
        let running: Vec<_> = unordered.flat_map(|(_, traces)| traces.iter().cloned()).collect();
        let traces = match &work.command {
            Command::Graph(nodes) => run_graph(nodes, memory, &running)?,
            Command::Copy { source, to, bytes } => {
                vec![Arc::new(memory.write(source, *to, *bytes, &running)?)]
            }
        };
        self.history.push((work.position, traces));
        Ok(())
    }
}

fn run_graph(
    nodes: &[Node],
    memory: &mut Memory,
    outside: &[Arc<Trace>],
) -> Result<Vec<Arc<Trace>>, Box<Fault>> {
    let counts_file = std::env::var_os(COUNTS_VARIABLE);
    // Each node that has run, with those that programmatic edges left running before its wait, and after it.
    let mut done = Vec::<(Finished, [Vec<usize>; 2])>::new();
    for node in nodes {
        let [mut early, mut late] = [node.prerequisites.clone(), Vec::new()];
        for (finished, running) in node.prerequisites.iter().map(|&index| &done[index]) {
            early.extend(&running[usize::from(finished.holds_dependents)]);
            late.extend(&running[usize::from(finished.has_waited)]);
        }
        let [early, late] = [early, late].map(|mut indices| {
            indices.sort_unstable();
            indices.dedup();
            indices
        });
        let traces = |indices: &[usize]| -> Vec<_> {
            indices
                .iter()
                .chain(&node.unordered)
                .map(|&index| &done[index].0.trace)
                .chain(outside)
                .cloned()
                .collect()
        };
        let finished = node.launch.run(memory, [&traces(&early), &traces(&late)], counts_file.is_some())?;
        if let (Some(path), Some(counts)) = (&counts_file, finished.counts) {
            let file = std::fs::File::options().append(true).create(true).open(path);
            let written =
                file.and_then(|mut file| file.write_all(counts_line(&node.launch, counts).as_bytes()));
            written.expect("the file of counts must be writable");
        }
        done.push((finished, [early, late]));
    }
    Ok(done.into_iter().map(|(finished, _)| finished.trace).collect())
}

fn counts_line(launch: &Launch, counts: Counts) -> String {
    let fields = [
        ("blocks", launch.block_count()),
        ("threads", launch.thread_count() as u64),
        ("shared_bytes", launch.shared_bytes() as u64),
        ("shared_requests", counts.shared_requests),
        ("bank_conflicts", counts.bank_conflicts),
        ("bytes_read", counts.bytes_read),
        ("bytes_written", counts.bytes_written),
        ("sectors", counts.sectors),
    ];
    let fields = fields.map(|(name, count)| format!(", \"{name}\": {count}")).concat();
    format!("{{\"kernel\": \"{}\"{fields}}}\n", launch.kernel.name)
}

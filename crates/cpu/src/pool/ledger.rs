//! Who has the cores: the teams, their seats, and the runs that wait. It is changed under one lock.
//!
//! A thread is *busy* while it leads a run, sits in a team, or is being woken to do either. No more
//! threads are busy than there are cores.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::team::Team;

/// How long a team keeps its cores after a run. A caller that comes straight back finds its core
/// free, and no other run has woken a helper for the gap.
const RESERVATION: Duration = Duration::from_micros(500);

/// How many workers one thread wakes. Each of those wakes as many more.
const FAN_OUT: usize = 4;

/// A run gives way to those that are this many times shorter. Like runs keep their order.
const OVERTAKING_RATIO: u32 = 4;

/// What the ledger must know of a run.
pub trait Demand {
    /// How many threads it may use.
    fn width(&self) -> usize;

    /// The core time that it is thought to need in all.
    fn length(&self) -> Duration;
}

/// What a worker is to do.
pub enum Task<R> {
    Lead(Arc<Team>, R),
    Help(Arc<Team>, usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Running,
    ReservedUntil(Instant),
    Unused,
}

struct Entry {
    team: Arc<Team>,
    status: Status,
    /// That of its latest run.
    width: usize,
    /// Whether each seat has a thread, or has one on the way.
    is_filled: Vec<bool>,
}

impl Entry {
    fn size(&self) -> usize {
        self.team.size.load(Relaxed)
    }

    fn vacate(&mut self, seat: usize) {
        self.is_filled[seat] = false;
        self.team.first_vacant.store(self.team.first_vacant.load(Relaxed).min(seat), Relaxed);
    }
}

pub struct Ledger<R> {
    cores: usize,
    /// How many seats a team has, which no run is wider than.
    seats: usize,
    busy: usize,
    waking: usize,
    teams: Vec<Entry>,
    /// How many teams are running or reserved, and the sum of their sizes.
    live: usize,
    allotted: usize,
    queue: VecDeque<R>,
    /// The teams and seats that wait for a helper.
    openings: VecDeque<(usize, usize)>,
}

impl<R: Demand> Ledger<R> {
    pub fn new(cores: usize, seats: usize) -> Self {
        let (teams, queue, openings) = Default::default();
        Self { cores, seats, busy: 0, waking: 0, teams, live: 0, allotted: 0, queue, openings }
    }

    /// Makes sure that there are cores enough for one run of this width.
    pub fn make_room_for(&mut self, width: usize) {
        if self.cores < width {
            self.cores = width;
            self.divide_cores();
        }
    }

    /// Whether the cores may have to be divided again with no run coming or going.
    pub fn is_contended(&self) -> bool {
        let is_cramped = |entry: &Entry| entry.status != Status::Unused && entry.size() < entry.width;
        self.live > 1 || !self.queue.is_empty() || self.teams.iter().any(is_cramped)
    }

    /// Counts a caller as busy, if a core is free and no run is waiting for it.
    pub fn admit_caller(&mut self) -> bool {
        let admitted = self.queue.is_empty() && self.busy < self.cores;
        self.busy += usize::from(admitted);
        admitted
    }

    /// Counts a caller that has stopped leading as no longer busy.
    pub fn release_caller(&mut self) {
        self.busy -= 1;
    }

    /// A team for a busy thread to lead, which is the `preferred` one if that is reserved. Also says
    /// whether the team had a run a moment ago.
    pub fn take_team(&mut self, width: usize, preferred: usize, now: Instant) -> (Arc<Team>, bool) {
        let is_reserved = |entry: &Entry| matches!(entry.status, Status::ReservedUntil(_));
        let id = (self.teams.get(preferred).is_some_and(is_reserved).then_some(preferred))
            .or_else(|| self.teams.iter().position(is_reserved))
            .or_else(|| self.teams.iter().position(|entry| entry.status == Status::Unused))
            .unwrap_or(self.teams.len());
        if id == self.teams.len() {
            let is_filled = (0..self.seats).map(|seat| seat == 0).collect();
            let team = Arc::new(Team::new(id, self.seats));
            self.teams.push(Entry { team, status: Status::Unused, width, is_filled });
        }
        let entry = &mut self.teams[id];
        let is_warm = matches!(entry.status, Status::ReservedUntil(end) if now < end);
        let is_changed = entry.status == Status::Unused || entry.width != width;
        (entry.status, entry.width) = (Status::Running, width);
        entry.team.has_leader.store(true, Relaxed);
        if is_changed {
            self.divide_cores();
        }
        (self.teams[id].team.clone(), is_warm)
    }

    pub fn release_team(&mut self, team: &Team, now: Instant) {
        self.teams[team.id].status = Status::ReservedUntil(now + RESERVATION);
        team.has_leader.store(false, Relaxed);
    }

    /// Gives the cores of teams whose callers have not come back to the others.
    pub fn expire_reservations(&mut self, now: Instant) {
        self.disband(|end| end <= now);
    }

    /// Ends the reservations whose ends are chosen, which sends their helpers away.
    pub fn disband(&mut self, is_chosen: impl Fn(Instant) -> bool) {
        for entry in &mut self.teams {
            if matches!(entry.status, Status::ReservedUntil(end) if is_chosen(end)) {
                entry.status = Status::Unused;
                entry.team.size.store(0, Relaxed);
            }
        }
        self.divide_cores();
    }

    /// Sets a core aside for each waiting run, and gives the teams equal parts of the rest. What a
    /// narrow team cannot use goes to the wider ones.
    fn divide_cores(&mut self) {
        let live = || self.teams.iter().filter(|entry| entry.status != Status::Unused);
        let needed = |level: usize| live().map(|entry| entry.width.min(level)).sum::<usize>();
        let (teams, cores) = (live().count(), self.cores.saturating_sub(self.queue.len()));
        let mut level = (cores / teams.max(1)).max(1);
        while (needed(level) + 1..=cores).contains(&needed(level + 1)) {
            level += 1;
        }
        let (mut spare, mut allotted) = (cores.saturating_sub(needed(level)), 0);
        for entry in live() {
            let extra = usize::from(spare > 0 && entry.width > level);
            let size = entry.width.min(level) + extra;
            // A needless store would take the line from every thread of the team.
            if entry.size() != size {
                entry.team.size.store(size, Relaxed);
            }
            (spare, allotted) = (spare - extra, allotted + size);
        }
        (self.live, self.allotted) = (teams, allotted);
        self.openings.retain(|&(id, seat)| {
            let is_open = seat < self.teams[id].size();
            if !is_open {
                self.teams[id].vacate(seat);
            }
            is_open
        });
    }

    /// Puts a run in the queue, at the given place or else at the back.
    pub fn enqueue(&mut self, run: R, place: Option<usize>) {
        self.queue.insert(place.unwrap_or(self.queue.len()), run);
        if self.allotted > self.live {
            self.divide_cores();
        }
    }

    /// Takes a run out of the queue, and says whether it was there.
    pub fn withdraw(&mut self, is_meant: impl Fn(&R) -> bool) -> bool {
        self.queue.iter().position(is_meant).and_then(|place| self.queue.remove(place)).is_some()
    }

    /// Moves to the front the waiting runs that should go before one of this `length`, which has
    /// `held` its core for so long. Returns how many there are.
    ///
    /// The long run first gets as much time as the short one needs, so that neither is starved.
    pub fn let_pass(&mut self, length: Duration, held: Duration) -> usize {
        let (limit, mut passing) = (held.min(length / OVERTAKING_RATIO), 0);
        for place in 0..self.queue.len() {
            if self.queue[place].length() <= limit {
                (passing..place).rev().for_each(|ahead| self.queue.swap(ahead, ahead + 1));
                passing += 1;
            }
        }
        passing
    }

    /// Asks for helpers for the vacant seats among a team's first `threads`.
    pub fn recruit(&mut self, team: &Team, threads: usize) {
        let entry = &mut self.teams[team.id];
        for seat in 1..threads.min(entry.size()) {
            if !std::mem::replace(&mut entry.is_filled[seat], true) {
                self.openings.push_back((team.id, seat));
            }
        }
        team.first_vacant.store(entry.is_filled.iter().take_while(|&&is_filled| is_filled).count(), Relaxed);
    }

    pub fn vacate(&mut self, team: &Team, seat: usize) {
        self.teams[team.id].vacate(seat);
    }

    /// How many workers to wake now. They count as busy from here on.
    pub fn workers_to_wake(&mut self) -> usize {
        let wanted = (self.queue.len() + self.openings.len()).saturating_sub(self.waking);
        let count = wanted.min(self.cores - self.busy).min(FAN_OUT);
        (self.busy, self.waking) = (self.busy + count, self.waking + count);
        count
    }

    pub fn worker_woke(&mut self) {
        self.waking -= 1;
    }

    /// Notes that a worker which was to be woken cannot be started, and gives up the runs that wait.
    pub fn worker_failed(&mut self) -> impl Iterator<Item = R> {
        (self.busy, self.waking) = (self.busy - 1, self.waking - 1);
        self.queue.drain(..)
    }

    /// The next task of a busy worker, which was `last` in that team. With none, it is no longer busy.
    pub fn next_task(&mut self, last: usize, now: Instant) -> Option<Task<R>> {
        if let Some(run) = self.queue.pop_front() {
            Some(Task::Lead(self.take_team(run.width(), last, now).0, run))
        } else if let Some((id, seat)) = self.openings.pop_front() {
            Some(Task::Help(self.teams[id].team.clone(), seat))
        } else {
            self.busy -= 1;
            None
        }
    }

    #[cfg(test)]
    pub fn load(&self) -> (usize, usize) {
        (self.busy, self.queue.len())
    }
}

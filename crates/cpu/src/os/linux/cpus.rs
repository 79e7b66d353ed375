//! Which CPUs a thread may use, how many cores they make, and which one it is on.

use std::num::NonZeroUsize;
use std::path::Path;
use std::{fs, thread};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The numbers of some logical CPUs, in ascending order. There is at least one.
#[derive(Clone, PartialEq)]
pub struct Affinity(Vec<usize>);

impl Affinity {
    pub fn of_this_thread() -> Self {
        Self(match sched_getaffinity(None) {
            Ok(set) => (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect(),
            // The machine has more CPUs than a set holds, or a sandbox forbids the question.
            Err(_) => (0..parallelism().min(CpuSet::MAX_CPU)).collect(),
        })
    }

    pub fn cpus(&self) -> &[usize] {
        &self.0
    }

    /// Makes these the CPUs of this thread, as far as the system allows.
    pub fn apply(&self) {
        let _ = sched_setaffinity(None, &set_of(self.0.iter().copied()));
    }

    /// How many physical cores they belong to, or how many the control group's quota pays for if that is fewer.
    pub fn usable_cores(&self) -> usize {
        count_cores(&self.0, Path::new("/sys/devices/system/cpu")).min(parallelism())
    }
}

/// The lesser of this thread's logical CPUs and its control group's quota.
fn parallelism() -> usize {
    thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

fn set_of(cpus: impl Iterator<Item = usize>) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.for_each(|cpu| set.set(cpu));
    set
}

/// How many cores `cpus` belong to. A CPU that the tree at `root` does not describe is a core.
fn count_cores(cpus: &[usize], root: &Path) -> usize {
    let (mut left, mut cores) = (cpus.to_vec(), 0);
    while let Some(cpu) = left.pop() {
        let siblings = root.join(format!("cpu{cpu}/topology/thread_siblings_list"));
        let siblings = fs::read_to_string(siblings).unwrap_or_default();
        for range in siblings.trim().split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            if let (Ok(first), Ok(last)) = (first.parse(), last.parse()) {
                left.retain(|other| !(first..=last).contains(other));
            }
        }
        cores += 1;
    }
    cores
}

/// The CPU that this thread is on.
pub fn current_cpu() -> Option<usize> {
    // SAFETY: this call has no conditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

/// Moves this thread to a CPU that `is_wanted`, if its affinity allows any, and says whether it did.
/// The affinity ends as it began.
pub fn move_to(is_wanted: impl Fn(usize) -> bool) -> bool {
    let Ok(allowed) = sched_getaffinity(None) else { return false };
    let wanted = set_of((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu) && is_wanted(cpu)));
    wanted.count() > 0
        && sched_setaffinity(None, &wanted).and_then(|()| sched_setaffinity(None, &allowed)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many cores `cpus` belong to, where CPU `n` has the `n`-th list of siblings.
    fn cores(siblings: &[&str], cpus: &[usize]) -> usize {
        let root = tempfile::tempdir().unwrap();
        for (cpu, list) in siblings.iter().enumerate() {
            let folder = root.path().join(format!("cpu{cpu}/topology"));
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("thread_siblings_list"), format!("{list}\n")).unwrap();
        }
        count_cores(cpus, root.path())
    }

    #[test]
    fn the_threads_of_a_core_count_once() {
        let server = ["0,3", "1,4", "2,5", "0,3", "1,4", "2,5"];
        assert_eq!(cores(&server, &[0, 1, 2, 3, 4, 5]), 3);
        assert_eq!(cores(&server, &[0, 3]), 1);
        assert_eq!(cores(&server, &[1, 3, 5]), 3);
        let hybrid = ["0-1", "0-1", "2-3", "2-3", "4", "5", "6"];
        assert_eq!(cores(&hybrid, &[0, 1, 2, 3, 4, 5, 6]), 5);
        assert_eq!(cores(&hybrid, &[1, 2, 3, 6]), 3);
        assert_eq!(cores(&["0-1,4-5", "0-1,4-5", "2-3", "2-3", "0-1,4-5", "0-1,4-5"], &[0, 1, 3, 4, 5]), 2);
    }

    #[test]
    fn a_cpu_with_no_readable_siblings_is_a_core() {
        assert_eq!(cores(&[], &[0, 1, 7]), 3);
        assert_eq!(cores(&["", "x-", "3-1"], &[0, 1, 2]), 3);
    }

    #[test]
    fn a_pinned_thread_has_one_core() {
        let pin = || {
            let cpu = current_cpu().unwrap();
            Affinity(vec![cpu]).apply();
            let affinity = Affinity::of_this_thread();
            assert_eq!((affinity.cpus(), affinity.usable_cores()), (&[cpu][..], 1));
        };
        thread::spawn(pin).join().unwrap();
    }

    #[test]
    fn a_thread_that_moves_keeps_its_affinity() {
        let (before, here) = (Affinity::of_this_thread(), current_cpu().unwrap());
        assert_eq!(move_to(|cpu| cpu != here), before.cpus().len() > 1);
        assert!(!move_to(|_| false));
        assert_eq!(Affinity::of_this_thread().cpus(), before.cpus());
    }
}

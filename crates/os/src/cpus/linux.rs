//! Linux and Android: affinity masks, and what `/sys` and `/proc` say of the processor.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::LazyLock;
use std::thread;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const TOPOLOGY: &str = "/sys/devices/system/cpu";

#[derive(Clone, PartialEq)]
pub struct Affinity {
    pub cpus: Vec<usize>,
}

impl Affinity {
    pub fn of_this_thread() -> Self {
        let cpus = match sched_getaffinity(None) {
            Ok(set) => (0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect(),
            // The machine has more CPUs than a set holds, or a sandbox forbids the question.
            Err(_) => (0..parallelism().min(CpuSet::MAX_CPU)).collect(),
        };
        Self { cpus }
    }

    pub fn apply(&self, _: usize) {
        let _ = sched_setaffinity(None, &set_of(self.cpus.iter().copied()));
    }

    pub fn usable_cores(&self) -> usize {
        let big: Vec<_> = self.cpus.iter().copied().filter(|&cpu| !is_little(cpu)).collect();
        // Android keeps an app in the background to the little cores.
        let cpus = if big.is_empty() { &self.cpus } else { &big };
        count_cores(cpus, Path::new(TOPOLOGY)).min(parallelism())
    }
}

/// Whether this is one of a phone's efficiency cores, for which the others would wait at the end of each kernel.
fn is_little(cpu: usize) -> bool {
    static LITTLE: LazyLock<Vec<usize>> = LazyLock::new(|| {
        let capacity = |cpu| fs::read_to_string(format!("{TOPOLOGY}/cpu{cpu}/cpu_capacity")).ok();
        little_cpus(&Vec::from_iter((0..).map_while(|cpu| capacity(cpu)?.trim().parse().ok())))
    });
    cfg!(target_os = "android") && LITTLE.contains(&cpu)
}

/// The CPUs of the least capacity, if that is under three fifths of the greatest.
fn little_cpus(capacities: &[u32]) -> Vec<usize> {
    let (Some(&least), Some(&greatest)) = (capacities.iter().min(), capacities.iter().max()) else {
        return Vec::new();
    };
    (0..capacities.len()).filter(|&cpu| capacities[cpu] == least && 5 * least < 3 * greatest).collect()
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

pub fn current() -> Option<usize> {
    // SAFETY: this call has no conditions.
    usize::try_from(unsafe { libc::sched_getcpu() }).ok()
}

pub fn move_to(is_wanted: impl Fn(usize) -> bool) -> bool {
    let Ok(allowed) = sched_getaffinity(None) else { return false };
    let wanted =
        set_of((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu) && is_wanted(cpu) && !is_little(cpu)));
    wanted.count() > 0
        && sched_setaffinity(None, &wanted).and_then(|()| sched_setaffinity(None, &allowed)).is_ok()
}

pub fn processor_name() -> Option<String> {
    // The whole file takes milliseconds to make on a large x86 machine, and the name is near its start.
    name_in(BufReader::with_capacity(512, File::open("/proc/cpuinfo").ok()?))
}

/// The model's name. Arm's processors have none, but a maker's number and a part's for each kind of core.
fn name_in(cpuinfo: impl BufRead) -> Option<String> {
    let (mut maker, mut parts) = (String::new(), BTreeSet::new());
    for line in cpuinfo.lines().map_while(Result::ok) {
        match line.split_once(':').map(|(key, value)| (key.trim(), value.trim())) {
            Some(("model name", name)) => return Some(name.to_owned()),
            Some(("CPU implementer", number)) => maker = number.to_owned(),
            Some(("CPU part", part)) => drop(parts.insert(format!("{maker}:{part}"))),
            _ => {}
        }
    }
    (!parts.is_empty()).then(|| format!("Arm processor {}", Vec::from_iter(parts).join(" + ")))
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
    fn only_the_slowest_cluster_is_little_and_only_if_it_is_far_behind() {
        assert_eq!(little_cpus(&[160, 160, 160, 160, 498, 498, 1024, 1024]), [0, 1, 2, 3]);
        assert_eq!(little_cpus(&[790, 790, 790, 1024]), []);
        assert_eq!(little_cpus(&[1024, 1024]), []);
        assert_eq!(little_cpus(&[]), []);
    }

    #[test]
    fn arm_processors_are_named_by_their_kinds_of_core() {
        let core = |part| format!("processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: {part}\n\n");
        let name = |cpuinfo: &str| name_in(cpuinfo.as_bytes());
        let board = ["0xd0b", "0xd05", "0xd05"].map(core).concat();
        assert_eq!(name(&board).unwrap(), "Arm processor 0x41:0xd05 + 0x41:0xd0b");
        assert_eq!(name("model\t\t: 1\nmodel name\t: AMD EPYC 7B13\n").unwrap(), "AMD EPYC 7B13");
        assert_eq!(name("processor\t: 0\n"), None);
    }
}

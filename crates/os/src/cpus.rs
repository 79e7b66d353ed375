//! Which CPUs a thread may use, how many cores they make, and which one it is on.

#[cfg_attr(any(target_os = "linux", target_os = "android"), path = "cpus/linux.rs")]
#[cfg_attr(target_vendor = "apple", path = "cpus/apple.rs")]
#[cfg_attr(windows, path = "cpus/windows.rs")]
mod system;

/// Where a thread may run. On Apple's systems, which choose cores by a thread's quality of service, it is that.
#[derive(Clone, PartialEq)]
pub struct Affinity(system::Affinity);

impl Affinity {
    /// Where this thread may run.
    pub fn of_this_thread() -> Self {
        Self(system::Affinity::of_this_thread())
    }

    /// The numbers of the logical CPUs, in ascending order. There is at least one.
    pub fn cpus(&self) -> &[usize] {
        &self.0.cpus
    }

    /// Gives this thread the affinity, as far as the system allows. A thread of Windows keeps to one
    /// group of 64 CPUs, so threads with consecutive numbers fill one group's cores after another's.
    pub fn apply(&self, thread_number: usize) {
        self.0.apply(thread_number);
    }

    /// How many physical cores the CPUs belong to, or how many the quota of a control group or a job pays
    /// for if that is fewer. The efficiency cores of phones and of Apple's processors are left out.
    pub fn usable_cores(&self) -> usize {
        self.0.usable_cores().clamp(1, self.cpus().len())
    }
}

/// The CPU that this thread is on, where the system says.
pub fn current() -> Option<usize> {
    system::current()
}

/// Moves this thread to a CPU that `is_wanted`, if its affinity allows any, and says whether it did.
/// The affinity ends as it began.
pub fn move_to(is_wanted: impl Fn(usize) -> bool) -> bool {
    system::move_to(is_wanted)
}

/// What tells this model of processor from others. Tuning results are stored under it, so it must not change.
pub fn processor_name() -> Option<String> {
    system::processor_name()
}

/// Whether the processor has Arm's extensions `[i8mm, bf16]`, which `std` does not look for on Windows.
#[cfg(target_arch = "aarch64")]
pub fn matrix_extensions() -> [bool; 2] {
    #[cfg(windows)]
    return system::matrix_extensions();
    #[cfg(not(windows))]
    [std::arch::is_aarch64_feature_detected!("i8mm"), std::arch::is_aarch64_feature_detected!("bf16")]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_thread_is_on_one_of_its_cpus() {
        let affinity = Affinity::of_this_thread();
        assert!(affinity.cpus().is_sorted() && current().is_none_or(|cpu| affinity.cpus().contains(&cpu)));
        assert!(processor_name().is_some_and(|name| !name.is_empty() && name == name.trim()));
    }

    #[test]
    #[cfg(not(target_vendor = "apple"))]
    fn a_pinned_thread_has_one_core() {
        let pin = || {
            let cpu = current().unwrap();
            Affinity(system::Affinity { cpus: vec![cpu] }).apply(0);
            let affinity = Affinity::of_this_thread();
            assert_eq!((affinity.cpus(), affinity.usable_cores()), (&[cpu][..], 1));
        };
        std::thread::spawn(pin).join().unwrap();
    }

    #[test]
    #[cfg(not(target_vendor = "apple"))]
    fn a_thread_that_moves_keeps_its_affinity() {
        let (before, here) = (Affinity::of_this_thread(), current().unwrap());
        assert_eq!(move_to(|cpu| cpu != here), before.cpus().len() > 1);
        assert!(!move_to(|_| false));
        assert_eq!(Affinity::of_this_thread().cpus(), before.cpus());
    }
}

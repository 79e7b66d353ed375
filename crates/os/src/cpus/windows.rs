//! Windows has CPUs in groups of at most 64. Here a CPU's number is 64 times its group's, plus its own in that.

use std::ptr::null_mut;

use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_CPU_RATE_CONTROL_ENABLE, JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP,
    JOB_OBJECT_CPU_RATE_CONTROL_MIN_MAX_RATE, JOBOBJECT_CPU_RATE_CONTROL_INFORMATION,
    JobObjectCpuRateControlInformation, QueryInformationJobObject,
};
use windows_sys::Win32::System::Kernel::PROCESSOR_NUMBER;
use windows_sys::Win32::System::Registry::{HKEY_LOCAL_MACHINE, RRF_RT_REG_SZ, RegGetValueW};
use windows_sys::Win32::System::SystemInformation::{
    GROUP_AFFINITY, GetLogicalProcessorInformationEx, RelationProcessorCore,
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX as Record,
};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcessorNumberEx, GetCurrentThread, GetThreadGroupAffinity, SetThreadGroupAffinity,
};
use windows_sys::w;

const GROUP_CPUS: usize = 64;

/// A job's share of the machine is counted in these parts.
const WHOLE_RATE: usize = 10_000;

#[derive(Clone, PartialEq)]
pub struct Affinity {
    pub cpus: Vec<usize>,
}

impl Affinity {
    /// A thread that has the whole of its group has not been pinned, and so may use the other groups too.
    pub fn of_this_thread() -> Self {
        let own = group_affinity().unwrap_or(GROUP_AFFINITY { Mask: 1, ..Default::default() });
        let mut all = cores().concat();
        all.sort_unstable();
        let in_group = all.iter().copied().filter(|cpu| cpu / GROUP_CPUS == usize::from(own.Group));
        Self { cpus: if in_group.eq(cpus_of(own)) { all } else { cpus_of(own).collect() } }
    }

    pub fn apply(&self, thread_number: usize) {
        let cores = self.cores();
        let group = cores.iter().cycle().nth(thread_number).map_or(self.cpus[0], |core| core[0]) / GROUP_CPUS;
        set_group_affinity(group as u16, self.cpus.iter().copied().filter(|cpu| cpu / GROUP_CPUS == group));
    }

    pub fn usable_cores(&self) -> usize {
        self.cores().len().min(cores().concat().len() * job_rate().unwrap_or(WHOLE_RATE) / WHOLE_RATE)
    }

    fn cores(&self) -> Vec<Vec<usize>> {
        cores().into_iter().filter(|core| core.iter().any(|cpu| self.cpus.contains(cpu))).collect()
    }
}

fn cpus_of(affinity: GROUP_AFFINITY) -> impl Iterator<Item = usize> {
    let bits = (0..GROUP_CPUS).filter(move |bit| affinity.Mask >> bit & 1 == 1);
    bits.map(move |bit| usize::from(affinity.Group) * GROUP_CPUS + bit)
}

fn group_affinity() -> Option<GROUP_AFFINITY> {
    let mut affinity = GROUP_AFFINITY::default();
    // SAFETY: it is given space for its answer.
    (unsafe { GetThreadGroupAffinity(GetCurrentThread(), &mut affinity) } != 0).then_some(affinity)
}

fn set_group_affinity(group: u16, cpus: impl Iterator<Item = usize>) -> bool {
    let mask = cpus.fold(0, |mask, cpu| mask | 1 << (cpu % GROUP_CPUS));
    let affinity = GROUP_AFFINITY { Mask: mask, Group: group, ..Default::default() };
    // SAFETY: it only reads the structure.
    mask != 0 && unsafe { SetThreadGroupAffinity(GetCurrentThread(), &affinity, null_mut()) } != 0
}

/// The CPUs of each of the machine's physical cores.
fn cores() -> Vec<Vec<usize>> {
    let mut bytes = 0;
    // SAFETY: with no buffer, it only says how long one must be.
    unsafe { GetLogicalProcessorInformationEx(RelationProcessorCore, null_mut(), &mut bytes) };
    // The records are shorter than their type, so one is to spare for reading the last.
    let mut records = vec![Record::default(); bytes as usize / size_of::<Record>() + 2];
    // SAFETY: the buffer is longer than is said.
    if unsafe { GetLogicalProcessorInformationEx(RelationProcessorCore, records.as_mut_ptr(), &mut bytes) }
        == 0
    {
        return Vec::new();
    }
    let (mut cores, mut offset) = (Vec::new(), 0);
    while offset < bytes as usize {
        // SAFETY: a record starts here, and it describes a core, which is in one group.
        unsafe {
            let record = records.as_ptr().byte_add(offset).read_unaligned();
            cores.push(cpus_of(record.Anonymous.Processor.GroupMask[0]).collect());
            offset += record.Size as usize;
        }
    }
    cores
}

/// The most of the machine's time that this process's job may use, as in a container.
fn job_rate() -> Option<usize> {
    let mut control = JOBOBJECT_CPU_RATE_CONTROL_INFORMATION::default();
    let (class, bytes) = (JobObjectCpuRateControlInformation, size_of_val(&control) as u32);
    // SAFETY: it is given space for its answer, and every member of the union is made of integers.
    unsafe {
        QueryInformationJobObject(null_mut(), class, (&raw mut control).cast(), bytes, null_mut());
        let has = |flag| control.ControlFlags & flag != 0;
        if !has(JOB_OBJECT_CPU_RATE_CONTROL_ENABLE) {
            None
        } else if has(JOB_OBJECT_CPU_RATE_CONTROL_MIN_MAX_RATE) {
            Some(control.Anonymous.Anonymous.MaxRate.into())
        } else {
            has(JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP).then_some(control.Anonymous.CpuRate as usize)
        }
    }
}

pub fn current() -> Option<usize> {
    let mut cpu = PROCESSOR_NUMBER::default();
    // SAFETY: it is given space for its answer.
    unsafe { GetCurrentProcessorNumberEx(&mut cpu) };
    Some(usize::from(cpu.Group) * GROUP_CPUS + usize::from(cpu.Number))
}

pub fn move_to(is_wanted: impl Fn(usize) -> bool) -> bool {
    group_affinity().is_some_and(|allowed| {
        set_group_affinity(allowed.Group, cpus_of(allowed).filter(|&cpu| is_wanted(cpu)))
            && set_group_affinity(allowed.Group, cpus_of(allowed))
    })
}

pub fn processor_name() -> Option<String> {
    let (key, value) = (w!("HARDWARE\\DESCRIPTION\\System\\CentralProcessor\\0"), w!("ProcessorNameString"));
    let mut name = [0u16; 128];
    let (to, mut bytes) = (name.as_mut_ptr().cast(), size_of_val(&name) as u32);
    // SAFETY: the buffer is as long as is said.
    let status =
        unsafe { RegGetValueW(HKEY_LOCAL_MACHINE, key, value, RRF_RT_REG_SZ, null_mut(), to, &mut bytes) };
    let name = name.split(|&unit| unit == 0).next().filter(|_| status == 0)?;
    Some(String::from_utf16_lossy(name).trim().to_owned())
}

/// Windows knows of these from version 11 24H2 on, and denies them before.
#[cfg(target_arch = "aarch64")]
pub fn matrix_extensions() -> [bool; 2] {
    const PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE: u32 = 66;
    const PF_ARM_V86_BF16_INSTRUCTIONS_AVAILABLE: u32 = 68;
    // SAFETY: this call has no conditions.
    let has =
        |feature| unsafe { windows_sys::Win32::System::Threading::IsProcessorFeaturePresent(feature) } != 0;
    [PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE, PF_ARM_V86_BF16_INSTRUCTIONS_AVAILABLE].map(has)
}

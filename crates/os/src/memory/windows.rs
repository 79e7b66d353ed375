//! Windows: jobs, and the working set.

use std::ptr::null_mut;

use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_LIMIT_JOB_MEMORY, JOB_OBJECT_LIMIT_PROCESS_MEMORY, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, QueryInformationJobObject,
};
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::GetCurrentProcess;

pub fn limit_bytes() -> Option<usize> {
    let mut machine = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    let mut job = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    let (class, bytes) = (JobObjectExtendedLimitInformation, size_of_val(&job) as u32);
    // SAFETY: each is given space for its answer. Outside a job, no flag is set.
    unsafe {
        QueryInformationJobObject(null_mut(), class, (&raw mut job).cast(), bytes, null_mut());
        GlobalMemoryStatusEx(&mut machine);
    }
    let has = |flag| job.BasicLimitInformation.LimitFlags & flag != 0;
    let limits = [
        // Wine reports success and zeros to a thread that asks while another is asking.
        (machine.ullTotalPhys > 0, machine.ullTotalPhys as usize),
        (has(JOB_OBJECT_LIMIT_JOB_MEMORY), job.JobMemoryLimit),
        (has(JOB_OBJECT_LIMIT_PROCESS_MEMORY), job.ProcessMemoryLimit),
    ];
    limits.into_iter().filter_map(|(holds, bytes)| holds.then_some(bytes)).min()
}

pub fn peak_bytes() -> Option<u64> {
    let mut counters = PROCESS_MEMORY_COUNTERS::default();
    let bytes = size_of_val(&counters) as u32;
    // SAFETY: it is given space for its answer.
    let is_known = unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &mut counters, bytes) } != 0;
    is_known.then_some(counters.PeakWorkingSetSize as u64)
}

//! The one suite that every device must pass.
//!
//! The caller builds four kernels for its device. Their tensors are all of `i32`, and `x`, `y` and
//! `z` are the workgroup's position. On a GPU, a workgroup of `visit` has four work-items, and any other one.
//!
//! | kernel | bindings | scalars | each workgroup |
//! |---|---|---|---|
//! | `add` | `a`, `b`, `sum` | | `sum[x] = a[x] + b[x]` |
//! | `visit` | `cells` | `width`, `height` | with `n = (z * height + y) * width + x`, fills 256 words of scratch with `n + 1`, then adds their mean to `cells[n]` |
//! | `gather` | `table`, `indices`, `found` | `length` | `found[x] = table[indices[x]]`, with a fault and index 0 for one out of range |
//! | `total` | `out`, then any number | any number | `out[0]` is the sum of the scalars and of each other binding's first element |

mod kernels;
mod memory;
mod streams;

use std::sync::Arc;

use crate::{
    Buffer, Code, CodeFormat, Command, CommandList, Device, Kernel, Launch, Location, Scope, Stream,
    StreamMode,
};

/// The names of the kernels that the suite needs.
pub const KERNELS: [&str; 4] = ["add", "visit", "gather", "total"];

macro_rules! cases {
    ($($module:ident::$case:ident),* $(,)?) => { &[$((stringify!($case), $module::$case as fn(&mut Fixture))),*] };
}

type Case = (&'static str, fn(&mut Fixture));

const CASES: &[Case] = cases![
    memory::attributes_make_sense,
    memory::allocations_are_aligned_and_as_long_as_asked,
    memory::too_large_an_allocation_is_an_error,
    memory::copies_go_in_every_direction,
    memory::copies_and_fills_keep_to_their_ranges,
    memory::the_host_reaches_pinned_and_shared_memory,
    memory::constants_hold_their_data,
    memory::a_workspace_reuses_what_comes_back,
    kernels::bad_code_is_an_error,
    kernels::code_of_another_format_or_abi_is_refused,
    kernels::every_workgroup_runs_once_with_scratch_of_its_own,
    kernels::commands_see_what_earlier_ones_wrote,
    kernels::a_list_is_replayed_with_other_buffers,
    kernels::there_is_no_limit_on_arguments,
    kernels::kernels_reach_host_memory_where_it_is_shared,
    kernels::a_bad_index_names_its_site,
    kernels::each_command_is_timed,
    streams::an_asynchronous_stream_does_not_block,
    streams::an_event_orders_one_stream_after_another,
    streams::an_event_carries_failure,
    streams::a_stream_that_takes_a_cancellation_stops_between_commands,
    streams::queued_work_keeps_what_it_names,
    streams::synchronizing_waits_for_every_stream,
    streams::threads_share_a_device,
];

/// Runs every case in both stream modes, printing each one's name first.
///
/// # Panics
/// At the first thing that the device gets wrong.
///
/// # Safety
/// `image` must be code for this device's own target that has the kernels above.
pub unsafe fn run(device: &Arc<dyn Device>, format: CodeFormat, image: &[u8]) {
    let names = KERNELS.map(String::from);
    let starts_early = device.attributes().target.kernels_start_early();
    let code = Code { starts_early, ..Code::new(format, image, &names) };
    // SAFETY: the caller's promise.
    let kernels = unsafe { device.load(code) }.expect("the suite's kernels load").kernels;
    for mode in [StreamMode::Eager, StreamMode::Asynchronous] {
        for (name, case) in CASES {
            println!("{name} ({mode:?})");
            case(&mut Fixture::new(device, code, &kernels, mode));
        }
    }
}

/// A stream to try things on. Its methods are safe only as the cases use them: within their
/// buffers, and waiting before any borrow ends.
struct Fixture<'a> {
    device: &'a Arc<dyn Device>,
    code: Code<'a>,
    kernels: &'a [Kernel],
    stream: Box<dyn Stream>,
}

/// The start of a slot.
fn slot(slot: usize) -> Location {
    Location { slot, offset: 0 }
}

fn to_bytes(values: &[i32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

impl<'a> Fixture<'a> {
    fn new(device: &'a Arc<dyn Device>, code: Code<'a>, kernels: &'a [Kernel], mode: StreamMode) -> Self {
        Self { device, code, kernels, stream: device.stream(mode).unwrap() }
    }

    /// Another stream of the same device.
    fn another(&self, mode: StreamMode) -> Self {
        Self::new(self.device, self.code, self.kernels, mode)
    }

    fn copy(&mut self, from: &Buffer, to: &Buffer) {
        // SAFETY: see the type.
        unsafe { self.stream.copy(from, to) }
    }

    fn fill(&mut self, to: &Buffer, value: u8) {
        // SAFETY: see the type.
        unsafe { self.stream.fill(to, value) }
    }

    fn submit(&mut self, list: &dyn CommandList, slots: &[Buffer]) {
        // SAFETY: see the type.
        unsafe { self.stream.submit(list, slots) }
    }

    /// New device memory that holds `values`.
    fn upload(&mut self, values: &[i32]) -> Buffer {
        let (bytes, buffer) =
            (to_bytes(values), self.device.allocate(4 * values.len(), 64, Scope::Device).unwrap());
        self.copy(&Buffer::borrowed(&bytes), &buffer);
        self.stream.wait().unwrap();
        buffer
    }

    fn download(&mut self, buffer: &Buffer) -> Vec<i32> {
        let mut bytes = vec![0xa5; buffer.len()];
        self.copy(buffer, &Buffer::borrowed_mut(&mut bytes));
        self.stream.wait().unwrap();
        bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect()
    }

    /// A launch of `width` workgroups, at site 1.
    fn launch(&self, kernel: &str, bindings: &'a [Location], scalars: &'a [i64], width: u32) -> Launch<'a> {
        let kernel = &self.kernels[KERNELS.iter().position(|name| *name == kernel).unwrap()];
        Launch {
            kernel,
            bindings,
            scalars,
            grid: [width, 1, 1],
            workgroup: Default::default(),
            scratch_bytes: 0,
            site: 1,
            concurrent: false,
        }
    }

    fn list(&self, commands: &[Command<'_>]) -> Box<dyn CommandList> {
        let mut list = self.device.command_list().unwrap();
        commands.iter().for_each(|&command| list.push(command).unwrap());
        list
    }

    /// A list that adds `count` elements of slots 0 and 1 into slot 2.
    fn adder(&self, count: u32) -> Box<dyn CommandList> {
        self.list(&[Command::Launch(self.launch("add", &[0, 1, 2].map(slot), &[], count))])
    }

    /// Looks `indices` up in the table `[10, 20, 30]`, at site 7, and does not wait.
    fn gather(&mut self, indices: &[i32]) -> Buffer {
        let slots = [self.upload(&[10, 20, 30]), self.upload(indices), self.upload(indices)];
        let bindings = [0, 1, 2].map(slot);
        let launch = Launch { site: 7, ..self.launch("gather", &bindings, &[3], indices.len() as u32) };
        self.submit(&*self.list(&[Command::Launch(launch)]), &slots);
        slots[2].clone()
    }
}

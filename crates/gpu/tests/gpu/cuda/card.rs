//! What must hold on a real card, as on the test driver.

use precast_device::{
    Buffer, Code, CodeFormat, Command, Kernel, Launch, Location, Result, Scope, Workgroup, conformance,
};

use super::open;
use crate::faults::assert_says;
use crate::kernels::{Rig, ptx};

fn at(offset: usize) -> Location {
    Location { slot: 0, offset }
}

/// A kernel for `cuda-sm75`, which every card runs.
fn load(rig: &Rig, name: &str) -> Kernel {
    let (text, names) = (ptx(false), [name.to_owned()]);
    // SAFETY: it keeps to the ABI.
    unsafe { rig.device.load(Code::new(CodeFormat::Ptx, text.as_bytes(), &names)) }.unwrap().kernels.remove(0)
}

fn launch<'a>(kernel: &'a Kernel, bindings: &'a [Location], scalars: &'a [i64]) -> Launch<'a> {
    let (grid, workgroup) = ([1; 3], Workgroup::default());
    Launch { kernel, bindings, scalars, grid, workgroup, scratch_bytes: 0, site: 1, concurrent: false }
}

/// What the commands make of `values`, in one submission with the upload and the download.
fn run(rig: &mut Rig, commands: &[Command<'_>], values: &[i32]) -> Result<Vec<i32>> {
    let mut list = rig.device.command_list()?;
    commands.iter().try_for_each(|&command| list.push(command))?;
    let slots = [rig.device.allocate(size_of_val(values), 64, Scope::Device)?];
    rig.copy(&Buffer::borrowed(bytemuck::cast_slice(values)), &slots[0]);
    rig.submit(&*list, &slots);
    rig.download(&slots[0])
}

#[test]
#[ignore = "needs a card, or the drivers of `cargo xtask gpu-env`"]
fn it_conforms() {
    let device = open(0);
    let text = ptx(device.attributes().target.kernels_start_early());
    // SAFETY: these are the suite's kernels.
    unsafe { conformance::run(&device, CodeFormat::Ptx, text.as_bytes()) };
}

#[test]
#[ignore = "needs a card, or the drivers of `cargo xtask gpu-env`"]
fn copies_and_fills_have_any_alignment_and_length_and_keep_their_order() {
    let (mut rig, values) = (Rig::new(open(0)).unwrap(), Vec::from_iter((0..5000).map(|n| n * 40_503)));
    let mut seed = 1_usize;
    let mut draw = |choices: &[usize]| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        choices[(seed >> 33) % choices.len()]
    };
    for _ in 0..20 {
        let mut expected = values.clone();
        let model: &mut [u8] = bytemuck::cast_slice_mut(&mut expected);
        let command = |n: u8| {
            let (first, bytes) = (draw(&[0, 1, 2, 3]), draw(&[1, 3, 4, 12, 16, 17, 36, 4096, 4099]));
            let [from, to] = [first, (first + draw(&[1, 2, 3])) % 4];
            let [from, to] = [from, to].map(|quarter| quarter * 4800 + draw(&[0, 0, 16, 4, 1]));
            if n % 5 == 4 {
                model[to..to + bytes].fill(n);
                return Command::Fill { to: at(to), bytes, value: n };
            }
            model.copy_within(from..from + bytes, to);
            Command::Copy { from: at(from), to: at(to), bytes }
        };
        let commands: Vec<_> = (0..12).map(command).collect();
        assert!(run(&mut rig, &commands, &values).unwrap() == expected);
    }
}

#[test]
#[ignore = "needs a card, or the drivers of `cargo xtask gpu-env`"]
fn a_long_upload_arrives_whole_before_the_kernel_that_reads_it() {
    let mut rig = Rig::new(open(0)).unwrap();
    let add = load(&rig, "add");
    for count in [(1 << 18) + 1, 2_500_003] {
        let (mut values, bindings) = (Vec::from_iter(1..=count), [4, 4 * (count as usize - 1), 0].map(at));
        let found = run(&mut rig, &[Command::Launch(launch(&add, &bindings, &[]))], &values).unwrap();
        values[0] = 2 + count;
        assert!(found == values);
    }
}

#[test]
#[ignore = "needs a card, or the drivers of `cargo xtask gpu-env`"]
fn queued_launches_of_one_graph_each_keep_their_own_arguments() {
    let mut rig = Rig::new(open(0)).unwrap();
    let (ones, sums) =
        (rig.upload(&[1; 40], Scope::Device).unwrap(), rig.upload(&[0; 40], Scope::Device).unwrap());
    for width in 1..=40 {
        rig.submit(&*rig.list("add", 3, &[], width), &[ones.clone(), sums.clone(), sums.clone()]);
        rig.stream.signal();
    }
    assert!(rig.download(&sums).unwrap().into_iter().eq((1..=40).rev()));
}

#[test]
#[ignore = "needs a card, or the drivers of `cargo xtask gpu-env`"]
fn a_kernel_has_the_shared_memory_that_its_launch_declares() {
    let mut rig = Rig::new(open(0)).unwrap();
    let (relay, bindings) = (load(&rig, "relay"), [at(0)]);
    let mut relay = |shared_bytes, scalars: &[i64]| {
        let workgroup = Workgroup { size: [1; 3], shared_bytes };
        run(&mut rig, &[Command::Launch(Launch { workgroup, ..launch(&relay, &bindings, scalars) })], &[7, 0])
    };
    for bytes in [4, 48 << 10, 64 << 10, 49 << 10] {
        assert_eq!(relay(bytes, &[bytes as i64]), Ok(vec![7, 7]));
    }
    assert_says(relay(1 << 20, &[4]), &["\"relay\"", "1048576 bytes of local memory"]);
    assert_says(relay(4, &[]), &["takes 7 arguments, not 6"]);
}

#[test]
#[ignore = "needs a card, or the drivers of `cargo xtask gpu-env`"]
fn a_failed_build_has_the_compilers_log() {
    let text = ptx(false).replace("neg.s64", "slip.s64");
    // SAFETY: nothing is run.
    let built = unsafe { open(0).load(Code::new(CodeFormat::Ptx, text.as_bytes(), &["add".to_owned()])) };
    assert_says(built, &["cuModuleLoadDataEx gave CUDA_ERROR_INVALID_PTX", "slip"]);
}

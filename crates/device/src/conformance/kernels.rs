//! The cases for code, dispatches and command lists.

use super::{Bench, slot, to_bytes};
use crate::{Buffer, Code, CodeFormat, Command, DeviceError, Launch, Location, Workgroup};

pub fn bad_code_is_an_error(bench: &mut Bench) {
    let load = |image, name: &str| {
        // SAFETY: the image is the suite's own, or one that no loader accepts.
        unsafe { bench.device.load(Code { image, entry_points: &[name.to_owned()], ..bench.code }) }.err()
    };
    assert!(matches!(load(b"this is not code", "add"), Some(DeviceError::Load(log)) if !log.is_empty()));
    assert!(
        matches!(load(bench.code.image, "absent"), Some(DeviceError::Load(log)) if log.contains("absent"))
    );
}

pub fn code_of_another_format_or_abi_is_refused(bench: &mut Bench) {
    let format = if bench.code.format == CodeFormat::Elf { CodeFormat::Spirv } else { CodeFormat::Elf };
    for (code, words) in
        [(Code { format, ..bench.code }, "does not load"), (Code { abi: 99, ..bench.code }, "version 99")]
    {
        // SAFETY: the image is the suite's own.
        let refusal = unsafe { bench.device.load(code) }.err();
        assert!(matches!(&refusal, Some(DeviceError::Load(why)) if why.contains(words)), "{refusal:?}");
    }
}

pub fn every_workgroup_runs_once_with_scratch_of_its_own(bench: &mut Bench) {
    for grid in [[1, 1, 1], [2, 1, 1], [1, 3, 1], [1, 1, 5], [7, 5, 3], [61, 17, 11]] {
        let count = grid.iter().product::<u32>() as i32;
        let cells = bench.upload(&vec![0; count as usize + 1]);
        let (bindings, scalars) = ([slot(0)], [grid[0].into(), grid[1].into()]);
        let workgroup = Workgroup { size: [4, 1, 1], shared_bytes: 0 };
        let launch =
            Launch { grid, workgroup, scratch_bytes: 1024, ..bench.launch("visit", &bindings, &scalars, 1) };
        bench.submit(&*bench.list(&[Command::Launch(launch)]), std::slice::from_ref(&cells));
        assert!(bench.download(&cells).into_iter().eq((1..=count).chain([0])), "{grid:?}");
    }
}

pub fn commands_see_what_earlier_ones_wrote(bench: &mut Bench) {
    const WIDTH: usize = 100;
    const ROWS: usize = 30;
    // Row 0 is filled, row 1 is a copy, and each later row is the sum of the two before it.
    let row = |n: usize| Location { slot: 0, offset: n * WIDTH * 4 };
    let bindings: Vec<_> = (2..ROWS).map(|n| [row(n - 2), row(n - 1), row(n)]).collect();
    let mut commands = vec![
        Command::Fill { to: row(0), bytes: WIDTH * 4, value: 0xff },
        Command::Copy { from: row(0), to: row(1), bytes: WIDTH * 4 },
    ];
    commands
        .extend(bindings.iter().map(|rows| Command::Launch(bench.launch("add", rows, &[], WIDTH as u32))));
    let table = bench.upload(&[0; WIDTH * ROWS]);
    bench.submit(&*bench.list(&commands), std::slice::from_ref(&table));
    assert_eq!(bench.download(&table)[(ROWS - 1) * WIDTH..], [-832_040; WIDTH]);
}

pub fn a_list_is_replayed_with_other_buffers(bench: &mut Bench) {
    let [a, b, c, d] = [[1, 2], [10, 20], [0, 0], [0, 0]].map(|values| bench.upload(&values));
    let mut list = bench.adder(2);
    bench.submit(&*list, &[a.clone(), b.clone(), c.clone()]);
    bench.submit(&*list, &[c.clone(), b, d.clone()]);
    list.clear();
    bench.submit(&*list, &[]);
    list.push(Command::Copy { from: slot(0), to: slot(1), bytes: 4 }).unwrap();
    bench.submit(&*list, &[a.slice(4, 4), c.clone()]);
    assert_eq!([bench.download(&c), bench.download(&d)], [[2, 22], [21, 42]]);
}

pub fn there_is_no_limit_on_arguments(bench: &mut Bench) {
    let slots = [bench.upload(&[0]), bench.upload(&(1..=300).collect::<Vec<_>>())];
    let elements = (0..300).map(|n| Location { slot: 1, offset: 4 * n });
    let bindings: Vec<_> = [slot(0)].into_iter().chain(elements).collect();
    let scalars: Vec<i64> = (1..=200).chain([1 << 40, 5 - (1 << 40)]).collect();
    bench.submit(&*bench.list(&[Command::Launch(bench.launch("total", &bindings, &scalars, 1))]), &slots);
    assert_eq!(bench.download(&slots[0]), [45_150 + 20_100 + 5]);
}

pub fn kernels_reach_host_memory_where_it_is_shared(bench: &mut Bench) {
    #[repr(align(4))]
    struct Words([u8; 8]);

    if bench.device.attributes().shares_host_memory {
        let (given, mut doubled) = (Words([3, 0, 0, 0, 4, 0, 0, 0]), Words([0; 8]));
        let given = Buffer::borrowed(&given.0);
        bench.submit(&*bench.adder(2), &[given.clone(), given, Buffer::borrowed_mut(&mut doubled.0)]);
        bench.stream.wait().unwrap();
        assert_eq!(doubled.0[..], to_bytes(&[6, 8]));
    }
}

pub fn a_bad_index_names_its_site(bench: &mut Bench) {
    for bad in [3, -1, i32::MAX] {
        bench.gather(&[0, 1, 2, bad]);
        assert_eq!(bench.stream.wait(), Err(DeviceError::Fault(7)));
        let found = bench.gather(&[2, 0]);
        assert_eq!(bench.download(&found), [30, 10]);
    }
}

pub fn each_command_is_timed(bench: &mut Bench) {
    let slots = [0, 0, 0].map(|value| bench.upload(&[value; 1000]));
    let (add, fill) = (bench.adder(1000), bench.list(&[Command::Fill { to: slot(0), bytes: 4, value: 0 }]));
    bench.submit(&*add, &slots);
    bench.stream.start_timing();
    [&add, &fill, &add].into_iter().for_each(|list| bench.submit(&**list, &slots));
    let timings = bench.stream.finish_timing();
    assert_eq!(timings.len(), 3);
    assert!(timings.windows(2).all(|pair| pair[0].start + pair[0].duration <= pair[1].start));
    bench.submit(&*add, &slots);
    assert_eq!(bench.stream.finish_timing(), []);
}

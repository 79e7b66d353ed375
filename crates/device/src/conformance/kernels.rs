//! The cases for code, dispatches and command lists.

use super::{Fixture, slot, to_bytes};
use crate::{Buffer, Code, CodeFormat, Command, DeviceError, Launch, Location, Workgroup};

pub fn bad_code_is_an_error(fixture: &mut Fixture) {
    let load = |image, name: &str| {
        // SAFETY: the image is the suite's own, or one that no loader accepts.
        unsafe { fixture.device.load(Code { image, entry_points: &[name.to_owned()], ..fixture.code }) }.err()
    };
    assert!(matches!(load(b"this is not code", "add"), Some(DeviceError::Load(log)) if !log.is_empty()));
    assert!(
        matches!(load(fixture.code.image, "absent"), Some(DeviceError::Load(log)) if log.contains("absent"))
    );
}

pub fn code_of_another_format_or_abi_is_refused(fixture: &mut Fixture) {
    let format = if fixture.code.format == CodeFormat::Elf { CodeFormat::Spirv } else { CodeFormat::Elf };
    for (code, words) in
        [(Code { format, ..fixture.code }, "does not load"), (Code { abi: 99, ..fixture.code }, "version 99")]
    {
        // SAFETY: the image is the suite's own.
        let refusal = unsafe { fixture.device.load(code) }.err();
        assert!(matches!(&refusal, Some(DeviceError::Load(why)) if why.contains(words)), "{refusal:?}");
    }
}

pub fn every_workgroup_runs_once_with_scratch_of_its_own(fixture: &mut Fixture) {
    for grid in [[1, 1, 1], [2, 1, 1], [1, 3, 1], [1, 1, 5], [7, 5, 3], [61, 17, 11]] {
        let count = grid.iter().product::<u32>() as i32;
        let cells = fixture.upload(&vec![0; count as usize + 1]);
        let (bindings, scalars) = ([slot(0)], [grid[0].into(), grid[1].into()]);
        let workgroup = Workgroup { size: [4, 1, 1], shared_bytes: 0 };
        let launch = Launch {
            grid,
            workgroup,
            scratch_bytes: 1024,
            ..fixture.launch("visit", &bindings, &scalars, 1)
        };
        fixture.submit(&*fixture.list(&[Command::Launch(launch)]), std::slice::from_ref(&cells));
        assert!(fixture.download(&cells).into_iter().eq((1..=count).chain([0])), "{grid:?}");
    }
}

pub fn commands_see_what_earlier_ones_wrote(fixture: &mut Fixture) {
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
        .extend(bindings.iter().map(|rows| Command::Launch(fixture.launch("add", rows, &[], WIDTH as u32))));
    let table = fixture.upload(&[0; WIDTH * ROWS]);
    fixture.submit(&*fixture.list(&commands), std::slice::from_ref(&table));
    assert_eq!(fixture.download(&table)[(ROWS - 1) * WIDTH..], [-832_040; WIDTH]);
}

pub fn a_list_is_replayed_with_other_buffers(fixture: &mut Fixture) {
    let [a, b, c, d] = [[1, 2], [10, 20], [0, 0], [0, 0]].map(|values| fixture.upload(&values));
    let mut list = fixture.adder(2);
    fixture.submit(&*list, &[a.clone(), b.clone(), c.clone()]);
    fixture.submit(&*list, &[c.clone(), b, d.clone()]);
    list.clear();
    fixture.submit(&*list, &[]);
    list.push(Command::Copy { from: slot(0), to: slot(1), bytes: 4 }).unwrap();
    fixture.submit(&*list, &[a.slice(4, 4), c.clone()]);
    assert_eq!([fixture.download(&c), fixture.download(&d)], [[2, 22], [21, 42]]);
}

pub fn there_is_no_limit_on_arguments(fixture: &mut Fixture) {
    let slots = [fixture.upload(&[0]), fixture.upload(&(1..=300).collect::<Vec<_>>())];
    let elements = (0..300).map(|n| Location { slot: 1, offset: 4 * n });
    let bindings: Vec<_> = [slot(0)].into_iter().chain(elements).collect();
    let scalars: Vec<i64> = (1..=200).chain([1 << 40, 5 - (1 << 40)]).collect();
    fixture
        .submit(&*fixture.list(&[Command::Launch(fixture.launch("total", &bindings, &scalars, 1))]), &slots);
    assert_eq!(fixture.download(&slots[0]), [45_150 + 20_100 + 5]);
}

pub fn kernels_reach_host_memory_where_it_is_shared(fixture: &mut Fixture) {
    #[repr(align(4))]
    struct Words([u8; 8]);

    if fixture.device.attributes().shares_host_memory {
        let (given, mut doubled) = (Words([3, 0, 0, 0, 4, 0, 0, 0]), Words([0; 8]));
        let given = Buffer::borrowed(&given.0);
        fixture.submit(&*fixture.adder(2), &[given.clone(), given, Buffer::borrowed_mut(&mut doubled.0)]);
        fixture.stream.wait().unwrap();
        assert_eq!(doubled.0[..], to_bytes(&[6, 8]));
    }
}

pub fn a_bad_index_names_its_site(fixture: &mut Fixture) {
    for bad in [3, -1, i32::MAX] {
        fixture.gather(&[0, 1, 2, bad]);
        assert_eq!(fixture.stream.wait(), Err(DeviceError::Fault(7)));
        let found = fixture.gather(&[2, 0]);
        assert_eq!(fixture.download(&found), [30, 10]);
    }
}

pub fn each_command_is_timed(fixture: &mut Fixture) {
    let slots = [0, 0, 0].map(|value| fixture.upload(&[value; 1000]));
    let (add, fill) =
        (fixture.adder(1000), fixture.list(&[Command::Fill { to: slot(0), bytes: 4, value: 0 }]));
    fixture.submit(&*add, &slots);
    fixture.stream.start_timing();
    [&add, &fill, &add].into_iter().for_each(|list| fixture.submit(&**list, &slots));
    let timings = fixture.stream.finish_timing();
    assert_eq!(timings.len(), 3);
    assert!(timings.windows(2).all(|pair| pair[0].start + pair[0].duration <= pair[1].start));
    fixture.submit(&*add, &slots);
    assert_eq!(fixture.stream.finish_timing(), []);
}

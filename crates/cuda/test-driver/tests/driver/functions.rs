//! Arithmetic and conversions give the bits that the same C++ gives on the host.

use std::fs;
use std::process::Command;

use crate::card::{Card, Launch};
use crate::toolkit;

const SOURCE: &str = include_str!("../data/functions.cu");
const ROWS: usize = 4096;

/// Bits that, as an integer or as a float of that width, are often at an end, a tie or a power of two.
fn draw(random: &mut fastrand::Rng, bits: u32) -> u64 {
    let (ones, any) = (u64::MAX >> (64 - bits), random.u64(..));
    let near_one = (ones >> 2).wrapping_add_signed(random.i64(..) >> (64 - bits + random.u32(2..7)));
    let cleared = !0 << random.u32(..bits);
    let value = match random.u32(..6) {
        0 => any,
        1 => (any & ones) >> random.u32(..bits),
        2 => ones >> 1 & cleared,
        3 => near_one,
        _ => near_one & cleared,
    };
    value.wrapping_add_signed([0, 0, 1, -1][random.usize(..4)]) ^ u64::from(random.bool()) << (bits - 1)
}

#[test]
#[ignore = "needs nvcc"]
fn they_agree_with_the_host() {
    let (work, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(0));
    let given: Vec<_> = (0..12 * ROWS).map(|index| draw(&mut random, 8 << (index % 12 / 3))).collect();
    fs::write(work.path().join("in"), bytemuck::cast_slice(&given)).unwrap();
    fs::write(work.path().join("host.cc"), SOURCE).unwrap();
    let headers = toolkit::folder("PRECAST_TEST_CUDA_INCLUDE");
    toolkit::run(
        Command::new("g++").args(["-std=c++17", "host.cc", "-o", "host", "-I"]).arg(headers),
        work.path(),
    );
    let names = toolkit::run(&mut Command::new(work.path().join("host")), work.path());
    let names: Vec<_> = names.lines().collect();
    let expected: Vec<u64> = bytemuck::pod_collect_to_vec(&fs::read(work.path().join("out")).unwrap());
    assert_eq!(expected.len(), ROWS * names.len());

    let (text, card) = (toolkit::ptx(SOURCE), Card::open(90));
    let (function, arguments) = (
        card.function(&text, "functions"),
        vec![card.upload(&given), card.upload(&vec![0_u64; expected.len()])],
    );
    let launch = Launch {
        function,
        blocks: [ROWS as u32 / 128, 1],
        threads: 128,
        arguments: arguments.clone(),
        ..Launch::default()
    };
    assert_eq!(card.run(&[launch]), "");
    let got = card.download::<u64>(arguments[1], expected.len());
    let differences = names.iter().enumerate().filter_map(|(column, name)| {
        let at = (column..got.len()).step_by(names.len()).find(|&at| got[at] != expected[at])?;
        Some(format!(
            "{name} of {:x?} is {:x}, not {:x}\n",
            &given[at / names.len() * 12..][..12],
            got[at],
            expected[at]
        ))
    });
    let differences: String = differences.collect();
    assert!(differences.is_empty(), "{differences}");
}

//! The counts that a launch adds to a file.

use serde_json::{Value, json};

use crate::card::{Card, Launch};

/// A warp copies words that are `stride` bytes apart from global to shared memory.
const KERNEL: &str = ".version 7.0\n.target sm_80\n.address_size 64
.visible .entry strided(.param .u64 data, .param .u32 stride) {
    .shared .align 16 .b8 tile[8192]; .reg .b32 %at, %base, %word; .reg .b64 %data, %far;
    ld.param.u64 %data, [data]; ld.param.u32 %at, [stride]; mov.u32 %word, %tid.x; mov.u32 %base, tile;
    mad.wide.u32 %far, %word, %at, %data; mad.lo.u32 %at, %word, %at, %base;
    ld.global.b32 %word, [%far]; st.shared.b32 [%at], %word;
}";

#[test]
fn bank_conflicts_and_sectors_follow_the_stride() {
    let Some(path) = std::env::var_os("CUDA_TEST_COUNTS") else {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        assert!(
            again.arg("counts::").env("CUDA_TEST_COUNTS", file.path()).output().unwrap().status.success()
        );
        return assert_eq!(std::fs::read_to_string(file).unwrap().lines().count(), 5);
    };
    let card = Card::open(80);
    let (function, data) = (card.function(KERNEL, "strided"), card.upload(&[0_u8; 8192]));
    for (stride, conflicts, sectors) in [(0, 0, 1), (4, 0, 4), (8, 1, 8), (128, 31, 32), (132, 0, 32)] {
        let launch = Launch {
            function,
            blocks: [3, 1],
            threads: 32,
            arguments: vec![data, stride],
            ..Launch::default()
        };
        assert_eq!(card.run(&[launch]), "");
        let counts: Value = std::fs::read_to_string(&path).unwrap().lines().last().unwrap().parse().unwrap();
        let expected = json!({
            "kernel": "strided", "blocks": 3, "threads": 32, "shared_bytes": 8192, "shared_requests": 3,
            "bank_conflicts": 3 * conflicts, "bytes_read": 3 * 128, "bytes_written": 0, "sectors": 3 * sectors,
        });
        assert_eq!(counts, expected);
    }
}

//! Each kind of fault is caught, and the same kernel with the fault mended is not blamed.

use crate::card::*;

/// The body starts on line 9. `%own` is the thread's word of shared memory and `%mine` its word of the 4,096 bytes
/// at `%data`. `%first` says whether it is its block's first.
fn kernel(body: &str) -> String {
    format!(
        ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry k(.param .u64 data) {{
        .shared .align 16 .b8 tile[1024]; .local .align 4 .b8 frame[8];
        .reg .pred %p, %first; .reg .b32 %t, %b, %n, %own, %r<8>; .reg .b64 %data, %mine, %d;
        mov.u32 %t, %tid.x; mov.u32 %b, %ctaid.x; mov.u32 %n, %ntid.x; mov.u32 %own, tile; ld.param.u64 %data, [data];
        mad.lo.u32 %own, %t, 4, %own; mad.lo.u32 %n, %b, %n, %t; mad.wide.u32 %mine, %n, 4, %data; setp.eq.u32 %first, %t, 0;
        {body}\n}}"
    )
}

/// Two blocks of two warps.
fn launch(card: &Card, body: &str, data: u64, edge: Edge) -> Launch {
    Launch {
        function: card.function(&kernel(body), "k"),
        blocks: [2, 1],
        threads: 64,
        shared: 0,
        arguments: vec![data],
        edge,
    }
}

fn violations(bodies: &[&str], edge: Edge) -> String {
    let card = Card::open(90);
    let data = card.upload(&[0_u32; 1024]);
    card.run(&bodies.iter().map(|body| launch(&card, body, data, edge)).collect::<Vec<_>>())
}

/// In the kernels, `<WRONG|RIGHT>` marks the fault and what mends it.
#[track_caller]
fn check_chain(bodies: &[&str], edge: Edge, expected: &str) {
    let [wrong, right] = [0, 1].map(|side| {
        let choose =
            |(index, part)| if index % 2 == 0 { part } else { str::split(part, '|').nth(side).unwrap() };
        let bodies: Vec<String> =
            bodies.iter().map(|body| body.split(['<', '>']).enumerate().map(choose).collect()).collect();
        violations(&bodies.iter().map(String::as_str).collect::<Vec<_>>(), edge)
    });
    assert!(wrong.contains(expected), "{wrong:?}");
    assert_eq!(right, "");
}

#[track_caller]
fn check(body: &str, expected: &str) {
    check_chain(&[body], Edge::Full, expected);
}

const FILL: &str = "st.shared.b32 [%own], %t;";

#[test]
fn a_message_names_the_kernel_the_line_the_thread_and_the_address() {
    assert_eq!(
        violations(&[&format!("{FILL}\n ld.shared.b32 %r0, [tile+8];")], Edge::Full),
        "kernel `k`, line 10, block [0, 0, 0], thread [0, 0, 0]: a read of 4 bytes at shared address 0x408 races with \
         a write at line 9 by thread 2 of this block, with no barrier between"
    );
}

#[test]
fn races_in_shared_memory() {
    let neighbour = |distance| format!("xor.b32 %r1, %own, {};", 4 * distance);
    let (lane, warp) = (neighbour(1), neighbour(32));
    check(&format!("{FILL} <|bar.warp.sync -1;> {lane} ld.shared.b32 %r0, [%r1];"), "races with a write");
    check(
        &format!("{FILL} bar.sync 0; {FILL} <bar.warp.sync -1|bar.sync 0>; {warp} ld.shared.b32 %r0, [%r1];"),
        "races",
    );
    check(
        &format!("{FILL} bar.sync 0; {lane} ld.shared.b32 %r0, [%r1]; <|bar.warp.sync -1;> {FILL}"),
        "races with a read",
    );
    check("st.shared.b32 [tile], <%t|%b>;", "races with a write");
    // The writer is the first reader, or the last, but not the only one.
    for writer in [0, 63] {
        let write = format!("setp.eq.u32 %p, %t, {writer}; @%p st.shared.b32 [tile], 1;");
        check(
            &format!("{FILL} bar.sync 0; ld.shared.b32 %r0, [tile]; <|bar.sync 0;> {write}"),
            "races with a read",
        );
    }
    // Neighbouring bytes are apart, until a wider access takes in several.
    check(
        "mov.u32 %r1, tile; add.u32 %r1, %r1, %t; st.shared.u8 [%r1], %t; @%first ld.shared.<u16|u8> %r0, [%r1];",
        "races",
    );
    let rows = "and.b32 %r1, %t, 7; shl.b32 %r1, %r1, 4; and.b32 %r2, %own, -128; add.u32 %r1, %r1, %r2;";
    check(
        &format!(
            "{FILL} <|bar.warp.sync -1;> {rows} ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [%r1];"
        ),
        "races",
    );
}

#[test]
fn shared_memory_that_nothing_wrote() {
    check(&format!("{FILL} ld.shared.b32 %r0, [%own<+256|>];"), "nothing has written");
    // What an earlier block left there does not count.
    check(&format!("setp.le.u32 %p, %b, <0|1>; @%p {FILL} ld.shared.b32 %r0, [%own];"), "block [1, 0, 0]");
}

#[test]
fn races_in_global_memory() {
    check(
        "@%first st.global.b32 [<%data|%mine>], %b;",
        "races with a write at line 9 by thread 0 of another block",
    );
    check("ld.global.b32 %r0, [%mine+<256|512>]; bar.sync 0; st.global.b32 [%mine], 1;", "races with a read");
    check(
        "st.global.b32 [%mine], 1; <|bar.sync 0;> xor.b64 %d, %mine, 128; ld.global.b32 %r0, [%d];",
        "of this block",
    );
    check("st.global.b32 [%mine], 1; ld.global<.nc|>.b32 %r0, [%mine];", "is non-coherent");
    check("ld<|.relaxed.gpu>.global.b32 %r0, [%data]; red.global.add.u32 [%data], 1;", "races");
}

#[test]
fn the_last_block_may_read_what_the_others_released() {
    let body = |release, acquire| {
        format!(
            "st.global.b32 [%mine], %n; bar.sync 0; @!%first ret; {release} atom.global.add.u32 %r0, [%data+2048], 1;
            setp.eq.u32 %p, %r0, 0; @%p ret; {acquire} ld.global.b32 %r1, [%data+252];"
        )
    };
    check(&body("<|fence.acq_rel.gpu;>", "membar.gl;"), "of another block");
    check(&body("membar.gl;", "fence.acq_rel.<cta|gpu>;"), "of another block");
}

#[test]
fn misaligned_and_stray_accesses() {
    check("ld.global.v2.b32 {%r0, %r1}, [%data+<4|8>];", "is not aligned to 8");
    check("st.shared.b32 [%own+<2|4>], 0;", "is not aligned to 4");
    check("ld.global.u8 %r0, [%data+<4096|4095>];", "is out of bounds");
    check("ld.global.b32 %r0, [%mine+<-4|0>];", "is out of bounds");
    check("ld.global.b32 %r0, [%mine+<3588|3584>];", "block [1, 0, 0], thread [63, 0, 0]");
    check("st.shared.b32 [%own+<772|768>], 0;", "is out of bounds");
    check("st.local.b32 [frame+<8|4>], 0;", "at local address 0x8 is out of bounds");
    check("cvta.shared.u64 %d, tile; st<.global|>.b32 [%d], 0;", "is out of bounds");
}

#[test]
fn unfinished_asynchronous_copies() {
    let copy = "cp.async.ca.shared.global [%own], [%mine], 4;";
    let (commit, load) = ("cp.async.commit_group;", "ld.shared.b32 %r0, [%own];");
    let unfinished = "unfinished asynchronous copy";
    check(&format!("{copy} {commit} <bar.sync 0|cp.async.wait_group 0>; {load}"), unfinished);
    check(&format!("{copy} <|{commit}> cp.async.wait_group 0; {load}"), unfinished);
    check(&format!("{copy} {commit} {commit} cp.async.wait_group <2|1>; {load}"), unfinished);
    check(&format!("{copy} <|cp.async.wait_all;> {FILL}"), unfinished);
    check(
        &format!(
            "{copy} {commit} bar.sync 0; cp.async.wait_group 0; <|bar.sync 0;> ld.shared.b32 %r0, [tile];"
        ),
        "races",
    );
    check("cp.async.ca.shared.global [%own], [%data+4096], 4, <1|0>;", "is out of bounds");
    check("mov.u32 %r0, <5|3>; cp.async.ca.shared.global [%own], [%mine], 4, %r0;", "has a source of 5");
}

#[test]
fn collectives_and_barriers_that_some_miss() {
    let mma = "mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%r0, %r1}, {%t}, {%t}, {%t, %t};";
    for collective in ["shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;", "bar.warp.sync -1;", "bar.sync 0;", mma] {
        check(
            &format!("@%first bra past; <{collective} past:|past: {collective}>"),
            "the lanes 0x00000001 of its warp miss",
        );
        check(&format!("<@%first|> {collective}"), "the lanes 0xfffffffe of its warp miss");
        check(&format!("<@%first ret;|> {collective}"), "the lanes 0x00000001 of its warp miss");
    }
    check(
        "setp.ge.u32 %p, %t, <32|64>; @%p ret; bar.sync 0;",
        "this warp ends, and the block's first waits at line 9",
    );
    check(
        "setp.ge.u32 %p, %t, <32|0>; @%p bra other; bar.sync 0; ret; other: bar.sync 0;",
        "a barrier is missed",
    );
    check("@%first bar.warp.sync <2|1>;", "is not among the members");
}

/// Lanes leave a loop at different times, by way of code that is laid out after the collective.
#[test]
fn lanes_that_part_meet_again() {
    let card = Card::open(90);
    let data = card.upload(&[0_u32; 128]);
    let body = "mov.u32 %r0, 0; mov.u32 %r1, %n; bra test;
        done: shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1; st.global.b32 [%mine], %r0; ret;
        step: add.u32 %r0, %r0, %r1; sub.u32 %r1, %r1, 1;
        test: setp.ne.u32 %p, %r1, 0; @%p bra step; bra done;";
    assert_eq!(card.run(&[launch(&card, body, data, Edge::Full)]), "");
    assert_eq!(card.download::<u32>(data, 128), (0..128).map(|n| (0..=n ^ 1).sum()).collect::<Vec<u32>>());
}

#[test]
fn launches_that_overlap() {
    let (write, read) = ("st.global.b32 [%mine], %t;", "ld.global.b32 %r0, [%mine];");
    let (wait, start) = ("griddepcontrol.wait;", "griddepcontrol.launch_dependents;");
    let chain = |bodies: &[&str]| {
        check_chain(bodies, Edge::Programmatic, "of kernel `k`, which may still be running")
    };
    chain(&[write, &format!("<{read} {wait}|{wait} {read}>")]);
    chain(&[read, &format!("<{write} {wait}|{wait} {write}>")]);
    chain(&[write, &format!("@%first {wait} <|bar.sync 0;> {read}")]);
    chain(&[write, &format!("{wait} ld.global<.nc|>.b32 %r0, [%mine];")]);
    // The first kernel is still running if the second lets the third start before it waits, or never waits.
    chain(&[write, &format!("<{start} {wait}|{wait} {start}>"), read]);
    chain(&[write, &format!("<|{wait}>"), &format!("{wait} {read}")]);
    check_chain(&[&format!("<{write}|{read}>"), read], Edge::None, "which may still be running");
    assert_eq!(violations(&[write, read, write], Edge::Full), "");
}

#[test]
fn streams_that_nothing_orders() {
    // `None` is a memset.
    let (write, read) = (Some("st.global.b32 [%mine], 7;"), Some("ld.global.b32 %r0, [%mine];"));
    for commands in [[write, read], [read, write], [None, read], [read, None], [write, None], [None, None]] {
        for is_ordered in [false, true] {
            let card = Card::open(90);
            let (data, event) = (card.upload(&[0_u32; 128]), make(|event| cuEventCreate(event, 0)));
            for command in commands {
                let stream = make(|stream| cuStreamCreate(stream, 1));
                assert!(!is_ordered || cuStreamWaitEvent(stream, event, 0) == 0);
                let result = match command {
                    Some(body) => card.enqueue(&[launch(&card, body, data, Edge::Full)], stream),
                    None => cuMemsetD8Async(data + 300, 1, 1, stream),
                };
                assert_eq!([result, cuEventRecord(event, stream)], [0, 0]);
            }
            let violations = card.finish();
            assert!(
                if is_ordered { violations.is_empty() } else { violations.contains("races") },
                "{commands:?}: {violations}"
            );
        }
    }
}

#[test]
fn memory_that_is_freed_before_its_work_has_run_is_a_sticky_error() {
    let card = Card::open(90);
    let data = card.upload(&[0_u32; 128]);
    assert_eq!(
        [
            card.enqueue(&[launch(&card, "st.global.b32 [%mine], 1;", data, Edge::Full)], 0),
            cuMemFree_v2(data)
        ],
        [0, 0]
    );
    assert!(card.finish().contains("is out of bounds"));
    assert_eq!(name(cuMemAlloc_v2(&mut 0, 1)), "CUDA_ERROR_ILLEGAL_ADDRESS");
}

#[test]
fn launches_beyond_the_limits() {
    for (capability, most_shared) in [(75, 64 << 10), (80, 163 << 10), (90, 227 << 10)] {
        let card = Card::open(capability);
        let function = card.function(&kernel("").replace("sm_90", "sm_75"), "k");
        let largest = Launch {
            function,
            blocks: [1, 1],
            threads: 1024,
            shared: 47 << 10,
            arguments: vec![0],
            edge: Edge::Full,
        };
        assert_eq!(card.run(std::slice::from_ref(&largest)), "");
        for beyond in [
            Launch { blocks: [1, 65_536], ..largest.clone() },
            Launch { blocks: [0, 1], ..largest.clone() },
            Launch { threads: 1025, ..largest.clone() },
            Launch { shared: largest.shared + 1, ..largest.clone() },
        ] {
            assert!(card.run(&[beyond]).contains("kernel `k` cannot be launched with"));
        }
        assert_eq!([1023, 1024].map(|less| cuFuncSetAttribute(function, 8, most_shared - less)), [1, 0]);
        assert!(card.violations().contains("cannot be"));
        assert_eq!(card.run(&[Launch { shared: most_shared - 1024, ..largest }]), "");
    }
}

#[test]
fn text_that_the_isa_does_not_allow() {
    let card = Card::open(80);
    for (header, body, expected) in [
        ("7.8\n.target sm_90", "", "the card is sm_80"),
        ("7.0\n.target sm_90", "", "has no target `sm_90`"),
        (
            "7.8\n.target sm_80",
            "griddepcontrol.wait;",
            "line 9: `griddepcontrol.wait`: it needs .target sm_90",
        ),
        ("7.8\n.target sm_75", "cp.async.commit_group;", "it needs .target sm_80"),
        (
            "6.3\n.target sm_75",
            "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%own];",
            "it needs .version 6.5",
        ),
        ("7.0\n.target sm_80", "add.u64 %d, %d, %t;", "`%t` is .b32, where .u64 is needed"),
        ("7.0\n.target sm_80", "ld.global.b32 %r0, [%t];", "cannot be an address"),
        ("7.0\n.target sm_80", "mov.b32 %r8, 0;", "`%r8` is not declared"),
        ("7.0\n.target sm_80", "cvt.f32.s32 %r0, %t;", "its rounding does not suit"),
        ("7.0\n.target sm_80", "add.rz.f32 %r0, %t, %t;", "does not take .rz"),
        ("7.0\n.target sm_80", "bra nowhere;", "there is no label"),
    ] {
        let (result, log) = card.module(&kernel(body).replace("7.8\n.target sm_90", header)).unwrap_err();
        assert!(name(result) == "CUDA_ERROR_INVALID_PTX" && log.contains(expected), "{body}: {log}");
    }
}

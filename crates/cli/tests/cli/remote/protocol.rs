//! Clients that have a key, and break the protocol.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::thread;

use precast_remote::frame::{self, CHUNK_BYTES, MAX_FRAME_BYTES};
use precast_remote::keys::Admitted;
use precast_remote::message::{CodeKind, Command, Failure, Id, Place, Reply, Request, Span, Work};

use super::cc;
use super::raw::{Raw, STREAM, work};
use super::server::Server;
use crate::sandbox::assert_mentions;

fn span(buffer: Id, offset: usize, bytes: usize) -> Span {
    Span { buffer, offset, bytes }
}

#[test]
fn the_encoding_is_that_of_version_1() {
    let mut bytes = frame::greeting(frame::VERSION);
    frame::append(&mut bytes, &work(Work::Write { to: span(2, 300, 3) }), b"abc").unwrap();
    frame::append(&mut bytes, &Request::Release { id: 2 }, &[]).unwrap();
    frame::append(&mut bytes, &Reply::Timings(vec![(1, 2)]), &[]).unwrap();
    let expected: [&[u8]; 4] = [
        b"precast\0\x01\0\0\0",
        b"\x0a\0\0\0\x0a\x01\0\x02\xac\x02\x03abc",
        b"\x02\0\0\0\x0c\x02",
        b"\x04\0\0\0\x0a\x01\x01\x02",
    ];
    assert_eq!(bytes, expected.concat());
}

/// That release sent no extensions, so the server must find the form of the code and the workgroup.
#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn a_client_of_the_first_release_runs_a_kernel_on_a_gpu() {
    let kernel = "
__attribute__((reqd_work_group_size(3, 2, 1)))
kernel void count(PRECAST_BINDING(n), PRECAST_DISPATCH) { atomic_inc((global int *)n); }";
    let server = Server::start("--timeout 600");
    let mut raw = Raw::on(&server, "opencl:0");
    raw.load(2, "count", [precast_artifact::GPU_KERNEL_ABI_HEADER, kernel].concat().as_bytes());
    raw.allocate(3, 4);
    let (bindings, scalars, word) = (vec![Place(0, 0)], Vec::new(), span(3, 0, 4));
    let command = Command::Launch {
        module: 2,
        entry_point: 0,
        bindings,
        scalars,
        grid: [5, 1, 1],
        scratch_bytes: 0,
        site: 1,
    };
    raw.send(Request::Record { list: 4, command }, &[]);
    raw.send(work(Work::Fill { to: word, value: 0 }), &[]);
    raw.send(work(Work::Submit { list: 4, slots: vec![Some(word)] }), &[]);
    assert_eq!(raw.read(word), [30, 0, 0, 0]);
}

#[test]
fn code_that_only_a_later_client_knows_is_refused_by_name() {
    let server = Server::start("");
    let mut raw = Raw::ready(&server);
    assert_eq!(raw.offer(2, b""), Reply::Done);
    for (format, abi, words) in [("dxil", 1, "\"dxil\""), ("elf", 2, "version 2 of the kernel ABI")] {
        let load = Request::Load { blob: 2, entry_points: Vec::new(), sources: Vec::new() };
        raw.send(load, &frame::extension(&CodeKind { format: format.into(), abi, starts_early: false }));
        assert!(matches!(raw.reply(), Reply::Failed(Failure::Load(why)) if why.contains(words)), "{words}");
    }
}

#[test]
fn each_end_names_both_versions() {
    let server = Server::start("");
    let raw = Raw::silent(&server);
    raw.write(&frame::greeting(2));
    raw.assert_dismissed("speaks version 2 of the protocol, and this one version 1");
    server.assert_carries_on();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, keys) = (listener.local_addr().unwrap().to_string(), server.sandbox.path("keys"));
    thread::spawn(move || {
        let tls = rustls::ServerConnection::new(Admitted::with_config(&keys).unwrap().1.into()).unwrap();
        let mut later = rustls::StreamOwned::new(tls, listener.accept().unwrap().0);
        later.write_all(&frame::greeting(7)).unwrap();
        later.read_to_end(&mut Vec::new()).ok();
    });
    let refusal = server.open_at(&address, "cpu", "keys").unwrap_err().to_string();
    assert_mentions(&refusal, &["version 7", "version 1", "same release"]);
}

#[test]
fn a_bad_frame_ends_only_its_connection() {
    let server = Server::start("");
    let too_long = (MAX_FRAME_BYTES as u32 + 1).to_le_bytes();
    let frames: [(&[u8], _); 5] = [
        (&too_long, "the most is 16777216"),
        (&[255; 4], "a frame has 4294967295 bytes"),
        (&[0; 4], "not precast's protocol"),
        (&[1, 0, 0, 0, 99], "not precast's protocol"),
        (&[100, 0, 0, 0, 1, 2, 3], "cut off"),
    ];
    for (bytes, complaint) in frames {
        let raw = Raw::greeted(&server);
        raw.write(bytes);
        raw.link.socket().shutdown(Shutdown::Write).unwrap();
        raw.assert_dismissed(complaint);
        server.await_log(complaint);
    }
    server.assert_carries_on();
}

#[test]
fn handles_and_ranges_are_checked() {
    let server = Server::start("--timeout 600");
    let image = cc::build("KERNEL(kernel) {}");
    // Buffer 2 has 100 bytes, 3 has been released, 4 is a constant, 5 a module, and 9 another's buffer.
    let mut other = Raw::ready(&server);
    other.allocate(9, 100);
    let record = |command| Request::Record { list: 6, command };
    let launch = |module, entry_point, grid| {
        let (bindings, scalars) = (vec![Place(0, 101)], Vec::new());
        record(Command::Launch { module, entry_point, bindings, scalars, grid, scratch_bytes: 0, site: 1 })
    };
    let submit =
        |slots: &[Span]| work(Work::Submit { list: 6, slots: slots.iter().copied().map(Some).collect() });
    let fill = |to| work(Work::Fill { to, value: 0 });
    let cases = [
        (vec![work(Work::Read { from: span(3, 0, 1) })], "no buffer 3"),
        (vec![work(Work::Read { from: span(9, 0, 1) })], "no buffer 9"),
        (vec![work(Work::Read { from: span(STREAM, 0, 1) })], "no buffer 1"),
        (vec![Request::Release { id: 9 }], "no handle 9"),
        (vec![Request::Work { stream: 2, work: Work::Wait }], "no stream 2"),
        (vec![Request::Stream { stream: 2 }], "name 2 is in use"),
        (vec![Request::Allocate { buffer: 7, bytes: 1, alignment: 3 }], "not an alignment"),
        (vec![work(Work::Read { from: span(2, 100, 1) })], "out of range in buffer 2"),
        (vec![work(Work::Read { from: span(2, 0, CHUNK_BYTES + 1) })], "a read is of at most"),
        (vec![work(Work::Write { to: span(2, 0, 1) })], "not as long as it says"),
        (vec![fill(span(2, usize::MAX, 2))], "out of range in buffer 2"),
        (vec![fill(span(2, 2, usize::MAX))], "out of range in buffer 2"),
        (vec![fill(span(4, 0, 1))], "is a constant"),
        (vec![work(Work::Copy { from: span(2, 0, 10), to: span(2, 5, 10) })], "overlap"),
        (vec![submit(&[])], "no list 6"),
        (vec![launch(2, 0, [1; 3])], "no module 2"),
        (vec![launch(5, 1, [1; 3])], "no entry point 1"),
        (vec![launch(5, 0, [1 << 16, 1 << 16, 1])], "no grid"),
        (vec![launch(5, 0, [1; 3]), submit(&[])], "out of range in slot 0"),
        (vec![launch(5, 0, [1; 3]), submit(&[span(2, 0, 100)])], "out of range in slot 0"),
        (
            vec![
                record(Command::Fill { to: Place(0, 1), bytes: usize::MAX, value: 0 }),
                submit(&[span(2, 0, 100)]),
            ],
            "slot 0",
        ),
    ];
    for (requests, complaint) in cases {
        let mut raw = Raw::ready(&server);
        [2, 3].into_iter().for_each(|buffer| raw.allocate(buffer, 100));
        raw.send(Request::Release { id: 3 }, &[]);
        if raw.offer(4, b"weights") == Reply::Wanted {
            raw.send(Request::Upload { blob: 4 }, b"weights");
        }
        assert_eq!(raw.ask(Request::Constant { blob: 4 }), Reply::Done);
        raw.load(5, "kernel", &image);
        requests.into_iter().for_each(|request| raw.send(request, &[]));
        raw.assert_dismissed(complaint);
    }
    other.send(work(Work::Fill { to: span(9, 0, 100), value: 0 }), &[]);
    assert_eq!(other.ask(work(Work::Signal)), Reply::Done);
    drop(other);
    server.assert_carries_on();
    assert!(!server.log().contains("ended with"), "{}", server.log());
}

#[test]
fn an_upload_is_used_only_when_it_is_whole_and_what_was_offered() {
    let server = Server::start("");
    let data = vec![7; 1000];
    let parts: [(&[u8], _); 3] = [
        (&data[..500], "only partly uploaded"),
        (&[8; 1000], "not what was offered"),
        (&[7; 1001], "longer than"),
    ];
    for (part, complaint) in parts {
        let mut raw = Raw::ready(&server);
        assert_eq!(raw.offer(2, &data), Reply::Wanted);
        raw.send(Request::Upload { blob: 2 }, part);
        raw.send(Request::Constant { blob: 2 }, &[]);
        raw.assert_dismissed(complaint);
    }
    assert!(server.stored().is_empty());
}

#[test]
fn a_client_that_says_nothing_or_stops_reading_is_dropped() {
    let server = Server::start("--timeout 2");
    let (silent, mut deaf) = (Raw::silent(&server), Raw::ready(&server));
    deaf.allocate(2, CHUNK_BYTES);
    // Far more than the sockets hold, and then enough heartbeats to show that it is not silent.
    (0..400).for_each(|_| deaf.send(work(Work::Read { from: span(2, 0, CHUNK_BYTES) }), &[]));
    deaf.write(&[1, 0, 0, 0, 0].repeat(5000));
    silent.assert_dismissed("silent for 2s");
    server.await_log("has read nothing for 2s");
    server.assert_carries_on();
}

//! Crashes, kills, and links that go silent.

use std::process::Stdio;
use std::sync::Arc;

use precast::Input;
use precast_device::{Code, CodeFormat, Command, Device, Event, Launch, StreamMode, Trigger};
use precast_remote::message::{self, Request, Work};

use super::cc;
use super::raw::{Raw, work};
use super::relay::Relay;
use super::server::{Process, Server, echo, signal};
use crate::sandbox::{assert_mentions, eventually};

/// A kernel can call no library, so it asks Linux itself for `nanosleep`.
const SLEEP: &str = r#"static void sleep_for(long seconds) {
    long time[2] = {seconds, 0};
#ifdef __x86_64__
    long call = 35;
    __asm__ volatile("syscall" : "+a"(call) : "D"(time), "S"(0L) : "rcx", "r11", "memory");
#else
    __asm__ volatile("mov x0, %0; mov x1, 0; mov x8, 101; svc 0" : : "r"(time) : "x0", "x1", "x8", "memory");
#endif
}"#;

const ENDLESS: &str = "for (;;) sleep_for(1000);";

fn kernel(body: &str) -> Vec<u8> {
    cc::build(&format!("{SLEEP}\nKERNEL(kernel) {{ {body} }}"))
}

/// Sets a kernel going, and gives the event of its end.
fn launch(device: &Arc<dyn Device>, body: &str) -> Event {
    let (image, names) = (kernel(body), ["kernel".to_owned()]);
    let code = Code::new(CodeFormat::Elf, &image, &names);
    // SAFETY: whatever it does, it does in a process of the server's.
    let kernel = &unsafe { device.load(code) }.unwrap().kernels[0];
    let (mut list, mut stream) = (device.command_list().unwrap(), device.stream(StreamMode::Eager).unwrap());
    let launch = Launch {
        kernel,
        bindings: &[],
        scalars: &[],
        grid: [1; 3],
        workgroup: Default::default(),
        scratch_bytes: 0,
        site: 1,
        concurrent: false,
    };
    list.push(Command::Launch(launch)).unwrap();
    // SAFETY: the list names no memory.
    unsafe { stream.submit(&*list, &[]) };
    let (sent, trigger) = (stream.signal(), Trigger::default());
    let ended = trigger.event();
    // Dropping a stream waits for it.
    std::thread::spawn(move || trigger.fire(sent.wait(None).and(stream.wait())));
    ended
}

#[track_caller]
fn assert_fails(event: &Event, phrases: &[&str]) {
    assert_mentions(&event.wait(None).unwrap_err().to_string(), phrases);
}

#[test]
fn a_kernel_that_crashes_ends_only_its_connection() {
    let server = Server::start("");
    let (bystander, reckless) = (server.cpu(), server.cpu());
    assert_fails(&launch(&reckless, "*(volatile int *)8 = 0;"), &[&server.address, "kernel crashes", "log"]);
    server.await_log("ended with signal: 11");
    assert!(reckless.is_lost() && echo(&*reckless, b"gone").is_err());
    assert_eq!(echo(&*bystander, b"here").unwrap(), b"here");
    drop(bystander);
    server.assert_carries_on();
}

#[test]
fn a_model_that_has_lost_its_connection_can_be_loaded_again() {
    let server = Server::start("");
    let (lost, x) = (server.load("chain", &server.address), [Input::from_slice("x", &[2], &[1f32, 2.0])]);
    signal(server.workers()[0], libc::SIGKILL);
    assert_eq!(lost.run(&x).unwrap_err().kind(), precast::ErrorKind::Device);
    server.load("chain", &server.address).run(&x).unwrap();
}

#[test]
fn a_run_or_a_pause_may_outlast_the_timeout() {
    let server = Server::start("--timeout 2");
    let (idle, busy) = (server.cpu(), server.cpu());
    launch(&busy, "sleep_for(4);").wait(None).unwrap();
    assert_eq!(echo(&*idle, b"awake").unwrap(), b"awake");
}

#[test]
fn a_client_gives_up_on_a_link_that_goes_silent() {
    let server = Server::start("--timeout 2");
    let relay = Relay::to(&server.address, usize::MAX);
    let running = launch(&server.open_at(&relay.address, "cpu", "keys").unwrap(), ENDLESS);
    relay.go_silent();
    assert_fails(&running, &["silent for 2s"]);
    server.assert_carries_on();
}

#[test]
fn a_worker_in_an_endless_kernel_ends_when_its_client_goes_or_falls_silent() {
    let (server, image) = (Server::start("--timeout 2"), kernel(ENDLESS));
    let start = || {
        let (mut raw, (bindings, scalars)) = (Raw::ready(&server), Default::default());
        raw.load(2, "kernel", &image);
        let (module, entry_point, grid) = (2, 0, [1; 3]);
        let command = message::Command::Launch {
            module,
            entry_point,
            bindings,
            scalars,
            grid,
            scratch_bytes: 0,
            site: 1,
        };
        raw.send(Request::Record { list: 3, command }, &[]);
        raw.send(work(Work::Submit { list: 3, slots: Vec::new() }), &[]);
        raw
    };
    drop(start());
    start().assert_dismissed("silent for 2s");
    server.await_log("left with work under way");
    server.assert_carries_on();
}

/// A client whose upload of the code has been stopped part of the way.
fn stalled_upload(server: &Server) -> Process {
    let relay = Relay::to(&server.address, 5000);
    let line = format!("exec precast bench dense.onnx --device remote://{}/cpu --keys keys", relay.address);
    let client = Process(server.sandbox.shell(&format!("{line} 2>complaint")).spawn().unwrap());
    relay.await_silence();
    client
}

#[test]
fn a_client_killed_in_an_upload_or_a_run_leaves_nothing_behind() {
    let server = Server::start("--timeout 600");
    drop(stalled_upload(&server));
    server.assert_carries_on();
    assert!(server.stored().is_empty());

    let line = format!("exec precast bench dense.onnx --seconds 600 {}", server.flags());
    let mut client = Process(server.sandbox.shell(&line).stderr(Stdio::piped()).spawn().unwrap());
    // The note on random inputs comes between loading and running.
    std::io::Read::read_exact(client.0.stderr.as_mut().unwrap(), &mut [0; 4]).unwrap();
    drop(client);
    server.assert_carries_on();
    server.sandbox.ok(&format!("precast verify dense.onnx {}", server.flags()));
}

#[test]
fn a_server_killed_in_an_upload_or_a_run_takes_its_workers_with_it() {
    let mut server = Server::start("--timeout 600");
    let (mut uploading, running) = (stalled_upload(&server), launch(&server.cpu(), ENDLESS));
    let workers = server.workers();
    server.process.0.kill().unwrap();
    assert_fails(&running, &["the server was killed"]);
    assert_eq!(uploading.0.wait().unwrap().code(), Some(1));
    assert_mentions(&String::from_utf8(server.sandbox.read("complaint")).unwrap(), &["error: ", "is lost"]);
    // Orphans are reaped by whatever adopts them, which in a container may be nothing.
    let has_ended = |worker| std::fs::read(format!("/proc/{worker}/cmdline")).unwrap_or_default().is_empty();
    eventually(|| workers.iter().all(has_ended), || server.log());
    assert_eq!((workers.len(), server.stored().len()), (2, 1), "only the endless kernel is whole");
}

#[test]
fn sigterm_stops_the_server_cleanly_whatever_its_workers_are_doing() {
    let mut server = Server::start("");
    let stuck = server.cpu();
    signal(server.workers()[0], libc::SIGSTOP);
    let running = launch(&server.cpu(), ENDLESS);
    signal(server.process.0.id(), libc::SIGTERM);
    assert_fails(&running, &["the server is stopping"]);
    assert_eq!(server.process.0.wait().unwrap().code(), Some(0));
    assert!(server.workers().is_empty() && server.log().ends_with("stopped\n"), "{}", server.log());
    assert!(echo(&*stuck, b"late").is_err());
}

#[test]
fn ctrl_c_reaches_the_workers_too_and_is_no_crash() {
    let mut server = Server::start("");
    let running = launch(&server.cpu(), ENDLESS);
    [server.workers()[0], server.process.0.id()].into_iter().for_each(|id| signal(id, libc::SIGINT));
    assert_fails(&running, &["the server is stopping"]);
    assert_eq!(server.process.0.wait().unwrap().code(), Some(0));
}

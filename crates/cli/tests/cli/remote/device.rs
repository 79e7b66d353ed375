//! The remote device behind the device interface.

use std::{fs, thread};

use precast::{Input, LoadOptions, Model};
use precast_artifact::GPU_KERNEL_ABI_HEADER;
use precast_device::{
    Buffer, CodeFormat, Command, Device, DeviceError, Location, Scope, StreamMode, conformance,
};

use super::cc;
use super::relay::Relay;
use super::server::{Server, echo};
use crate::sandbox::{assert_mentions, eventually};

impl Server {
    /// A model on its CPU, by way of `address`.
    pub fn load(&self, name: &str, address: &str) -> Model {
        if !self.sandbox.path("model.precast").exists() {
            self.sandbox.ok(&format!("precast compile {name}.onnx -o model.precast"));
        }
        let options =
            LoadOptions::new().device(format!("remote://{address}/cpu")).keys(self.sandbox.path("keys"));
        Model::load_with(self.sandbox.path("model.precast"), &options).unwrap()
    }
}

fn sent_bytes(device: &dyn Device) -> u64 {
    device.counters().into_iter().find(|(name, _)| name == "sent_bytes").unwrap().1
}

#[test]
fn it_conforms_in_front_of_the_cpu() {
    let (server, image) =
        (Server::start(""), cc::build(include_str!("../../../../cpu/tests/cpu/conformance.c")));
    // SAFETY: these are the suite's kernels.
    unsafe { conformance::run(&server.cpu(), CodeFormat::Elf, &image) };
}

#[test]
#[ignore = "needs the drivers of `cargo xtask gpu-env`"]
fn it_conforms_in_front_of_a_gpu() {
    let server = Server::start("");
    let source = [GPU_KERNEL_ABI_HEADER, include_str!("../../../../gpu/tests/gpu/conformance.cl")].concat();
    // SAFETY: these are the suite's kernels.
    unsafe {
        conformance::run(
            &server.open_at(&server.address, "opencl:0", "keys").unwrap(),
            CodeFormat::OpenClC,
            source.as_bytes(),
        )
    };
}

#[test]
#[ignore = "needs clang, lld and qemu-user"]
fn it_conforms_in_front_of_the_hexagon_emulator() {
    let server = Server::start("");
    let device = server.open_at(&server.address, "hexagon-sim", "keys").unwrap();
    // SAFETY: these are the suite's kernels.
    unsafe { conformance::run(&device, CodeFormat::Elf, &super::hexagon::KERNELS) };
}

#[test]
fn host_memory_is_read_only_after_earlier_downloads_have_landed() {
    let server = Server::start("");
    let device = server.cpu();
    let [first, second] = [0, 0].map(|_| device.allocate(4, 64, Scope::Device).unwrap());
    let [pinned, shared] = [Scope::Pinned, Scope::Shared].map(|scope| device.allocate(4, 64, scope).unwrap());
    let (mut list, mut stream) = (device.command_list().unwrap(), device.stream(StreamMode::Eager).unwrap());
    list.push(Command::Fill { to: Location { slot: 0, offset: 1 }, bytes: 2, value: 9 }).unwrap();
    let mut found = [0; 4];
    // SAFETY: all are of one length, and the borrow outlasts the wait.
    unsafe {
        stream.fill(&first, 5);
        stream.copy(&first, &pinned);
        stream.copy(&pinned, &shared);
        stream.submit(&*list, std::slice::from_ref(&shared));
        stream.copy(&shared, &second);
        stream.copy(&second, &Buffer::borrowed_mut(&mut found));
    }
    stream.wait().unwrap();
    assert_eq!(found, [5, 9, 9, 5]);
}

#[test]
fn large_transfers_cross_in_both_directions_at_once() {
    let server = Server::start("");
    let (device, data) = (server.cpu(), b"0123456789abcdefg".repeat(2_000_000));
    let (buffer, mut back) = (device.allocate(data.len(), 64, Scope::Device).unwrap(), vec![0; data.len()]);
    let mut stream = device.stream(StreamMode::Eager).unwrap();
    // SAFETY: all are of one length, and the borrows outlast the wait.
    unsafe {
        stream.copy(&Buffer::borrowed(&data), &buffer);
        stream.copy(&buffer, &Buffer::borrowed_mut(&mut back));
        stream.copy(&Buffer::borrowed(&data), &buffer);
    }
    stream.wait().unwrap();
    assert!(back == data);
}

#[test]
fn another_connections_buffer_is_refused() {
    let server = Server::start("");
    let [own, other] = [server.cpu(), server.cpu()];
    let [_same_name, foreign] = [&own, &other].map(|device| device.allocate(4, 64, Scope::Device).unwrap());
    let mut stream = own.stream(StreamMode::Eager).unwrap();
    // SAFETY: this device checks whose buffer it is given.
    unsafe { stream.fill(&foreign, 0) };
    assert_eq!(stream.wait(), Err(DeviceError::foreign("buffer")));
}

#[test]
fn a_warm_run_is_one_round_trip_and_one_more_for_each_computed_size() {
    for (name, expected) in [("chain", 1), ("nonzero", 2)] {
        let server = Server::start("--timeout 600");
        let relay = Relay::to(&server.address, usize::MAX);
        let model = server.load(name, &relay.address);
        let run = |x: &[f32]| model.run(&[Input::from_slice("x", &[2], x)]).unwrap();
        run(&[1.0, 1.0]);
        let before = relay.round_trips();
        for x in [[0.0, 1.0], [2.0, 3.0], [2.0, 3.0]] {
            run(&x);
        }
        assert_eq!(relay.round_trips() - before, 3 * expected, "{name}");
    }
}

#[test]
fn constants_are_sent_once_checked_when_found_and_kept_within_the_limit() {
    let server = Server::start_with("PRECAST_CACHE_MB=1", "");
    let cost = |value: u8| {
        let (device, mut back) = (server.cpu(), vec![0; 400_000]);
        let constant = device.constant(vec![value; back.len()].into()).unwrap();
        let mut stream = device.stream(StreamMode::Eager).unwrap();
        // SAFETY: they are of one length, and the borrow outlasts the wait.
        unsafe { stream.copy(&constant, &Buffer::borrowed_mut(&mut back)) };
        stream.wait().unwrap();
        assert!(back == vec![value; back.len()]);
        sent_bytes(&*device) / 400_000
    };
    assert_eq!([cost(1), cost(1)], [1, 0]);
    for damage in [vec![1; 1000], vec![0; 400_000]] {
        server.sandbox.write("damaged", damage);
        fs::rename(server.sandbox.path("damaged"), &server.stored()[0]).unwrap();
        assert_eq!([cost(1), cost(1)], [1, 0]);
    }
    assert_eq!([2, 3, 4].map(cost), [1; 3]);
    assert_eq!(server.stored().len(), 2);
}

#[test]
fn a_server_that_cannot_write_a_cache_works_without_one() {
    let server = Server::start_with("PRECAST_CACHE=log/not-a-folder", "");
    let outputs =
        server.load("chain", &server.address).run(&[Input::from_slice("x", &[2], &[1f32, 2.0])]).unwrap();
    assert_eq!(*outputs[0].values::<f32>().unwrap(), [-2.0, -8.0]);
}

#[test]
fn a_connection_has_a_share_of_memory_and_gets_back_what_it_frees() {
    let server = Server::start("--memory 10");
    let device = server.cpu();
    let allocate = |bytes| device.allocate(bytes, 64, Scope::Device);
    let held = allocate(6_000_000).unwrap();
    for refused in [allocate(6_000_000), allocate(usize::MAX), device.constant(vec![0; 6_000_000].into())] {
        assert_mentions(
            &refused.unwrap_err().to_string(),
            &["not enough memory", "holds 6000000", "may hold 10000000"],
        );
    }
    drop(held);
    allocate(10_000_000).unwrap();
    server.await_log("failed: not enough memory");
}

#[test]
fn a_client_beyond_the_limit_is_told_so() {
    let server = Server::start("--connections 2");
    let admitted = [server.cpu(), server.cpu()];
    let refusal = server.open_at(&server.address, "cpu", "keys").unwrap_err().to_string();
    assert_mentions(&refusal, &["has 2 already", "--connections"]);
    assert_eq!(echo(&*admitted[0], b"in").unwrap(), b"in");
    drop(admitted);
    server.assert_carries_on();
}

#[test]
fn sixteen_clients_at_once_each_get_their_own_results() {
    let server = Server::start("--timeout 60");
    let idle = server.descriptors();
    thread::scope(|scope| {
        for client in 0..16 {
            let device = server.cpu();
            scope.spawn(move || {
                for run in 0..20 {
                    let words = format!("run {run} of client {client}").repeat(run);
                    assert_eq!(echo(&*device, words.as_bytes()).unwrap(), words.as_bytes());
                }
            });
        }
    });
    eventually(|| server.workers().is_empty() && server.descriptors() == idle, || server.log());
}

#[test]
fn the_child_of_a_fork_leaves_its_parents_connection_alone() {
    let server = Server::start("");
    let device = server.cpu();
    // SAFETY: the child allocates, which the C library allows, and takes no other lock.
    let status = unsafe {
        match libc::fork() {
            0 => {
                let is_refused = device.is_lost() && device.synchronize().is_err();
                drop(device);
                libc::_exit(if is_refused { 0 } else { 1 })
            }
            child => {
                let mut status = -1;
                libc::waitpid(child, &mut status, 0);
                status
            }
        }
    };
    assert_eq!((status, echo(&*device, b"mine").unwrap()), (0, b"mine".into()));
}

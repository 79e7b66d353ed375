//! `precast keys`, and which files each end needs.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::server::{Server, echo};
use crate::sandbox::{Sandbox, assert_mentions, eventually};

#[test]
fn private_files_are_private_and_nothing_is_overwritten() {
    let sandbox = Sandbox::new();
    sandbox.ok("umask 0; precast keys keys");
    sandbox.ok("umask 0; precast keys keys --add laptop --days 30");
    for name in ["keys", "keys/server.key", "keys/client.key", "keys/clients", "keys/for-laptop/client.key"] {
        assert_eq!(fs::metadata(sandbox.path(name)).unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
    let key = sandbox.read("keys/client.key");
    fs::remove_file(sandbox.path("keys/server.key")).unwrap();
    sandbox.refuses("precast keys keys", &["server.crt", "never overwritten"]);
    sandbox.refuses("precast keys keys --add client", &["client.crt", "never overwritten"]);
    sandbox.refuses("precast keys keys --add ../up", &["\"../up\""]);
    sandbox.refuses("precast keys nowhere --add laptop", &["server.crt", "precast keys DIR"]);
    assert_eq!(sandbox.read("keys/client.key"), key);
    assert_eq!(sandbox.list("keys"), ["client.crt", "client.key", "clients", "for-laptop", "server.crt"]);
    sandbox.refuses("precast serve --keys keys --listen 127.0.0.1:0", &["server.key", "precast keys DIR"]);
}

#[test]
fn damaged_and_mismatched_keys_are_named() {
    let server = Server::start("");
    let (sandbox, devices) = (&server.sandbox, format!("precast devices {}", server.flags()));
    sandbox.write("keys/client.key", sandbox.read("keys/server.key"));
    sandbox.refuses(&devices, &["client.key", "does not suit client.crt"]);
    sandbox.write("keys/server.crt", "rubbish");
    sandbox.refuses(&devices, &["server.crt", "damaged"]);
    sandbox.refuses(&format!("precast run model.onnx --device remote://{}/cpu", server.address), &["--keys"]);
}

#[test]
fn a_client_is_added_and_revoked_while_the_server_runs() {
    let server = Server::start("");
    server.sandbox.ok("precast keys keys --add laptop");
    fs::rename(server.sandbox.path("keys/for-laptop"), server.sandbox.path("laptop")).unwrap();
    let by_name = server.address.replace("127.0.0.1", "localhost");
    let (laptop, other) = (server.open_at(&by_name, "cpu", "laptop").unwrap(), server.cpu());
    assert_eq!(echo(&*laptop, b"hello").unwrap(), b"hello");
    server.await_log("laptop: connected");

    fs::remove_file(server.sandbox.path("keys/clients/laptop.crt")).unwrap();
    assert_mentions(&server.open_at(&by_name, "cpu", "laptop").unwrap_err().to_string(), &["revoked"]);
    eventually(|| laptop.is_lost(), || server.log());
    assert_mentions(&echo(&*laptop, b"hello").unwrap_err().to_string(), &["no longer admits", "revoked"]);
    assert_eq!(echo(&*other, b"hello").unwrap(), b"hello");
}

#[test]
fn it_listens_on_loopback_unless_told_otherwise_and_says_when_it_cannot() {
    let server = Server::start("");
    assert_mentions(
        &server.sandbox.ok("precast serve --help"),
        &["[default: 127.0.0.1:7878]", "native code"],
    );
    server
        .sandbox
        .refuses(&format!("precast serve --keys keys --listen {}", server.address), &["cannot listen"]);
}

//! Peers that must not get in, and servers that must not be believed.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use precast_remote::{dial, frame, keys};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::server::Server;
use crate::sandbox::{assert_mentions, eventually};

impl Server {
    /// Checks that the log has `phrase`, that no process has been started, and that a client is served.
    #[track_caller]
    fn assert_refused(&self, phrase: &str) {
        self.await_log(&format!("refused: {phrase}"));
        assert!(!self.log().contains("connected"), "{}", self.log());
        self.assert_carries_on();
    }

    fn refusal(&self, keys: &str) -> String {
        self.open_at(&self.address, "cpu", keys).unwrap_err().to_string()
    }

    /// What the server says to a client that shows this certificate and signs with this key.
    fn verdict_on(&self, certificates: &[&str], key: &str) -> String {
        let mut config = keys::client_config(&self.sandbox.path("keys")).unwrap();
        let key = PrivateKeyDer::from_pem_file(self.sandbox.path(key)).unwrap();
        let key = config.crypto_provider().key_provider.load_private_key(key).unwrap();
        let chain =
            certificates.iter().map(|name| CertificateDer::from_pem_file(self.sandbox.path(name)).unwrap());
        config.client_auth_cert_resolver =
            Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain.collect(), key)));
        frame::read_greeting(&mut dial(&self.address, config).unwrap().1).unwrap_err().to_string()
    }
}

#[test]
fn a_client_with_no_certificate_is_refused() {
    let server = Server::start("");
    assert_mentions(&server.verdict_on(&[], "keys/client.key"), &["CertificateRequired"]);
    server.assert_refused("it has no certificate");
}

#[test]
fn a_strangers_certificate_is_refused_and_so_is_a_copy_without_its_key() {
    let server = Server::start("");
    server.sandbox.ok("precast keys other");
    server.sandbox.write("other/server.crt", server.sandbox.read("keys/server.crt"));
    assert_mentions(&server.refusal("other"), &["does not admit this client", "--add"]);
    assert_mentions(
        &server.verdict_on(&["other/client.crt", "keys/client.crt"], "other/client.key"),
        &["UnknownCA"],
    );
    assert_mentions(&server.verdict_on(&["keys/server.crt"], "keys/server.key"), &["UnknownCA"]);
    assert_mentions(&server.verdict_on(&["keys/client.crt"], "other/client.key"), &["DecryptError"]);
    server.assert_refused("its certificate is not among the clients");
}

#[test]
fn an_expired_certificate_is_refused() {
    let server = Server::start("");
    let yesterday = SystemTime::now() - Duration::from_secs(24 * 3600);
    keys::add_client(&server.sandbox.path("keys"), "late", Some(yesterday)).unwrap();
    assert_mentions(&server.refusal("keys/for-late"), &["has expired"]);
    server.assert_refused("its certificate has expired");
}

#[test]
fn a_client_that_trusts_another_server_goes_no_further() {
    let server = Server::start("");
    server.sandbox.ok("precast keys other");
    assert_mentions(&server.refusal("other"), &["not the one that these keys trust"]);
    server.assert_refused("it trusts another server");
}

#[test]
fn plain_text_and_random_bytes_are_shown_the_door() {
    let server = Server::start("--timeout 60");
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = |start: &[u8]| start.iter().copied().chain((0..70_000).map(|_| random.u8(..))).collect();
    let spoken: [Vec<u8>; 4] = [
        b"GET / HTTP/1.1\r\n\r\n".into(),
        frame::greeting(frame::VERSION),
        noise(&[]),
        noise(&[22, 3, 1, 1, 0, 1]),
    ];
    for bytes in spoken {
        let (mut socket, mut answer) = (TcpStream::connect(&server.address).unwrap(), Vec::new());
        socket.write_all(&bytes).ok();
        socket.read_to_end(&mut answer).ok();
        assert!(answer.len() <= 7, "more than an alert: {answer:?}");
    }
    server.assert_refused("what it sent is not TLS");
}

#[test]
fn a_peer_that_says_nothing_is_dropped() {
    let server = Server::start("--timeout 2");
    assert_eq!(TcpStream::connect(&server.address).unwrap().read(&mut [0]).unwrap(), 0);
    server.assert_refused("no handshake within 2s");
}

#[test]
fn a_crowd_of_silent_peers_costs_no_process_and_keeps_no_client_out() {
    let server = Server::start("--timeout 60 --connections 1");
    let idle = server.descriptors();
    let crowd: Vec<_> = (0..300).map(|_| TcpStream::connect(&server.address).unwrap()).collect();
    server.assert_refused("too many handshakes");
    assert!(server.descriptors() <= idle + 130);
    drop(crowd);
    eventually(|| server.descriptors() == idle, || server.log());
    assert!(server.log().matches("refused: ").count() < 100, "strangers could fill the disk");
}

#[test]
fn what_is_not_a_server_is_said_to_be_none() {
    let server = Server::start("");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let refusal = || server.open_at(&address, "cpu", "keys").unwrap_err().to_string();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut socket = listener.accept().unwrap().0;
            socket.write_all(b"SSH-2.0-something\r\n").unwrap();
            socket.read_to_end(&mut Vec::new()).ok();
        });
        assert_mentions(&refusal(), &["not `precast serve`"]);
    });
    assert_mentions(&refusal(), &["did not answer within 10s"]);
}

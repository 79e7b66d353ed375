//! Reaches a server and shakes hands, and puts what can go wrong with that into words.

use std::io;
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use rustls::{AlertDescription, ClientConfig, ClientConnection};

use crate::frame::Broken;
use crate::keys::SERVER_NAME;
use crate::link::{Link, Receiver, is_timeout};

/// How long a server may be silent before it has said how long it may be.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A link to `HOST:PORT` on which nothing has been said. The server's verdict on the client's
/// certificate comes with the first read.
pub fn dial(server: &str, config: ClientConfig) -> io::Result<(Arc<Link>, Receiver)> {
    let addresses: Vec<_> = server.to_socket_addrs()?.collect();
    let mut socket = Err(io::Error::other("the name has no address"));
    for address in &addresses {
        socket =
            socket.or_else(|_| TcpStream::connect_timeout(address, CONNECT_TIMEOUT / addresses.len() as u32));
    }
    let mut socket = socket?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(CONNECT_TIMEOUT))?;
    let name = SERVER_NAME.try_into().expect("it is a valid name");
    let mut tls = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
    while tls.is_handshaking() {
        tls.complete_io(&mut socket)?;
    }
    Ok(Link::new(socket, tls))
}

/// Why a server could not be reached, and what to do.
pub(super) fn explain(broken: Broken) -> String {
    use AlertDescription::{CertificateExpired, UnknownCA};
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};

    const NOT_A_SERVER: &str = "what answers there is not `precast serve`";
    let error = match broken {
        Broken::Io(error) => error,
        Broken::Closed | Broken::CutOff => io::ErrorKind::UnexpectedEof.into(),
        Broken::Malformed => return NOT_A_SERVER.to_owned(),
        other => return other.to_string(),
    };
    match (error.get_ref().and_then(|inner| inner.downcast_ref()), error.kind()) {
        (Some(InvalidCertificate(_)), _) => "the server is not the one that these keys trust; \
             copy its server.crt into the folder of keys, if it is the right machine"
            .to_owned(),
        (Some(AlertReceived(UnknownCA)), _) => "the server does not admit this client, which was revoked or \
             never added; `precast keys DIR --add NAME` there adds one"
            .to_owned(),
        (Some(AlertReceived(CertificateExpired)), _) => "this client's certificate has expired; \
             `precast keys DIR --add NAME` on the server makes another"
            .to_owned(),
        (Some(InvalidMessage(_)), _) => NOT_A_SERVER.to_owned(),
        (_, io::ErrorKind::ConnectionRefused) => {
            "nothing listens there; start `precast serve`, with --listen if it is another machine".to_owned()
        }
        (
            _,
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset | io::ErrorKind::ConnectionAborted,
        ) => "the server closed the connection; its log says why".to_owned(),
        _ if is_timeout(&error) => format!("the server did not answer within {CONNECT_TIMEOUT:?}"),
        _ => error.to_string(),
    }
}

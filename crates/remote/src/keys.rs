//! The folder of keys, and the TLS settings that follow from it.
//!
//! There is no certificate authority. Each certificate signs itself, and each end trusts just the
//! copies that it was given. So no name or address is involved, and to revoke is to delete a file.

#[cfg(feature = "server")]
mod admitted;
#[cfg(feature = "server")]
mod make;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[cfg(feature = "server")]
pub use admitted::Admitted;
#[cfg(feature = "server")]
pub use make::{add_client, make};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};

/// The name in every server's certificate, whatever its address.
pub const SERVER_NAME: &str = "precast-server";

const SERVER_CERTIFICATE: &str = "server.crt";
const CLIENT_CERTIFICATE: &str = "client.crt";
const CLIENT_KEY: &str = "client.key";

/// What is wrong with a file of keys.
#[derive(Debug, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct KeyError {
    path: PathBuf,
    problem: String,
}

fn blame<E: Display>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> KeyError {
    move |problem| KeyError { path: path.into(), problem: problem.to_string() }
}

#[allow(deprecated, reason = "the provider with post-quantum key exchange is a large build of C")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn read<T: PemObject>(path: PathBuf) -> Result<T, KeyError> {
    T::from_pem_file(&path).map_err(|error| match error {
        pem::Error::Io(cause) => blame(path)(format!("{cause}; `precast keys DIR` makes the keys")),
        _ => blame(path)("it is damaged, or not what `precast keys` wrote under this name"),
    })
}

/// Trust in one certificate alone.
fn trusting(certificate: &CertificateDer) -> Result<RootCertStore, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).map(|()| roots)
}

/// The settings of the client whose keys are in `folder`.
pub fn client_config(folder: &Path) -> Result<ClientConfig, KeyError> {
    let server = folder.join(SERVER_CERTIFICATE);
    let roots = trusting(&read(server.clone())?).map_err(blame(server))?;
    let key: PrivateKeyDer = read(folder.join(CLIENT_KEY))?;
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring has TLS 1.3")
        .with_root_certificates(roots)
        .with_client_auth_cert(vec![read(folder.join(CLIENT_CERTIFICATE))?], key)
        .map_err(|error| {
            blame(folder.join(CLIENT_KEY))(format!("it does not suit {CLIENT_CERTIFICATE}: {error}"))
        })?;
    (config.resumption, config.enable_sni) = (Resumption::disabled(), false);
    Ok(config)
}

//! A server's TLS settings, which admit the clients whose certificates are in its folder just now.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};

use super::{KeyError, SERVER_CERTIFICATE, blame, provider, read, trusting};

pub(super) const SERVER_KEY: &str = "server.key";
pub(super) const CLIENTS: &str = "clients";

/// The clients of one server.
#[derive(Debug)]
pub struct Admitted {
    folder: PathBuf,
    provider: Arc<CryptoProvider>,
}

impl Admitted {
    /// The clients of the server whose keys are in `keys`, and the settings that let only them in.
    pub fn with_config(keys: &Path) -> Result<(Arc<Self>, ServerConfig), KeyError> {
        let (key, certificate) = (read(keys.join(SERVER_KEY))?, read(keys.join(SERVER_CERTIFICATE))?);
        let admitted = Arc::new(Self { folder: keys.join(CLIENTS), provider: provider() });
        fs::read_dir(&admitted.folder).map_err(blame(&admitted.folder))?;
        let mut config = ServerConfig::builder_with_provider(admitted.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .expect("ring has TLS 1.3")
            .with_client_cert_verifier(admitted.clone())
            .with_single_cert(vec![certificate], key)
            .map_err(|error| {
                blame(keys.join(SERVER_KEY))(format!("it does not suit {SERVER_CERTIFICATE}: {error}"))
            })?;
        // A resumed session would skip the check of the certificate.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok((admitted, config))
    }

    /// The name under which `certificate` is admitted. Only [`Error::InvalidCertificate`] says that it is not.
    pub fn name_of(&self, certificate: &CertificateDer, now: UnixTime) -> Result<String, Error> {
        let unknown = Error::InvalidCertificate(CertificateError::UnknownIssuer);
        let files = fs::read_dir(&self.folder).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => unknown.clone(),
            _ => Error::General(format!("cannot read {}: {error}", self.folder.display())),
        })?;
        // The same bytes, and not just the same key: a client could sign itself a later expiry.
        let is_copy = |path: &PathBuf| {
            path.extension().is_some_and(|extension| extension == "crt")
                && read::<CertificateDer>(path.clone()).is_ok_and(|copy| copy == *certificate)
        };
        let path = files.flatten().map(|file| file.path()).find(is_copy).ok_or(unknown)?;
        WebPkiClientVerifier::builder_with_provider(trusting(certificate)?.into(), self.provider.clone())
            .build()
            .map_err(|error| Error::General(error.to_string()))?
            .verify_client_cert(certificate, &[], now)?;
        Ok(path.file_stem().unwrap_or_default().to_string_lossy().into_owned())
    }
}

impl ClientCertVerifier for Admitted {
    // Hints would tell a stranger who the clients are.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.name_of(certificate, now).map(|_| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

//! Makes keys, and never in place of others.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use precast_os::permissions::{Access, create_file, create_folders};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair, date_time_ymd};

use super::admitted::{CLIENTS, SERVER_KEY};
use super::{CLIENT_CERTIFICATE, CLIENT_KEY, KeyError, SERVER_CERTIFICATE, SERVER_NAME, blame};

/// A file to be written, and whether others may read it.
struct NewFile {
    path: PathBuf,
    text: String,
    access: Access,
}

fn secret(path: PathBuf, text: String) -> NewFile {
    NewFile { path, text, access: Access::Private }
}

fn public(path: PathBuf, text: String) -> NewFile {
    NewFile { path, text, access: Access::ReadOnly }
}

/// Makes the keys of a server and of its first client, which is called `client`, in `folder`.
pub fn make(folder: &Path, expiry: Option<SystemTime>) -> Result<(), KeyError> {
    let (key, certificate) = identity(SERVER_NAME, ServerAuth, None).map_err(blame(folder))?;
    let server = [secret(folder.join(SERVER_KEY), key), public(folder.join(SERVER_CERTIFICATE), certificate)];
    write_all(server.into_iter().chain(client(folder, "client", folder, expiry)?).collect())
}

/// Admits another client to the server whose keys are in `folder`, and returns the new folder that
/// has all that this client needs.
pub fn add_client(folder: &Path, name: &str, expiry: Option<SystemTime>) -> Result<PathBuf, KeyError> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    if !(1..=64).contains(&name.len()) || !name.chars().all(is_plain) {
        return Err(blame(folder)(format!(
            "a client's name is up to 64 letters, digits and -_.@, not {name:?}"
        )));
    }
    let (server, client_folder) = (folder.join(SERVER_CERTIFICATE), folder.join(format!("for-{name}")));
    super::read::<rustls::pki_types::CertificateDer>(server.clone())?;
    let server =
        public(client_folder.join(SERVER_CERTIFICATE), fs::read_to_string(&server).map_err(blame(server))?);
    write_all(client(folder, name, &client_folder, expiry)?.into_iter().chain([server]).collect())
        .map(|()| client_folder)
}

/// A client's own files, in `client_folder`, and the one that admits it.
fn client(
    folder: &Path,
    name: &str,
    client_folder: &Path,
    expiry: Option<SystemTime>,
) -> Result<[NewFile; 3], KeyError> {
    let (key, certificate) = identity(name, ClientAuth, expiry).map_err(blame(folder))?;
    Ok([
        secret(client_folder.join(CLIENT_KEY), key),
        public(client_folder.join(CLIENT_CERTIFICATE), certificate.clone()),
        public(folder.join(CLIENTS).join(format!("{name}.crt")), certificate),
    ])
}

/// A private key and its certificate.
fn identity(
    name: &str,
    purpose: ExtendedKeyUsagePurpose,
    expiry: Option<SystemTime>,
) -> Result<(String, String), rcgen::Error> {
    let mut terms = CertificateParams::new(Vec::from_iter((purpose == ServerAuth).then(|| name.to_owned())))?;
    terms.distinguished_name.push(DnType::CommonName, name);
    terms.extended_key_usages = vec![purpose];
    // A board with no clock of its own wakes in 1970.
    terms.not_before = date_time_ymd(1970, 1, 1);
    let never = date_time_ymd(9999, 12, 31);
    terms.not_after = expiry.filter(|&expiry| expiry < never).map_or(never, Into::into);
    let key = KeyPair::generate()?;
    Ok((key.serialize_pem(), terms.self_signed(&key)?.pem()))
}

/// Writes all of the files or none.
fn write_all(files: Vec<NewFile>) -> Result<(), KeyError> {
    if let Some(taken) = files.iter().find(|file| file.path.symlink_metadata().is_ok()) {
        return Err(blame(&taken.path)("it exists, and keys are never overwritten"));
    }
    let mut made = Vec::new();
    for NewFile { path, text, access } in &files {
        let mut write = || -> io::Result<()> {
            create_folders(path.parent().unwrap_or(path), Access::Private)?;
            let mut file = create_file(path, *access)?;
            made.push(path);
            file.write_all(text.as_bytes())?;
            file.sync_all()
        };
        if let Err(error) = write() {
            made.into_iter().for_each(|path| drop(fs::remove_file(path)));
            return Err(blame(path)(error));
        }
    }
    Ok(())
}

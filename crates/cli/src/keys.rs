//! `precast keys` makes a server's keys, or adds a client.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use precast::{add_client, make_keys};

use crate::terminal;

/// Make the keys that `precast serve` and its clients need
///
/// No key is ever overwritten. To revoke a client, delete DIR/clients/NAME.crt on the server.
#[derive(clap::Args)]
pub struct Args {
    /// The folder for them
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Add a client to the server whose keys are in DIR. Its own files go into DIR/for-NAME
    #[arg(long, value_name = "NAME")]
    add: Option<String>,
    /// Let the client's key expire after this many days [default: never]
    #[arg(long, value_name = "N")]
    days: Option<NonZeroU16>,
}

pub fn keys(Args { folder, add, days }: Args) -> Result<()> {
    let expiry = days.map(|days| SystemTime::now() + Duration::from_secs(24 * 3600) * days.get().into());
    let advice = match add {
        Some(name) => format!(
            "added {name}; move {} to that client's machine, and give it there as --keys",
            add_client(&folder, &name, expiry)?.display()
        ),
        None => {
            make_keys(&folder, expiry)?;
            format!(
                "wrote the keys to {}\n  \
                 the server needs  server.key, server.crt and clients/\n  \
                 the client needs  client.key, client.crt and server.crt",
                folder.display()
            )
        }
    };
    terminal::status(&advice);
    Ok(())
}

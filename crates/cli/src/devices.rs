//! `precast devices` lists this machine's devices, or a server's.

use std::path::PathBuf;

use anyhow::Result;
use precast::DeviceInfo;
use serde_json::json;

use crate::terminal;

/// List the devices that can run a model
#[derive(clap::Args)]
pub struct Args {
    /// List those of the server at remote://HOST:PORT instead
    #[arg(long, value_name = "SERVER", requires = "keys")]
    device: Option<String>,
    /// The folder of keys for that server
    #[arg(long, value_name = "DIR", requires = "device")]
    keys: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn devices(Args { device, keys, json }: Args) -> Result<()> {
    let devices = match device.zip(keys) {
        Some((server, keys)) => precast::remote_devices(&server, keys)?.into_iter(),
        None => precast::devices().into_iter(),
    };
    if json {
        let entry = |DeviceInfo { name, available, description, target, compute_units, .. }| {
            json!({
                "name": name, "available": available, "description": description,
                "target": target.map(|target| target.to_string()), "compute_units": compute_units,
            })
        };
        return terminal::print_json(&devices.map(entry).collect());
    }
    let row = |DeviceInfo { name, description, target, compute_units, .. }| match target {
        Some(target) => {
            vec![
                name,
                target.to_string(),
                format!("{description}, {}", terminal::count(compute_units, "compute unit")),
            ]
        }
        None => vec![name, "not available".into(), description],
    };
    terminal::print(&terminal::table("<<<", devices.map(row)))
}

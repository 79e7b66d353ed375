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
    let cells = |DeviceInfo { name, description, target, compute_units, .. }| match (target, compute_units) {
        (Some(target), 1) => [name, target.to_string(), format!("{description}, 1 compute unit")],
        (Some(target), units) => [name, target.to_string(), format!("{description}, {units} compute units")],
        (None, _) => [name, "not available".into(), description],
    };
    let rows: Vec<_> = devices.map(cells).collect();
    let [first, second] = [0, 1].map(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |[name, target, text]: &[String; 3]| {
        format!("{name:first$}  {target:second$}  {}\n", text.replace('\n', "\\n"))
    };
    terminal::print(&rows.iter().map(line).collect::<String>())
}

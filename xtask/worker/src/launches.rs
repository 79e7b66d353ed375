//! What one run of an artifact launches, for a machine that cannot run it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use precast_artifact::{ArtifactFile, Step};
use serde_json::{Value, json};

/// Prints the first variant's dispatches as JSON, leaving out those in branches and loops. The number of
/// workgroups is null where it is symbolic.
pub fn print(artifact: &Path) -> Result<()> {
    let program = ArtifactFile::parse(fs::read(artifact)?.into())?.program(0)?;
    let launch = |step: &Step| {
        let Step::Dispatch(dispatch) = step else { return None };
        Some(json!({
            "kernel": program.entry_points[dispatch.entry_point],
            "workgroups": dispatch.grid.iter().map(|size| size.fixed()).product::<Option<i64>>(),
            "items": dispatch.workgroup.size.iter().product::<u32>(),
            "shared_bytes": dispatch.workgroup.shared_bytes,
        }))
    };
    println!("{}", Value::from_iter(program.steps.iter().filter_map(launch)));
    Ok(())
}

//! A linker that a program registers. It is the process's, so the other tests may link with it too.

use std::io;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use precast_emit::register_linker;

use crate::rig::{Rig, kernel, library};

#[test]
#[ignore = "needs cargo xtask test"]
fn a_registered_function_links_the_library() {
    static HAS_LINKED: AtomicBool = AtomicBool::new(false);
    register_linker(
        "own".into(),
        Arc::new(|output, objects, flags| {
            HAS_LINKED.fetch_or(flags.contains(&"-shared"), Relaxed);
            let status =
                Command::new("ld.lld-22").args(flags).arg("-o").arg(output).args(objects).status()?;
            status.success().then_some(()).ok_or_else(|| io::Error::other(status.to_string()))
        }),
    );
    let (image, rig) =
        (library(&[kernel("idle", [1; 3], |_| ())], "hexagon-v69", false), Rig::emulated(Default::default()));
    assert!(HAS_LINKED.load(Relaxed));
    rig.run(&rig.load(&image, "idle").unwrap(), &mut [0], 0).unwrap();
}

//! The release's keys open a connection, and admit further clients.

use super::{assert_agrees, runs, sandbox};
use crate::remote::Server;

#[test]
fn an_artifact_runs_on_a_server_with_the_old_keys() {
    let server = Server::start_in(sandbox(), "", "");
    let sandbox = &server.sandbox;
    sandbox.ok("precast keys keys --add laptop");
    let (name, expected) = &runs(sandbox, "steps")[0].1[1];
    for flags in [server.flags(), server.flags() + "/for-laptop"] {
        sandbox
            .ok(&format!("precast run steps/model.precast --inputs steps/inputs-0.npz -o out.npz {flags}"));
        assert_agrees(
            &precast_tensor::Tensor::vector(sandbox.output::<f32>("out.npz", name)),
            expected,
            name,
        );
    }
}

//! Compiles cluster-autoscaler's contract with protox, so that a build needs no protoc.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let contract = protox::compile(["externalgrpc.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().btree_map(".").compile_fds(contract)?)
}

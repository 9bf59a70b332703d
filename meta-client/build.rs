//! Generates the gRPC types, and the descriptors for reflection, without `protoc`.

use std::{env, fs, path::Path};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_source_info(true).open_file("meta_admin.proto")?;
    let descriptors = Path::new(&env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .build_transport(false)
        // So that a new call breaks no one who implements the service.
        .generate_default_stubs(true)
        .btree_map(".")
        .skip_debug([".nebula.operator.v1.Credentials"])
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}

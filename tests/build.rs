fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    println!("cargo::rerun-if-changed=../proto/proto/csi.proto");
    // Both files are of one package, so each needs a folder of its own.
    let folder = std::path::Path::new(&std::env::var("OUT_DIR")?).join("node");
    std::fs::create_dir_all(&folder)?;
    let node = tonic_prost_build::configure().build_server(false).build_transport(false).out_dir(folder);
    node.compile_fds(protox::compile(["csi.proto"], ["../proto/proto"])?)?;

    let descriptors = protox::compile(["csi_controller.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().build_client(false).compile_fds(descriptors)?)
}

//! The generated files are current, and all that they list has a description.

#[path = "../examples/generate/files.rs"]
mod files;

#[test]
fn the_crds_and_the_reference_are_current() -> anyhow::Result<()> {
    for (path, content) in files::all()? {
        let is_current = std::fs::read_to_string(&path).is_ok_and(|stored| stored == content);
        assert!(is_current, "{} is stale; run `make generate`", path.display());
    }
    Ok(())
}

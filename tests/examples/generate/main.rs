//! `make generate`. An example, because examples are built with the same features as tests and share their build.

mod files;

fn main() -> anyhow::Result<()> {
    for (path, content) in files::all()? {
        std::fs::write(path, content)?;
    }
    Ok(())
}

//! Writing for a terminal or a pipe.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};

/// A reader that leaves early, as `head` does, is not an error.
pub fn print(output: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

/// Text from the cluster as one line that cannot steer the terminal.
pub fn plain(text: &str) -> String {
    let shown = |c: char| if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(shown).collect()
}

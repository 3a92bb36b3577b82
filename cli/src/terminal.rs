//! Writing for a terminal or a pipe.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};

/// A reader that leaves early, as `head` does, is not an error.
pub fn print(output: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

pub fn warn(text: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "keelstone: {}", plain(text));
}

/// Anything but yes is no, and so is the end of the input.
pub fn confirm(question: &str) -> Result<bool> {
    print(format!("{question} [y/N] "))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    Ok(matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes"))
}

/// Text from the cluster as one line that cannot steer the terminal.
pub fn plain(text: &str) -> String {
    let shown = |c: char| if matches!(c, '"' | '\'' | '\\') { c.to_string() } else { c.escape_debug().to_string() };
    text.chars().map(shown).collect()
}

/// Several lines of such text.
pub fn indented(text: &str, width: usize) -> String {
    text.lines().map(|line| format!("{:width$}{}\n", "", plain(line))).collect()
}

/// Columns without lines, as kubectl has them.
pub fn table(header: &[&str]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table
}

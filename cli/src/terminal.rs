//! Writing for a terminal or a pipe.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use console::Color;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use keelstone_model::Invalid;

/// A reader that leaves early, as `head` does, is not an error.
pub fn print(output: impl AsRef<[u8]>) -> Result<()> {
    offer(output).map(drop)
}

/// Returns whether anybody still reads.
pub fn offer(output: impl AsRef<[u8]>) -> Result<bool> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(output.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write the output"),
    }
}

pub fn warn(text: &str) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(std::io::stderr(), "keelstone: {}", plain(text));
}

/// What is no part of the result, and so stays out of a pipe.
pub fn remark(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", plain(text));
}

/// Fails unless the answer is yes. The end of the input is no.
pub fn confirm(question: &str) -> Result<()> {
    print(format!("{question} [y/N] "))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    let is_yes = matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes");
    ensure!(is_yes, Invalid("nothing was changed; answer yes, or give --yes".into()));
    Ok(())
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

/// Colour only repeats what the words say. NO_COLOR wins over CLICOLOR_FORCE.
pub fn coloured(text: &str, colour: Color) -> String {
    let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if is_refused { text.into() } else { console::style(text).fg(colour).to_string() }
}

/// How long ago, in the largest unit of which there are two.
pub fn age(time: Option<&Time>) -> String {
    let Some(time) = time else { return String::new() };
    let seconds = Timestamp::now().duration_since(time.0).as_secs().max(0);
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

/// Such as "1 volume" and "2 volumes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

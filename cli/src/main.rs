use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    keelstone::run(keelstone::Options::parse())
}

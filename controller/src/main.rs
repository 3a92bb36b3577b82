use std::process::ExitCode;

use clap::Parser;
use keelstone_controller::daemon::{self, Options};

fn main() -> ExitCode {
    keelstone_telemetry::run("keelstone-controller", daemon::run(Options::parse()))
}

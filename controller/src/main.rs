use std::process::ExitCode;

use clap::Parser;
use keelstone_controller::daemon::{self, Options};

fn main() -> ExitCode {
    let options = Options::parse();
    keelstone_telemetry::run("keelstone-controller", options.telemetry, async |monitor| {
        daemon::run(options, monitor).await
    })
}

use std::process::ExitCode;

use clap::Parser;
use keelstone_agent::daemon;
use keelstone_agent::options::Options;

fn main() -> ExitCode {
    let options = Options::parse();
    keelstone_telemetry::run("keelstone-agent", options.telemetry, async |monitor| daemon::run(options, monitor).await)
}

use std::process::ExitCode;

use clap::Parser;
use keelstone_agent::daemon;
use keelstone_agent::options::Options;

fn main() -> ExitCode {
    let options = Options::parse();
    // Where they are always on, each thread's small heap comes to take 2 MiB. A refusal costs only that.
    rustix::thread::disable_transparent_huge_pages(true).ok();
    keelstone_telemetry::run("keelstone-agent", options.telemetry, async |monitor| daemon::run(options, monitor).await)
}

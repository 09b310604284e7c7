//! Parse, run, and turn the outcome into an exit code.

mod archive;
mod cli;
mod download;
mod engine;
mod etcd;
mod event;
mod failure;
mod files;
mod host;
mod operation;
mod pki;
mod plan;
mod render;
mod report;

mod spec;
mod state;
mod ui;
mod words;
mod world;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let code: u8 = cli::run(std::env::args_os().collect()).await;
    // Returning would wait for a thread that may be blocked on a question or a pipe.
    std::process::exit(code.into());
}

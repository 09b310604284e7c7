//! Parse, run, and turn the outcome into an exit code.

mod cli;
mod compat;
mod engine;
mod event;
mod failure;
mod format;
mod observed;
mod operation;
mod pki;
mod reconcile;
mod render;
mod report;
#[cfg(test)]
mod sim;
mod spec;
#[cfg(test)]
mod tests;
mod ui;
mod words;
mod world;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let code: u8 = cli::run(std::env::args_os().collect()).await;
    // Returning would wait for a thread that may be blocked on a question or a pipe.
    std::process::exit(code.into());
}

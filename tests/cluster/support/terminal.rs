//! Runs `ctl` on a real terminal of 80 columns.

use rexpect::{process::WaitStatus, session::PtySession};

use super::Plane;

fn at_terminal(plane: &Plane, line: &str) -> PtySession {
    let piped = plane.command(line);
    let mut command = std::process::Command::new("sh");
    // The shell outlives ctl, to show in what state it left the terminal.
    command.args(["-c", r#"stty echo cols 80 rows 24; trap : INT; "$@"; code=$?; stty -a; exit $code"#, "sh"]);
    command.arg(piped.get_program()).args(piped.get_args()).env_clear().env("TERM", "xterm");
    command.envs(piped.get_envs().map(|(name, value)| (name, value.unwrap())));
    rexpect::session::spawn_command(command, Some(180_000)).unwrap()
}

#[track_caller]
fn ends(mut session: PtySession, code: i32) -> String {
    let rest = session.exp_eof().unwrap();
    assert!(matches!(session.process().wait().unwrap(), WaitStatus::Exited(_, found) if found == code), "{rest}");
    assert!(rest.contains(" icanon ") && rest.contains(" echo "), "the terminal was left in raw mode: {rest}");
    rest
}

/// Types each of the `dialogue`'s keys once its question is shown, and gives all that was shown.
#[track_caller]
pub fn answer(plane: &Plane, line: &str, dialogue: &[(&str, &str)], code: i32) -> String {
    let mut session = at_terminal(plane, line);
    let mut shown = String::new();
    for (question, keys) in dialogue {
        shown += &session.exp_string(question).unwrap();
        // Keys that arrive before the terminal is raw would be line-edited.
        std::thread::sleep(std::time::Duration::from_millis(500));
        session.send(keys).unwrap();
        session.flush().unwrap();
    }
    shown + &ends(session, code)
}

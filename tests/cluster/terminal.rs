//! The prompts, on a real terminal.

use rexpect::{process::WaitStatus, session::PtySession};

use crate::support::{Plane, on_new};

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

#[track_caller]
fn answer(plane: &Plane, line: &str, dialogue: &[(&str, &str)], code: i32) -> String {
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

#[test]
fn each_question_follows_its_plan_and_takes_only_a_clear_yes() {
    let plane = Plane::new(on_new());
    assert!(answer(&plane, "init", &[], 0).contains("waiting for etcd"));
    let (claims, writes) = (plane.claims(), plane.writes().len());
    let destroy = "deinit --etcd-pvc-delete-policy=Delete";

    let shown = answer(&plane, "deinit", &[("[y/N]", "\n")], 3);
    for fact in [&plane.host.name, "https://", &plane.namespace, "etcd-data-etcd-0", "keep"] {
        assert!(shown.contains(fact), "{fact} in {shown}");
    }
    answer(&plane, destroy, &[("to go ahead", "yes\n")], 3);
    answer(&plane, destroy, &[("to go ahead", "\x04")], 3);
    answer(&plane, destroy, &[("to go ahead", "\x03")], 130);
    assert_eq!(plane.writes().len(), writes);

    answer(&plane, "deinit", &[("[y/N]", "y\n")], 0);
    answer(&plane, "init", &[("Stop", "jj\n")], 3);
    answer(&plane, "init", &[("Stop", "\x03")], 130);
    answer(&plane, "init", &[("Stop", "j\n"), ("to go ahead", "\n")], 3);
    answer(&plane, "init", &[("Stop", "\n")], 0);
    assert_eq!(plane.claims(), claims);

    answer(&plane, destroy, &[("to go ahead", &format!("{}\n", plane.namespace))], 0);
    assert_eq!(plane.objects(), [] as [String; 0]);
}

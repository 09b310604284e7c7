//! Questions. They are asked on a thread of their own, so that a signal still ends the run.

use std::{
    io::{self, IsTerminal},
    sync::OnceLock,
};

use dialoguer::Select;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use super::{Ui, page::escaped, to_stderr};
use crate::{
    event::Event,
    failure::{Failure, Reason},
};

pub enum Question {
    YesOrNo,
    /// What to type, and what that is.
    Typed {
        word: String,
        what: &'static str,
    },
}

/// The terminal's settings from before the first question.
#[derive(Default)]
pub struct Terminal(OnceLock<Option<Termios>>);

impl Terminal {
    pub fn restore(&self) {
        if let Some(Some(settings)) = self.0.get() {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, settings);
            to_stderr("\x1b[?25h");
        }
    }
}

/// The terminal edits the line itself, so Ctrl-D ends it as it does everywhere else.
fn read_line(prompt: &str) -> dialoguer::Result<String> {
    to_stderr(&format!("{prompt}: "));
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    to_stderr(if line.ends_with('\n') { "" } else { "\n" });
    Ok(line.trim().to_owned())
}

fn declined(why: &str) -> Failure {
    Failure::new(Reason::Declined, format!("{why}; nothing was changed"))
}

impl Ui {
    pub fn can_ask(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    async fn ask<T: Send + 'static>(
        &self,
        flag: &str,
        question: impl FnOnce() -> dialoguer::Result<T> + Send + 'static,
    ) -> Result<T, Failure> {
        if !self.can_ask() {
            return Err(Failure::new(
                Reason::ConfirmationRequired,
                "this needs an answer, and there is no terminal to ask at; nothing was changed",
            )
            .hint(format!("add {flag}")));
        }
        self.tell(Event::Idle);
        self.terminal.0.get_or_init(|| tcgetattr(io::stdin()).ok());

        match tokio::task::spawn_blocking(question).await.map_err(anyhow::Error::from)? {
            Ok(answer) => Ok(answer),
            Err(dialoguer::Error::IO(error)) if error.kind() == io::ErrorKind::Interrupted => {
                Err(Failure::new(Reason::Interrupted, "stopped; nothing was changed"))
            }
            Err(_) => Err(declined("there was no answer")),
        }
    }

    /// Whole lines are read, so a stray key confirms nothing and a typed `yes` leaves nothing for the shell.
    pub async fn confirm(&self, question: Question) -> Result<(), Failure> {
        let prompt = match &question {
            Question::YesOrNo => "Go ahead? [y/N]".into(),
            Question::Typed { word, what } => format!("This destroys data.\nType {what} ({word}) to go ahead"),
        };
        let answer = self.ask("--yes to confirm the plan above", move || read_line(&prompt)).await?;
        match question {
            Question::YesOrNo if ["y", "yes"].contains(&answer.to_lowercase().as_str()) => Ok(()),
            Question::Typed { word, .. } if answer == word => Ok(()),
            Question::Typed { word, .. } if !answer.is_empty() => Err(declined(&format!("{answer:?} is not {word}"))),
            _ => Err(declined("declined")),
        }
    }

    /// The first choice is the default, and one to stop is added.
    pub async fn choose<T>(&self, prompt: &'static str, choices: Vec<(String, T)>, flag: &str) -> Result<T, Failure> {
        let labels: Vec<_> = choices.iter().map(|(label, _)| escaped(label)).chain(["Stop".to_owned()]).collect();
        let chosen =
            self.ask(flag, move || Select::new().with_prompt(prompt).items(&labels).default(0).interact_opt()).await?;
        chosen
            .and_then(|index| choices.into_iter().nth(index))
            .map(|(_, choice)| choice)
            .ok_or_else(|| declined("stopped"))
    }
}

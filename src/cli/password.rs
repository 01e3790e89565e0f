//! Takes a new password from a file, a pipe or the terminal. Never from an argument, which `ps` would show.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write, stderr, stdin};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};

use crate::admin::users::{self, MAX_PASSWORD_BYTES as MAX_BYTES};
use crate::secure::Secret;

const CTRL_C: u8 = 3;

#[derive(Args)]
pub(super) struct Password {
    /// A file with the password [default: standard input, or a prompt on a terminal]
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
}

impl Password {
    pub(super) fn read(&self) -> Result<Secret> {
        let bytes = match &self.password_file {
            Some(path) => {
                File::open(path).and_then(read_some).with_context(|| format!("cannot read {path:?}"))?
            }
            None if stdin().is_terminal() => {
                let first = ask("Password: ").context("cannot read the password")?;
                let second = ask("Once more: ").context("cannot read the password")?;
                ensure!(first == second, "nothing was changed, as the two passwords differ");
                first
            }
            None => read_some(stdin()).context("cannot read the password from standard input")?,
        };
        parse(&bytes)
    }
}

fn read_some(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Ctrl-C ends the line instead of the process, so that the terminal gets its echo back.
fn ask(prompt: &str) -> io::Result<Vec<u8>> {
    let usual = tcgetattr(stdin())?;
    let mut hidden = usual.clone();
    hidden.local_modes -= LocalModes::ECHO | LocalModes::ISIG;
    hidden.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
    tcsetattr(stdin(), OptionalActions::Now, &hidden)?;
    let _ = write!(stderr(), "{prompt}");
    let mut line = [0; MAX_BYTES as usize + 1];
    let read = stdin().read(&mut line);
    tcsetattr(stdin(), OptionalActions::Now, &usual)?;
    let _ = writeln!(stderr());
    match &line[..read?] {
        [.., CTRL_C] => Err(io::Error::other("interrupted")),
        typed => Ok(typed.to_vec()),
    }
}

fn parse(bytes: &[u8]) -> Result<Secret> {
    ensure!(bytes.len() as u64 <= MAX_BYTES, "the password has more than {MAX_BYTES} bytes");
    let Ok(text) = str::from_utf8(bytes) else { bail!("the password is not UTF-8") };
    let password = text.trim_start_matches('\u{feff}').trim();
    ensure!(!password.is_empty(), "the password is empty: give it on standard input or with --password-file");
    Ok(users::password(password)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_one_line_without_what_editors_put_around_it() {
        assert_eq!(parse("\u{feff} sésame ouvre \r\n".as_bytes()).unwrap().expose(), "sésame ouvre");
        let cases: [(&[u8], &str); 5] = [
            (b" \n", "is empty"),
            (b"one\ntwo\n", "one line"),
            (b"a\0b", "control characters"),
            (b"\xff\xfea\0", "not UTF-8"),
            (&[b'a'; 4097], "more than 4096 bytes"),
        ];
        for (bytes, cause) in cases {
            assert!(parse(bytes).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}

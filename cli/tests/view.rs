//! `offtrace view` in a real terminal, which tmux provides. The viewer's own tests cover what it shows.

use std::io::Write;
use std::process::Command;
use std::time::{Duration, Instant};

const OFFTRACE: &str = env!("CARGO_BIN_EXE_offtrace");
const TRACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../traces/stale_graph.trace");

/// A shell in a tmux server of its own.
struct Terminal(tempfile::TempDir);

impl Terminal {
    fn tmux(&self, words: &[&str]) -> String {
        let mut command = Command::new("tmux");
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.0.path().join("socket")).args(words);
        let output = command.env("OFFTRACE", OFFTRACE).env("TRACE", TRACE).current_dir(&self.0).output().unwrap();
        String::from_utf8_lossy_owned(output.stdout)
    }

    fn keys(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    #[track_caller]
    fn comes_to(&self, question: &[&str], answer: &str) {
        let start = Instant::now();
        while !self.tmux(question).contains(answer) {
            assert!(start.elapsed() < Duration::from_secs(30), "no {answer:?} in {}", self.tmux(question));
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    fn shows(&self, text: &str) {
        self.comes_to(&["capture-pane", "-p"], text);
    }

    /// Starts the viewer, and returns its process id.
    fn view(&self) -> String {
        self.keys(&[r#"clear; sh -c 'echo $$ > pid; exec "$OFFTRACE" view "$TRACE"'"#, "Enter"]);
        self.shows("CUDA_ERROR_ILLEGAL_ADDRESS");
        std::fs::read_to_string(self.0.path().join("pid")).unwrap().trim().to_owned()
    }

    #[track_caller]
    fn is_restored(&self) {
        self.comes_to(&["display", "-p", "#{alternate_on} #{mouse_any_flag} #{cursor_flag}"], "0 0 1");
        self.comes_to(&["display", "-p", "#{pane_current_command}"], "sh");
        self.keys(&[r#"clear; test "$(stty -g)" = "$before" && echo same$?"#, "Enter"]);
        self.shows("same0");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn the_terminal_is_restored_however_the_viewer_ends() {
    if Command::new("tmux").arg("-V").output().is_err() {
        return writeln!(std::io::stderr(), "skipped: the viewer's terminal test needs tmux").unwrap();
    }
    let terminal = Terminal(tempfile::tempdir().unwrap());
    terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "sh"]);
    terminal.keys(&["before=$(stty -g)", "Enter"]);
    for key in ["q", "C-c"] {
        terminal.view();
        terminal.keys(&[key]);
        terminal.is_restored();
    }
    for signal in ["TERM", "HUP", "INT"] {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{signal} {}", terminal.view())]).status().unwrap().success()
        );
        terminal.is_restored();
    }
    terminal.view();
    terminal.keys(&["C-z"]);
    terminal.is_restored();
    terminal.keys(&["fg", "Enter"]);
    terminal.shows("Timeline");
    terminal.tmux(&["resize-window", "-x", "15", "-y", "4"]);
    terminal.shows("too small");
    terminal.tmux(&["resize-window", "-x", "200", "-y", "50"]);
    terminal.shows("whole run");
    terminal.keys(&["q"]);
    terminal.is_restored();
}

#[test]
fn it_says_why_it_cannot_start() {
    for (file, cause) in [
        (TRACE, "needs a terminal"),
        ("absent.trace", "absent.trace does not exist"),
        (OFFTRACE, "is not an offtrace trace"),
    ] {
        let output = Command::new(OFFTRACE).args(["view", file]).output().unwrap();
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &[][..]));
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

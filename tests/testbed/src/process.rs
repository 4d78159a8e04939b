//! Child processes and temporary folders that end with this process, even if it is killed.
//!
//! All children share one process group and all folders one root. A shell waits on a pipe that only
//! this process holds open; when the pipe closes, it kills the group and removes the root.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex};
use std::{env, thread};

use crate::wait_for;

/// SIGQUIT comes first so that Postgres releases its shared memory.
const CLEAN_UP: &str = r#"read -r _; kill -QUIT "-$1"; sleep 0.3; kill -KILL "-$1"; sleep 0.3; rm -rf "$2""#;
const LOG_LINES_SHOWN: usize = 60;

struct Janitor {
    root: PathBuf,
    group_leader: Child,
    _shell: Child,
}

static JANITOR: LazyLock<Janitor> = LazyLock::new(|| {
    let root = env::temp_dir().join(format!("outboxd-{:08x}", fastrand::u32(..)));
    create_readable_dir(&root);
    let waiting = |command: &mut Command| {
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        command.spawn().expect("the system has sh and cat")
    };
    let group_leader = waiting(&mut Command::new("cat"));
    let group = group_leader.id().to_string();
    let shell = waiting(Command::new("sh").args(["-c", CLEAN_UP, "sh", &group]).arg(&root));
    Janitor { root, group_leader, _shell: shell }
});

/// Readable by all, since Postgres may run as another user.
fn create_readable_dir(path: &Path) {
    fs::create_dir(path).unwrap_or_else(|error| panic!("cannot create {}: {error}", path.display()));
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

/// A folder that is removed when dropped.
#[derive(Debug)]
pub struct TempDir(PathBuf);

impl TempDir {
    pub fn new(label: &str) -> TempDir {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let path = JANITOR.root.join(format!("{label}-{}", COUNT.fetch_add(1, Ordering::Relaxed)));
        create_readable_dir(&path);
        TempDir(path)
    }

    /// Writes a file, and the folders above it, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }
}

impl Deref for TempDir {
    type Target = Path;
    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[derive(Clone, Copy, Debug)]
#[repr(i32)]
pub enum Signal {
    Hangup = libc::SIGHUP,
    Interrupt = libc::SIGINT,
    Quit = libc::SIGQUIT,
    Kill = libc::SIGKILL,
    Terminate = libc::SIGTERM,
    Stop = libc::SIGSTOP,
    Continue = libc::SIGCONT,
}

/// Signals a process that one of our servers started, such as a WAL sender.
pub fn signal(pid: u32, signal: Signal) {
    assert!(pid > 1, "{pid} is not the id of a child process");
    // SAFETY: kill takes no pointers.
    unsafe { libc::kill(pid as libc::pid_t, signal as i32) };
}

fn spawn(command: &mut Command) -> Child {
    command.process_group(JANITOR.group_leader.id() as i32);
    command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()))
}

/// A background process. Dropping it kills it and, if the test is failing, prints the end of its log.
pub struct Process {
    name: String,
    pid: u32,
    child: Mutex<Child>,
    dir: TempDir,
}

impl Process {
    pub fn start(name: &str, command: &mut Command) -> Process {
        Process::start_reading(name, command, Stdio::null())
    }

    fn start_reading(name: &str, command: &mut Command, stdin: Stdio) -> Process {
        let dir = TempDir::new("log");
        let file = |name| File::create(dir.join(name)).unwrap();
        let child = spawn(command.stdin(stdin).stdout(file("stdout")).stderr(file("stderr")));
        Process { name: name.into(), pid: child.id(), child: Mutex::new(child), dir }
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The most resident memory that it has had.
    pub fn peak_megabytes(&self) -> f64 {
        self.peak_megabytes_so_far().expect("the process runs")
    }

    /// `None` once it has ended.
    pub fn peak_megabytes_so_far(&self) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).ok()?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(kilobytes.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6)
    }

    /// Does nothing once the process has ended.
    pub fn signal(&self, which: Signal) {
        let mut child = self.child.lock().unwrap();
        if child.try_wait().unwrap().is_none() {
            signal(self.pid, which);
        }
    }

    /// `None` while it runs.
    pub fn status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    #[track_caller]
    pub fn assert_running(&self) {
        if let Some(status) = self.status() {
            panic!("{} has ended ({status})", self.name);
        }
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&self) -> Output {
        let status = wait_for(&format!("{} to end", self.name), || self.status());
        Output { code: status.code().unwrap_or(-1), stdout: self.stdout(), stderr: self.log() }
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&self) {
        self.signal(Signal::Kill);
        self.child.lock().unwrap().wait().unwrap();
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        self.read("stderr")
    }

    /// Waits until standard error holds `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        crate::wait_until(&format!("{} to log {text:?}", self.name), || {
            let ended = self.status().is_some();
            let found = self.log().contains(text);
            assert!(found || !ended, "{} ended without logging {text:?}", self.name);
            found
        });
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join(name)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            let log = self.log();
            let skipped = log.lines().count().saturating_sub(LOG_LINES_SHOWN);
            eprintln!("---- log of {} ----", self.name);
            log.lines().skip(skipped).for_each(|line| eprintln!("{line:.400}"));
        }
    }
}

/// What a finished command left behind.
#[derive(Clone, Debug)]
pub struct Output {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts the exit code.
    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        assert_eq!(self.code, code, "wrong exit code\nstdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn success(self) -> Output {
        self.exits(0)
    }

    /// Asserts that standard output or standard error holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Output {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "no {text:?} in\nstdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    /// Standard output as one JSON document.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in:\n{}", self.stdout))
    }

    /// Standard output as one JSON document per line.
    #[track_caller]
    pub fn json_lines(&self) -> Vec<serde_json::Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error} in: {line}"));
        self.stdout.lines().map(parse).collect()
    }
}

/// Runs a command to its end.
#[track_caller]
pub fn run(command: &mut Command) -> Output {
    run_with_input(command, "")
}

#[track_caller]
pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Output {
    let name = command.get_program().to_string_lossy().into_owned();
    let process = Process::start_reading(&name, command, Stdio::piped());
    let mut stdin = process.child.lock().unwrap().stdin.take().unwrap();
    let input = input.as_ref().to_vec();
    thread::spawn(move || stdin.write_all(&input));
    process.wait()
}

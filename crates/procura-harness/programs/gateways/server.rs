//! A server's processes, and what Linux says that they use.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::net::TcpStream;

const START_WITHIN: Duration = Duration::from_secs(60);
/// `USER_HZ` is 100 on every Linux.
const TICK: Duration = Duration::from_millis(10);

pub(crate) struct ServerProcess {
    pub(crate) port: u16,
    process: KilledOnDrop,
    pub(crate) processes: Processes,
}

struct KilledOnDrop(Child);

/// A process and all that are under it.
#[derive(Clone, Copy)]
pub(crate) struct Processes(pub(crate) u32);

pub(crate) fn free_port() -> Result<u16> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

impl ServerProcess {
    /// Returns once it listens on `port`. All that it prints goes to `log`.
    pub(crate) async fn start(command: &mut Command, port: u16, log: &Path) -> Result<Self> {
        let output = std::fs::File::create(log)?;
        let process = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
        let process = process.with_context(|| format!("{command:?}"))?;
        let mut server = Self { port, processes: Processes(process.id()), process: KilledOnDrop(process) };
        let start = Instant::now();
        while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
            let is_starting = server.process.0.try_wait()?.is_none() && start.elapsed() < START_WITHIN;
            ensure!(is_starting, "{command:?} did not start: {}", std::fs::read_to_string(log)?);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(server)
    }
}

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        drop(self.0.kill());
        drop(self.0.wait());
    }
}

impl Processes {
    fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// Empty once the process has ended.
    fn read(self, name: &str) -> String {
        std::fs::read_to_string(self.file(name)).unwrap_or_default()
    }

    /// The fields of `/proc/PID/stat`, from the third on.
    fn stat(self) -> Vec<u32> {
        let stat = self.read("stat");
        let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        fields.map(|field| field.parse().unwrap_or(0)).collect()
    }

    fn children(self) -> Vec<Self> {
        let all = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let all = all.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Self));
        all.filter(|other| other.stat().get(1) == Some(&self.0)).collect()
    }

    /// The time used in user and kernel mode, including that of children that have ended.
    pub(crate) fn cpu_time(self) -> Duration {
        let own = TICK * self.stat().iter().skip(11).take(4).sum::<u32>();
        own + self.children().into_iter().map(Self::cpu_time).sum::<Duration>()
    }

    /// The most that this process alone has had resident. It is 0 once the process has ended.
    fn peak_kilobytes(self) -> u32 {
        let status = self.read("status");
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        peak.and_then(|peak| peak.parse().ok()).unwrap_or(0)
    }

    /// The most that was resident since the last call.
    pub(crate) fn take_peak_kilobytes(self) -> u32 {
        let own = self.peak_kilobytes();
        drop(std::fs::write(self.file("clear_refs"), "5"));
        own + self.children().into_iter().map(Self::take_peak_kilobytes).sum::<u32>()
    }
}

/// What a command used, from the start of its process to the end.
pub(crate) struct CommandCost {
    pub(crate) seconds: f64,
    pub(crate) megabytes: f64,
}

/// Runs a command that must succeed. Linux forgets a process's peak memory when it ends, so that is read every
/// millisecond or two, and less often as the command goes on.
pub(crate) async fn run_to_end(command: &mut Command) -> Result<CommandCost> {
    let log = tempfile::NamedTempFile::new()?;
    let output = log.reopen()?;
    let start = Instant::now();
    let process = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
    let mut process = KilledOnDrop(process.with_context(|| format!("{command:?}"))?);
    let mut kilobytes = 0;
    loop {
        kilobytes = Processes(process.0.id()).peak_kilobytes().max(kilobytes);
        if let Some(status) = process.0.try_wait()? {
            ensure!(status.success(), "{command:?} failed: {}", std::fs::read_to_string(log.path())?);
            let megabytes = f64::from(kilobytes) * 1024.0 / 1e6;
            return Ok(CommandCost { seconds: start.elapsed().as_secs_f64(), megabytes });
        }
        tokio::time::sleep((start.elapsed() / 500).max(Duration::from_millis(1))).await;
    }
}

//! Starts the next cluster while another is being tested, when the machine has room for it.

use std::fs;
use std::pin::pin;
use std::time::Duration;

use super::prepare::has_own_nodes;
use super::start::Started;
use crate::plan::Cell;

/// Enough for a second one-node cluster, with as much again left for the variant under test.
const SPARE_BYTES: u64 = 3 << 30;
/// A cluster's start keeps about one core busy.
const SPARE_CORES: f64 = 1.0;
const SAMPLE: Duration = Duration::from_secs(1);
/// Linux gives processor time in these, whatever the kernel's own tick.
const TICKS_PER_SECOND: f64 = 100.0;

/// Whether the cluster of `cell` may stand beside another without being asked to.
pub fn may_start_ahead(cell: &Cell) -> bool {
    // A user's own cluster config may claim ports of the host.
    cell.cluster.nodes().is_some_and(|nodes| nodes.workers == 0)
        && !has_own_nodes(&cell.cluster)
        // A cluster's start would be counted in a burst's timings.
        && cell.variant.burst == Default::default()
}

/// Awaits `turn`, and does `start` meanwhile if that `is_allowed` and there is room. It gives no
/// cell that failed to start, since the other cluster may have been the cause.
pub async fn start_ahead<T>(
    turn: impl Future<Output = T>,
    is_allowed: bool,
    start: impl Future<Output = Started>,
) -> (T, Option<Started>) {
    let room = async {
        while !(is_allowed && has_room().await == Some(true)) {
            tokio::time::sleep(SAMPLE).await;
        }
    };
    let (turn, started) = overlap(turn, room, async { start.await.queued() }).await;
    (turn, started.filter(|started| started.outcome.is_ok()))
}

/// Awaits `turn`. If `room` comes first, `work` is done meanwhile, and to its end.
async fn overlap<T, W>(
    turn: impl Future<Output = T>,
    room: impl Future<Output = ()>,
    work: impl Future<Output = W>,
) -> (T, Option<W>) {
    let mut turn = pin!(turn);
    tokio::select! {
        biased;
        turn = &mut turn => return (turn, None),
        () = room => {}
    }
    let (turn, work) = tokio::join!(turn, work);
    (turn, Some(work))
}

/// Watches the machine for a moment. Only Linux tells.
async fn has_room() -> Option<bool> {
    let idle = || idle_seconds(&fs::read_to_string("/proc/stat").ok()?);
    let (before, clock) = (idle()?, std::time::Instant::now());
    tokio::time::sleep(SAMPLE).await;
    let idle_cores = (idle()? - before) / clock.elapsed().as_secs_f64();
    // In a container, `/proc` tells of the whole machine.
    let has_cores = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
    let available = available_bytes(&fs::read_to_string("/proc/meminfo").ok()?)?;
    let spare = available.min(container_bytes().unwrap_or(u64::MAX));
    Some(has_cores && idle_cores >= SPARE_CORES && spare >= SPARE_BYTES)
}

fn idle_seconds(stat: &str) -> Option<f64> {
    let ticks: f64 = stat.strip_prefix("cpu ")?.split_whitespace().nth(3)?.parse().ok()?;
    Some(ticks / TICKS_PER_SECOND)
}

fn available_bytes(meminfo: &str) -> Option<u64> {
    let line = meminfo.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.trim().strip_suffix(" kB")?.parse::<u64>().ok()? << 10)
}

/// What is left under the memory limit of the container that pvcheck runs in, if it has one.
fn container_bytes() -> Option<u64> {
    let read = |name: &str| {
        fs::read_to_string(format!("/sys/fs/cgroup/{name}")).ok()?.trim().parse::<u64>().ok()
    };
    let left = |limit, usage| Some(read(limit)?.saturating_sub(read(usage)?));
    left("memory.max", "memory.current")
        .or_else(|| left("memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"))
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[test]
    fn work_begins_early_only_with_room_and_before_its_turn() {
        assert_eq!(overlap(ready(1), ready(()), ready(2)).now_or_never(), Some((1, None)));

        let (begun, turn) = oneshot::channel();
        let work = async { begun.send(()).is_ok() };
        assert_eq!(
            futures::executor::block_on(overlap(turn, ready(()), work)),
            (Ok(()), Some(true))
        );

        let (begun, turn) = oneshot::channel();
        let work = async { begun.send(()).is_ok() };
        assert_eq!(overlap(turn, pending(), work).now_or_never(), None);
    }

    #[test]
    fn the_kernels_figures_are_read() {
        assert_eq!(idle_seconds("cpu  10 20 30 450 60 0 0\ncpu0 1 2 3 4 5"), Some(4.5));
        let meminfo = "MemFree:  1 kB\nMemAvailable:    2048 kB\n";
        assert_eq!(available_bytes(meminfo), Some(2 << 20));
    }
}

"""Throughput and latency of the service on one core, as ratios to an empty FastAPI route."""

from collections.abc import Callable, Mapping
from statistics import median
from typing import Annotated, NamedTuple

import numpy as np
import psutil
import typer

from benchmarks import workloads
from benchmarks.fixed_rate import measure_latencies_ms
from benchmarks.testbed import CONNECTION_COUNT, Testbed, run_wrk, start_empty_route, start_testbed

_FEEDBACK_BATCH_CONNECTION_COUNT = 8


class ThroughputCase(NamedTuple):
    prepare_workload: Callable[[Testbed, int], workloads.Workload]
    target_ratio: float | None
    uses_redis: bool = True
    p99_target_ms: float | None = None


CASES = {
    "select": ThroughputCase(workloads.prepare_select, 2.0, p99_target_ms=5),
    "context": ThroughputCase(workloads.prepare_context, 1.0, p99_target_ms=10),
    "candidates": ThroughputCase(workloads.prepare_candidates, 1.2),
    "exclusions": ThroughputCase(workloads.prepare_exclusions, 1.2),
    "select-batch": ThroughputCase(workloads.prepare_select_batches, 5),
    "feedback": ThroughputCase(workloads.prepare_feedback, 1.8),
    "feedback-batch": ThroughputCase(workloads.prepare_feedback_batches, 6),
    "embedded": ThroughputCase(workloads.prepare_select, 1.3, uses_redis=False),
    "slots": ThroughputCase(workloads.prepare_many_slots, 1.3),
    "dashboard": ThroughputCase(workloads.prepare_select_with_dashboard, None),
}


class ThroughputMeasurement(NamedTuple):
    """One run. An item is a request, or an item of a batch."""

    item_count: int
    items_per_s: float
    cpu_us_by_process: dict[str, float]  # per item
    degraded_count: float = 0
    archive_lag_s: float = 0

    @property
    def service_cpu_us(self) -> float:
        return sum(cpu_us for name, cpu_us in self.cpu_us_by_process.items() if name != "redis")


def read_cpu_times(pids: Mapping[str, int]) -> dict[str, float]:
    """Return user plus system CPU seconds, by process name."""
    return {name: sum(psutil.Process(pid).cpu_times()[:2]) for name, pid in pids.items()}


def measure_empty_route(url: str, pid: int, duration_s: int) -> ThroughputMeasurement:
    initial_cpu_s = read_cpu_times({"server": pid})["server"]
    load = run_wrk(url, [{"slot": "home"}], duration_s)
    cpu_us = (read_cpu_times({"server": pid})["server"] - initial_cpu_s) / load.request_count * 1e6
    return ThroughputMeasurement(load.request_count, load.requests_per_s, {"server": cpu_us})


def measure_workload(
    testbed: Testbed, workload: workloads.Workload, duration_s: int
) -> ThroughputMeasurement:
    """The run lasts until the archive is complete: the archiver's remaining CPU time is added."""
    service, pids = testbed.service, testbed.get_pids()
    path, bodies, items_per_request, send_once = workload
    is_feedback_batch = items_per_request == workloads.FEEDBACK_BATCH_SIZE
    connections = _FEEDBACK_BATCH_CONNECTION_COUNT if is_feedback_batch else CONNECTION_COUNT
    initial_metrics, initial_cpu_s = service.get_metrics(), read_cpu_times(pids)
    load = run_wrk(
        service.url + path, bodies, duration_s, send_once=send_once, connection_count=connections
    )
    cpu_s, metrics = read_cpu_times(pids), service.get_metrics()
    service.wait_for_archive()
    drain_s = read_cpu_times(pids)["archiver"] - cpu_s["archiver"]
    cpu_s["archiver"] += drain_s

    def compute_increase(metric_name: str) -> float:
        keys = [key for key in metrics if key[0] == metric_name]
        return float(sum(metrics[key] - initial_metrics.get(key, 0) for key in keys))

    item_count = load.request_count * items_per_request
    degraded_count = compute_increase("sortucb_degraded_answers_total")
    counter_name = "sortucb_clicks_total" if send_once else "sortucb_decisions_total"
    if compute_increase(counter_name) + degraded_count < item_count:
        raise SystemExit(f"{path}: {counter_name} rose by less than the {item_count} items sent")
    return ThroughputMeasurement(
        item_count,
        item_count / (load.request_count / load.requests_per_s + drain_s),
        {name: (cpu_s[name] - initial_cpu_s[name]) / item_count * 1e6 for name in pids},
        degraded_count,
        metrics["sortucb_archive_lag_seconds",],
    )


def print_throughput(
    name: str, runs: list[ThroughputMeasurement], baselines: list[ThroughputMeasurement]
) -> None:
    pairs = zip(runs, baselines, strict=True)
    ratios = [run.items_per_s / baseline.items_per_s for run, baseline in pairs]
    degraded_share = sum(run.degraded_count for run in runs) / sum(run.item_count for run in runs)
    print(
        f"{name:<15}{median(run.items_per_s for run in runs):>7,.0f}/s  "
        f"empty route {median(baseline.items_per_s for baseline in baselines):,.0f}/s  "
        f"ratio {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}; "
        f"target {CASES[name].target_ratio})  degraded {degraded_share:.3%}  "
        f"archive lag {max(run.archive_lag_s for run in runs):.1f} s"
    )


def print_cpu_times(
    name: str, runs: list[ThroughputMeasurement], baselines: list[ThroughputMeasurement]
) -> None:
    pairs = zip(runs, baselines, strict=True)
    ratio = median(baseline.service_cpu_us / run.service_cpu_us for run, baseline in pairs)
    costs = ", ".join(
        f"{process} {median(run.cpu_us_by_process[process] for run in runs):.0f}"
        for process in runs[0].cpu_us_by_process
    )
    baseline_us = median(baseline.service_cpu_us for baseline in baselines)
    print(f"{name:<15}CPU µs per item: {costs}; empty route {baseline_us:.0f}; ratio {ratio:.2f}")


def main(
    cases: Annotated[list[str] | None, typer.Argument(help=f"Any of: {', '.join(CASES)}")] = None,
    seconds: Annotated[int, typer.Option(help="Duration of each run.")] = 10,
    runs: Annotated[int, typer.Option(help="Runs per case, each after one of the baseline.")] = 3,
    sql: Annotated[str, typer.Option(help="Archive database: sqlite or postgresql.")] = "sqlite",
    cpu: Annotated[bool, typer.Option(help="Report only CPU times, for a loaded machine.")] = False,
) -> None:
    if unknown_names := set(cases or ()) - CASES.keys():
        raise typer.BadParameter(f"unknown case {min(unknown_names)!r}")
    with start_empty_route() as (empty_url, empty_pid):
        baseline_count = measure_empty_route(empty_url, empty_pid, 1).item_count * seconds
        for name in cases or CASES:
            case = CASES[name]
            with start_testbed(f"redis+{sql}" if case.uses_redis else "sqlite") as testbed:
                workload = case.prepare_workload(testbed, baseline_count)
                if not workload.send_once:
                    measure_workload(testbed, workload, min(seconds, 3))  # warm-up
                measurements, baselines = [], []
                for run_index in range(runs):
                    if workload.send_once and run_index:
                        workload = case.prepare_workload(testbed, baseline_count)
                    baselines.append(measure_empty_route(empty_url, empty_pid, seconds))
                    measurements.append(measure_workload(testbed, workload, seconds))
                if not cpu:
                    print_throughput(name, measurements, baselines)
                print_cpu_times(name, measurements, baselines)
                if case.p99_target_ms and not cpu:
                    rate = median(run.items_per_s for run in measurements) / 2
                    arguments = testbed.service.port, workload.bodies, rate, seconds
                    latencies_ms = [measure_latencies_ms(*arguments) for _ in range(runs)]
                    p99_ms = np.median(np.percentile(latencies_ms, 99, axis=1))
                    print(f"{name:<15}{rate:>7,.0f}/s  p99 {p99_ms:.1f} ms", end=" ")
                    print(f"(target {case.p99_target_ms})")


if __name__ == "__main__":
    typer.run(main)

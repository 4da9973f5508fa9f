"""One worker's memory and the archive lag under sustained full load."""

from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import typer

from benchmarks.testbed import run_wrk, start_testbed


def main(minutes: int = 10, stores: str = "redis+sqlite") -> None:
    with start_testbed(stores) as testbed, ThreadPoolExecutor(1) as pool:
        testbed.create_slot()
        service = testbed.service
        worker = psutil.Process(service.child_pids["worker-1"])
        future = pool.submit(run_wrk, f"{service.url}/select", [{"slot": "home"}], 60 * minutes)
        while not future.done():
            wait([future], timeout=60)
            metrics = service.get_metrics()
            print(
                f"{metrics['sortucb_decisions_total', 'home']:>12,.0f} decisions  "
                f"worker {worker.memory_info().rss / 1e6:.1f} MB  "
                f"archive lag {metrics['sortucb_archive_lag_seconds',]:.1f} s  "
                f"degraded {metrics['sortucb_degraded_answers_total',]:.0f}"
            )
        service.wait_for_archive()
        [(row_count,)] = service.stores.execute_sql("SELECT count(*) FROM decisions")
        request_count, requests_per_s = future.result()
        print(f"{requests_per_s:,.0f}/s; {request_count:,} responses, {row_count:,} rows in SQL")


if __name__ == "__main__":
    typer.run(main)

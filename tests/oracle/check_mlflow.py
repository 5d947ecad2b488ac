#!/usr/bin/env python3
"""Reports runs to a real MLflow server, which it starts on a loopback port. One run is killed and
resumed, and the server is stopped or frozen under others. Each must end as one record that has
every line of metrics.jsonl once."""

import argparse
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

EXAMPLES = Path(__file__).resolve().parents[2] / "scripts/examples"
STEPS = 40
START = [
    *("--model_name_or_path", str(EXAMPLES / "tiny-model"), "--random_init", "--threads", "1"),
    *("--data_path", "rows.jsonl", "--eval_data_path", "held.jsonl"),
]
SFT = ["sft", *START, "--max_steps", str(STEPS), "--per_device_train_batch_size", "1"]


def require(condition: object, message: str) -> None:
    if not condition:
        raise SystemExit(f"error: {message}")


def wait_for(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 600
    while not condition():
        require(time.monotonic() < deadline, f"waited in vain for {what}")
        time.sleep(0.02)


class Server:
    def __init__(self, program: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self.command = [str(program), "server", "--host", "127.0.0.1", "--port", str(port)]
        self.command += ["--backend-store-uri", "sqlite:///mlflow.db", "--workers", "1"]
        self.start()

    def start(self) -> None:
        quiet = {"MLFLOW_DISABLE_TELEMETRY": "1", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "0"}
        with open("server.log", "a") as log:
            self.process = subprocess.Popen(
                self.command, env=os.environ | quiet, stdout=log, stderr=log, start_new_session=True
            )
        wait_for(self.is_up, "the server")

    def is_up(self) -> bool:
        require(self.process.poll() is None, Path("server.log").read_text())
        try:
            return bool(self.fetch("mlflow/experiments/get", experiment_id="0"))
        except OSError:
            time.sleep(0.5)
            return False

    def signal(self, number: int) -> None:
        os.killpg(self.process.pid, number)

    def stop(self) -> None:
        if self.process.returncode is None:
            self.signal(signal.SIGKILL)
            self.process.wait()

    def fetch(self, route: str, body: object = None, **query: str) -> bytes:
        request = urllib.request.Request(
            f"{self.url}/api/2.0/{route}?{urllib.parse.urlencode(query)}",
            json.dumps(body).encode() if body else None,
            {"Content-Type": "application/json"},
        )
        with urllib.request.urlopen(request) as reply:
            return bytes(reply.read())

    def call(self, route: str, body: object = None, **query: str) -> Any:
        return json.loads(self.fetch(f"mlflow/{route}", body, **query))

    def records(self, name: str) -> Any:
        experiments = self.call("experiments/search", max_results="9")["experiments"]
        search = {
            "experiment_ids": [experiment["experiment_id"] for experiment in experiments],
            "filter": f"attributes.run_name = '{name}'",
        }
        return self.call("runs/search", search).get("runs", [])

    def last_step(self, name: str) -> int:
        metrics = [m for run in self.records(name) for m in run["data"].get("metrics", [])]
        return max((int(metric["step"]) for metric in metrics), default=0)


def lines_of(folder: str) -> list[Any]:
    path = Path(folder, "metrics.jsonl")
    text = path.read_text() if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1]]


def check_record(server: Server, folder: str) -> Any:
    records = server.records(folder)
    require(len(records) == 1, f"{folder} has {len(records)} records")
    info, lines = records[0]["info"], lines_of(folder)
    require(info["status"] == "FINISHED", f"{folder} is {info['status']}")
    written: dict[str, list[tuple[int, float]]] = {}
    for line in lines:
        for key in line.keys() - {"event", "step"}:
            written.setdefault(f"{line['event']}/{key}", []).append((line["step"], line[key]))
    for key, points in written.items():
        history = server.call(
            "metrics/get-history", run_id=info["run_id"], metric_key=key, max_results="9999"
        )
        got = sorted((int(point["step"]), point["value"]) for point in history["metrics"])
        require([step for step, _ in got] == [step for step, _ in points], f"{folder} {key}: {got}")
        require("seconds" in key or got == points, f"{folder} {key}: {got} is not {points}")
    for name in ("report.html", "config.yaml", "run.json"):
        place = info["artifact_uri"].replace("mlflow-artifacts:", "mlflow-artifacts/artifacts")
        require(server.fetch(f"{place}/{name}") == Path(folder, name).read_bytes(), name)
    print(f"{folder}: one record, with {sum(map(len, written.values()))} points and its files")
    return records[0]["data"]


class Runs:
    def __init__(self, quartet: Path, server: Server) -> None:
        self.quartet, self.server = quartet, server

    def start(self, folder: str, *words: str) -> subprocess.Popen[str]:
        command = [str(self.quartet), *words, "--output_dir", folder]
        return subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )

    def finish(self, run: subprocess.Popen[str]) -> str:
        said = run.communicate()[1]
        require(run.returncode == 0, said)
        return said

    def start_until_heard(self, folder: str, step: int, *more: str) -> subprocess.Popen[str]:
        """Leaves the run frozen, once the server has heard of the step."""
        run = self.start(folder, *SFT, "--report_to", "mlflow", *more)
        wait_for(lambda: any(line["step"] >= step for line in lines_of(folder)), "a step")
        run.send_signal(signal.SIGSTOP)
        while self.server.last_step(folder) < step:  # in moments too short for many steps
            time.sleep(0.5)
            run.send_signal(signal.SIGCONT)
            time.sleep(0.005)
            run.send_signal(signal.SIGSTOP)
        require(lines_of(folder)[-1]["step"] < STEPS, "the run ended before it was disturbed")
        return run

    def require_undisturbed(self, folder: str) -> None:
        models = [Path(name, "model.safetensors").read_bytes() for name in (folder, "plain")]
        require(models[0] == models[1], f"{folder} has other weights than an untracked run")

    def killed(self) -> None:
        run = self.start_until_heard("killed", 18, "--save_steps", "15")
        run.kill()
        run.wait()
        del os.environ["MLFLOW_EXPERIMENT_NAME"]  # as in a new shell
        self.finish(self.start("killed", "sft", "--resume", "--save_steps", "7"))
        data = check_record(self.server, "killed")
        require({"key": "save_steps", "value": "15"} in data["params"], "a parameter is missing")
        require({"key": "resumed_with.save_steps", "value": "7"} in data["tags"], "and a tag")
        self.require_undisturbed("killed")

    def disturbed(self, folder: str, upset: Callable[[], None], mend: Callable[[], None]) -> None:
        run = self.start_until_heard(folder, 2)
        upset()
        run.send_signal(signal.SIGCONT)
        wait_for(lambda: lines_of(folder)[-1]["event"] == "summary", "the run's end")
        began = time.monotonic()
        said = self.finish(run)
        print(f"{folder}: the run exits {time.monotonic() - began:.1f} s after its last line")
        require("lacks some of the run" in said, said)
        self.require_undisturbed(folder)
        mend()
        self.finish(self.start(folder, "sft", "--resume"))
        check_record(self.server, folder)

    def pipeline(self) -> None:
        flags = ["--max_steps", "2", "--max_answer_seq_len", "4", "--allow_weak_reward_model"]
        said = self.finish(self.start("all", "pipeline", *START, *flags, "--report_to", "mlflow"))
        if "too slow" in said:  # on a busy machine
            self.finish(self.start("all", "pipeline", "--resume"))
        for step in (1, 2, 3):
            check_record(self.server, f"all/step{step}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True)
    parser.add_argument("--mlflow", type=Path, required=True, help="MLflow's program")
    arguments = parser.parse_args()
    quartet, mlflow = arguments.quartet.resolve(), arguments.mlflow.absolute()
    rows = (EXAMPLES / "train.jsonl").read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        Path("rows.jsonl").write_text("".join(rows[:16]))
        Path("held.jsonl").write_text("".join(rows[-2:]))
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            del os.environ[name]
        os.environ["no_proxy"] = "*"
        server = Server(mlflow)
        try:
            os.environ.update(MLFLOW_TRACKING_URI=server.url, MLFLOW_EXPERIMENT_NAME="two words")
            runs = Runs(quartet, server)
            runs.finish(runs.start("plain", *SFT))
            runs.killed()
            runs.disturbed(
                "frozen",
                lambda: server.signal(signal.SIGSTOP),
                lambda: server.signal(signal.SIGCONT),
            )
            runs.disturbed("stopped", server.stop, server.start)
            runs.pipeline()
        finally:
            server.stop()


if __name__ == "__main__":
    main()

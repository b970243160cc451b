"""The serving half of `llama.fake_server`. It is fastest with one decode thread and large micro-batches."""

import json
import os
import random
import resource
import signal
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

HERE = Path(sys.argv[0]).parent
ARGUMENTS = sys.argv[1:]


def value(flag, default=""):
    return ARGUMENTS[ARGUMENTS.index(flag) + 1] if flag in ARGUMENTS else default


def record(name, facts):
    with (HERE / name).open("a") as file:
        print(json.dumps(facts), file=file)


class Exchange:
    """One request. Tests start this program hundreds of times, and importing http.server would double each start."""

    def __init__(self, stream):
        self.stream = stream
        self.method, self.path, _ = stream.readline().decode().split()
        lines = iter(lambda: stream.readline().decode().strip(), "")
        self.headers = {name.lower(): text for name, _, text in (line.partition(": ") for line in lines)}

    def respond(self):
        if self.method == "GET":
            return self.answer({"status": "ok"})
        body = json.loads(self.stream.read(int(self.headers["content-length"])))
        if not self.is_authorised():
            return self.answer({"error": {"message": "Invalid API Key"}}, 401)
        if "n_predict" in body:
            record("requests.jsonl", {"path": self.path, "n_predict": body["n_predict"]})
        if "seed" not in body and self.path != "/tokenize":
            return self.answer({})
        if self.path == "/tokenize":
            return self.answer({"tokens": list(body["content"].encode())})
        if "n_probs" in body and len(body["prompt"]) % 9 == 0:  # as ik_llama.cpp, if a likely token is half a character
            return self.answer(
                {"error": {"message": "[json.exception.type_error.316] invalid UTF-8", "code": 500}}, 500
            )
        if "n_probs" in body:
            likeliest = 0.5 if value("--cache-type-k") else 0.8
            return self.answer({"completion_probabilities": [{"probs": [{"tok_str": "a", "prob": likeliest}]}]})
        if value("--alias") == "faulty" and value("--flash-attn") == "on":
            os.kill(os.getpid(), signal.SIGKILL)
        if value("--alias") == "hanging" and value("--flash-attn") == "on":
            time.sleep(3600)
        if body["seed"] == 0 and body["n_predict"] > 1:
            return self.answer({"error": {"message": "Failed to parse input at pos 0", "code": 500}}, 500)
        threads, micro_batch = int(value("--threads", 1)), int(value("--ubatch-size", 512))
        read, written = len(body["prompt"]), body["n_predict"]
        timings = {"prompt_n": read, "prompt_ms": read * (1 + 20 / micro_batch) / 20, "predicted_n": written}
        timings["predicted_ms"] = (written - 1) * (1 + threads) / 20 * random.uniform(0.999, 1.001)
        if value("--alias") == "cramped" and value("--override-tensor") == "exps=CPU":
            timings["predicted_ms"] *= 2
        if value("--cache-type-k"):
            timings["predicted_ms"] /= 2
        looping = value("--alias") == "looping" or body.get("seed", 0) % 1000 == 0
        self.answer({"content": "again " * 40 if looping else random.randbytes(80).hex(), "timings": timings})

    def is_authorised(self):
        """As ik_llama.cpp, it takes no key from a variable."""
        keys = [value("--api-key")] if value("--api-key") else []
        if value("--api-key-file") and value("--alias") != "open":
            keys += Path(value("--api-key-file")).read_text().split()
        return not keys or self.headers.get("authorization") in [f"Bearer {key}" for key in keys]

    def answer(self, body, status=200):
        self.stream.write(f"HTTP/1.0 {status} Whatever\r\n\r\n{json.dumps(body)}".encode())


def serve(host, port):
    listener = socket.create_server((host, port))
    while True:
        # A client may leave before it has asked, or been answered.
        with suppress(OSError, ValueError), listener.accept()[0] as client, client.makefile("rwb") as stream:
            Exchange(stream).respond()


memory_maps = Path("/proc/self/numa_maps")
start = {
    "pid": os.getpid(),
    "arguments": ARGUMENTS,
    "environment": dict(os.environ),
    "directory": str(Path.cwd()),
    "victim": Path("/proc/self/oom_score_adj").read_text(),
    "cpus": sorted(os.sched_getaffinity(0)),
    "memory_policy": memory_maps.read_text().partition(" file=")[0].partition(" ")[2] if memory_maps.exists() else "",
    "priority": [os.nice(0), os.sched_getscheduler(0)],
    "locked_bytes": resource.getrlimit(resource.RLIMIT_MEMLOCK)[0],
}
record("starts.jsonl", start)
print("system_info: n_threads = 1 | CPU : SSE3 = 1 |\nllama_context: n_ctx = 8192", flush=True)
if value("--alias") == "faulty" and value("--load-mode") == "dio":
    sys.exit("0.01 E llama_model_load: error loading model: no direct I/O here")
if value("--alias") == "cramped" and value("--fit") == "off" and not value("--override-tensor"):
    sys.exit("0.01 E alloc_tensor_range: failed to allocate CUDA0 buffer of size 1048576")
if "--exit" not in ARGUMENTS:
    serve(value("--host"), int(value("--port")))

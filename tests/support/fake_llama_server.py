"""What `llama.fake_server` installs. It is fastest with one decode thread and large micro-batches."""

import json
import os
import random
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

HERE, ARGUMENTS = Path(sys.argv[0]).parent, sys.argv[1:]


def value(flag, default=""):
    return ARGUMENTS[ARGUMENTS.index(flag) + 1] if flag in ARGUMENTS else default


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer({"status": "ok"})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.answer({"tokens": list(body["content"].encode())})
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
        looping = value("--alias") == "looping" or body.get("seed", 0) % 1000 == 0
        self.answer({"content": "again " * 40 if looping else random.randbytes(80).hex(), "timings": timings})

    def answer(self, body, status=200):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if "--help" in ARGUMENTS:
    print((HERE / "help.txt").read_text())
elif "--version" in ARGUMENTS:
    print("version: 1 (fake)")
elif "--list-devices" in ARGUMENTS:
    print("Available devices:", (HERE / "devices.txt").read_text(), sep="\n")
else:
    start = {"arguments": ARGUMENTS, "environment": dict(os.environ), "directory": str(Path.cwd())}
    with (HERE / "starts.jsonl").open("a") as starts:
        print(json.dumps(start | {"victim": Path("/proc/self/oom_score_adj").read_text()}), file=starts)
    print("system_info: n_threads = 1 | CPU : SSE3 = 1 |\nllama_context: n_ctx = 8192", flush=True)
    if value("--alias") == "faulty" and value("--load-mode") == "dio":
        sys.exit("0.01 E llama_model_load: error loading model: no direct I/O here")
    if "--exit" not in ARGUMENTS:
        HTTPServer((value("--host"), int(value("--port"))), Handler).serve_forever()

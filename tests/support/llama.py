"""Stand-ins for llama-server, and the way to a real one."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from support.commands import free_port, wait_until
from support.machines import CAPTURES

FLAG_LISTS = CAPTURES.with_name("llama-cpp")
REAL_SERVER = shutil.which(os.environ.get("RIGTUNE_LLAMA_SERVER", "llama-server"))
needs_real_server = pytest.mark.skipif(not REAL_SERVER, reason="no llama-server: see docs/development.md")

_COMMON = """-m, --model FNAME;-t, --threads N;-tb, --threads-batch N;-c, --ctx-size N;-b, --batch-size N
-ub, --ubatch-size N;--numa TYPE;--host HOST;--port PORT;--api-key KEY;-hft, --hf-token TOKEN;-a, --alias STRING
--jinja, --no-jinja;--temp, --temperature N;-ctv, --cache-type-v TYPE;--log-file FNAME;--slot-save-path PATH
-ngl, --gpu-layers, --n-gpu-layers N;-ncmoe, --n-cpu-moe N;-cmoe, --cpu-moe;-ts, --tensor-split N0,N1
-ot, --override-tensor X;--chat-template-file FILE;-hf, --hf-repo REPO
--api-key-file FNAME;--exit;-dev, --device LIST"""
_VARIABLES = {"--threads N": "THREADS", "--host HOST": "HOST", "--no-jinja": "JINJA", "--cpu-moe": "CPU_MOE"}
DIALECTS = {
    "new": f"{_COMMON};-fa, --flash-attn [on|off|auto];-lm, --load-mode MODE;-fit, --fit [on|off];--moe-cache-mib N"
    ";--moe-cache-cpu-share F;--list-devices;--models-preset PATH;--models-max N;-mm, --mmproj FILE"
    ";-C, --cpu-mask M;-Cr, --cpu-range lo-hi;-Cb, --cpu-mask-batch M;-Crb, --cpu-range-batch lo-hi",
    "old": f"{_COMMON};-fa, --flash-attn;--mlock;--mmap, --no-mmap;--fit;-dr, --dry-run",
}
_LEVERS = "-sm, --split-mode MODE;-mg, --main-gpu N;-md, --model-draft FNAME;-ctk, --cache-type-k TYPE"
DIALECTS["levers"] = (
    f"{DIALECTS['new']};{_LEVERS};--spec-type none,draft-simple,draft-mtp,ngram-simple;--spec-draft-n-max N;--poll N"
    ";--op-offload, --no-op-offload;--repack, -nr, --no-repack;--offline;--spec-draft-hf, -hfd, --hf-repo-draft REPO"
    ";-mmu, --mmproj-url URL;--big-default  (note: can download weights from the internet)"
)
DIALECTS["ik"] = (
    f"{DIALECTS['old']};{_LEVERS.replace('MODE', 'layer|graph')};--spec-type draft,mtp,ngram-simple;-mla, --mla-use"
    ";-cuda, --cuda-params;-rtr, --run-time-repack;-no-fmoe, --no-fused-moe;-muge, --merge-up-gate-experts"
)


def help_of(dialect):
    help_text = DIALECTS[dialect].replace(";", "\n").replace("\n", "    what it does\n")
    if "--list-devices" in help_text:
        for flag, variable in _VARIABLES.items():
            help_text = help_text.replace(f"{flag}  ", f"{flag}  (env: LLAMA_ARG_{variable})")
    return help_text


def fake_server(folder, dialect="new", devices=""):
    """Its speeds are made up, and it misbehaves as its --alias says. It logs each start to starts.jsonl."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "help.txt").write_text(help_of(dialect))
    (folder / "devices.txt").write_text(devices)
    program = folder / "llama-server"
    program.write_text(f"#!{sys.executable} -IS\n" + Path(__file__).with_name("fake_llama_front.py").read_text())
    shutil.copy(Path(__file__).with_name("fake_llama_server.py"), folder / "serving.py")
    program.chmod(0o755)
    return program


def starts_in(folder):
    return [json.loads(line) for line in (folder / "starts.jsonl").read_text().splitlines()]


def post(port, path, **body):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode() if body else None) as answer:
        return json.load(answer)


@contextmanager
def asking(command, port):
    ask = partial(post, port)
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError):
                    if ask("/health"):
                        break
                time.sleep(0.1)
            yield ask
        finally:
            server.terminate()


@contextmanager
def rpc_servers(folder, logs, count):
    """Real devices without a GPU, on loopback. Each logs the tensors that it is sent, to a file in `logs`."""
    program = next(folder.glob("*rpc-server"))
    with ExitStack() as stack:
        addresses = []
        for number in range(count):
            port = free_port()
            log = stack.enter_context((logs / f"rpc{number}.log").open("ab"))
            arguments = [program, "--host", "127.0.0.1", "--port", str(port), "--threads", "1"]
            server = subprocess.Popen(arguments, stdout=log, stderr=log, env=os.environ | {"GGML_RPC_DEBUG": "2"})
            stack.enter_context(server)
            stack.callback(server.kill)
            wait_until(psutil.Process(server.pid).net_connections)
            addresses.append(f"127.0.0.1:{port}")
        yield addresses

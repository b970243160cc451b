import subprocess
from contextlib import closing

from rigtune.engine.tuning.llama.running.server_log import ServerLog


def test_a_log_is_whole_past_a_pipes_size_and_a_limit_on_file_sizes():
    with closing(ServerLog()) as log:
        subprocess.run(["sh", "-c", "ulimit -f 1; seq 100000"], stdout=log, check=True, timeout=60)
        assert log.text().split() == [str(number) for number in range(1, 100001)]

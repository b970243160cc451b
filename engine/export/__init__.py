"""The formats that a profile can be written in."""

from collections.abc import Callable

from rigtune.engine.export import html_page, llama_swap, markdown, ollama, preset, shell, slurm, systemd, tables
from rigtune.engine.tuning.store.profile import Profile, profile_text

# Each with a usual name for its file.
FORMATS: dict[str, tuple[Callable[[Profile], str], str]] = {
    "profile": (profile_text, "rigtune.toml"),
    "sh": (shell.script, "serve.sh"),
    "systemd": (systemd.unit, "llm.service"),
    "llama-swap": (llama_swap.config, "config.yaml"),
    "llama-preset": (preset.preset, "presets.ini"),
    "ollama": (ollama.modelfile, "Modelfile"),
    "sbatch": (slurm.serving_job, "serve.sbatch"),
    "json": (tables.as_json, "rigtune.json"),
    "csv": (tables.trials_csv, "trials.csv"),
    "markdown": (markdown.post, "rigtune.md"),
    "html": (html_page.page, "rigtune.html"),
}

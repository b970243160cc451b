"""What `llama.fake_server` installs. It is asked about itself hundreds of times, so it answers before any import."""

import os
import sys

HERE = os.path.dirname(sys.argv[0])
ARGUMENTS = sys.argv[1:]
CONFIG = os.path.join(os.environ.get("XDG_CONFIG_HOME", "/nonexistent"), "llama.cpp/config.ini")


def text_of(name):
    with open(os.path.join(HERE, name)) as file:
        return file.read()


if "--models-preset" in text_of("help.txt") and os.path.exists(CONFIG):
    print("using config file:", CONFIG)
if "--help" in ARGUMENTS:
    print(text_of("help.txt"))
elif unknown := [word for word in ARGUMENTS if word.startswith(("--absent", "stray"))]:
    sys.exit(f"error: invalid argument: {unknown[0]}")
elif "--version" in ARGUMENTS:
    print("version: 1 (fake)")
elif "--list-devices" in ARGUMENTS:
    print("Available devices:", text_of("devices.txt"), sep="\n")
elif "--dry-run" in ARGUMENTS:
    sys.exit(text_of("devices.txt") + "\nllama_model_load_from_file: failed to load model")
else:
    exec(text_of("serving.py"), {})

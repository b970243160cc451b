"""Takes a pasted llama-server command apart. Nothing of it is left out without a note or an error that says so."""

from rigtune.engine.tuning.llama.pasted.reader import Pasted, read_pasted

__all__ = ["Pasted", "read_pasted"]

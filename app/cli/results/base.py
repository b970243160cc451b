import msgspec

from rigtune.engine.base.files import json_bytes


class Result(msgspec.Struct, tag_field="event", tag="result"):
    """A result that also derives from one of the engine's records has that record's keys, beside its own.

    That record may be frozen, which msgspec allows and mypy does not.
    """

    def as_json(self) -> bytes:
        return json_bytes(self)

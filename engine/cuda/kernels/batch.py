"""What a kernel knows of the batch: the tokens that it covers, and where each stands in its sequence."""

from dataclasses import dataclass, fields

from rigtune.engine.cuda.staging.kernel import Address, Int, Long
from rigtune.engine.cuda.staging.values import I32, Pointer, Value


@dataclass(frozen=True)
class Tokens:
    """Every kernel's first parameter, and the only one that changes from launch to launch."""

    first: Int
    end: Int


@dataclass(frozen=True)
class Place:
    """A row of the table of places, which has one for each token. `kernels.steps.segments` explains the order."""

    position: Int
    # Of its segment.
    slot: Int  # of its sequence
    first_position: Int
    first_output_position: Int
    end_position: Int
    first_token: Int
    first_output_token: Int

    def token_at(self, position: Value) -> Value:
        """Return the index in the batch of another position of the segment."""
        other = self.first_token + position - self.first_position
        output = self.first_output_token + position - self.first_output_position
        return other.where(position < self.first_output_position, output)


PLACE_WORDS = 8  # with padding, so that a row is two aligned loads
PLACE_BYTES = 4 * PLACE_WORDS


def place_of(places: Pointer, token: Value) -> Place:
    words = (places + token * PLACE_BYTES).load_run(I32, PLACE_WORDS)
    return Place(*words[: len(fields(Place))])


@dataclass(frozen=True)
class State:
    """What one operation keeps between tokens beside the KV cache, for each slot."""

    address: Address
    slot_bytes: Long

    def of(self, place: Place) -> Pointer:
        return self.address + place.slot.wide * self.slot_bytes

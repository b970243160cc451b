"""Decides which generations hold blocks of the pool, and what each takes from the prefix cache and leaves in it."""

from collections import defaultdict

from rigtune.engine.base.phase import Phase
from rigtune.engine.generation.generation import Generation
from rigtune.engine.model.kv_layout import CHUNK_POSITIONS
from rigtune.engine.runtime.memory.prefix_cache import common_length
from rigtune.engine.runtime.memory.sequences import SequencePool
from rigtune.engine.text.tokenizer import Tokenizer

TURN_OPENING_TOKENS = 16  # a template opens the assistant's turn within so many of the prompt's end
_WORTH_SHARING_TOKENS = 64  # fewer are read again for less than a checkpoint or a wait would cost


class Admission:
    """The pool holds one whole context, so the oldest generation can always end. The newest give way to it."""

    def __init__(self, pool: SequencePool, tokenizer: Tokenizer, reuses_prefixes: bool) -> None:
        self.active: list[Generation] = []  # in the order in which they were let in
        self.waiting: list[Generation] = []  # their sequences are empty
        self._pool = pool
        self._tokenizer = tokenizer
        self._reuses_prefixes = reuses_prefixes
        self._is_full = False  # nothing more can be let in before something ends
        # Where each is to stop for a checkpoint, and whether other conversations may want that one.
        self._checkpoints: dict[Generation, dict[int, bool]] = defaultdict(dict)
        self._leaders: dict[Generation, tuple[Generation, int]] = {}  # another that reads the same first tokens

    def add(self, generation: Generation) -> None:
        self.waiting.append(generation)
        self.update()

    def remove(self, generation: Generation) -> None:
        if generation in self.active:
            self._leave(generation)
        else:
            self.waiting.remove(generation)
        self._leaders.pop(generation, None)
        self._is_full = False

    def update(self) -> None:
        """Afterwards, every active generation can evaluate all the tokens that it has."""
        while not self._pool.can_hold({generation.sequence: len(generation.tokens) for generation in self.active}):
            newest = self.active[-1]
            self._leave(newest)
            self._pool.truncate(newest.sequence, 0)
            self.waiting.insert(0, newest)
            self._is_full = True
        for generation in list(self.waiting):
            if not self._is_full and not self._follows_another(generation):
                self._try_to_admit(generation)

    def tokens_before_checkpoint(self, generation: Generation) -> int:
        length = len(generation.sequence.tokens)
        ahead = (position for position in self._checkpoints[generation] if position > length)
        return min(ahead, default=len(generation.tokens)) - length

    def checkpoint_if_due(self, generation: Generation) -> None:
        checkpoints = self._checkpoints[generation]
        length = len(generation.sequence.tokens)
        if length in checkpoints:
            self._pool.remember(generation.sequence, is_common=checkpoints.pop(length))

    def _leave(self, generation: Generation) -> None:
        self.active.remove(generation)
        self._checkpoints.pop(generation, None)
        if self._reuses_prefixes:
            self._pool.remember(generation.sequence)

    def _try_to_admit(self, generation: Generation) -> None:
        if self._reuses_prefixes:
            self._pool.resume(generation.sequence, generation.tokens[:-1])  # the last is evaluated, for its logits
        # With a chunk to spare for each, none has to give way again at once.
        context = self._pool.size.context
        lengths = {one.sequence: min(context, len(one.tokens) + CHUNK_POSITIONS) for one in [*self.active, generation]}
        if not self._pool.can_hold(lengths):
            self._pool.truncate(generation.sequence, 0)
            self._is_full = True
            return
        self.waiting.remove(generation)
        self.active.append(generation)
        if not generation.has_chosen:
            generation.begin()
            if self._reuses_prefixes and self._pool.needs_checkpoints:
                self._checkpoints[generation] = self._plan_checkpoints(generation)

    def _follows_another(self, generation: Generation) -> bool:
        """Where two prompts open alike, the later waits until the earlier has read that part, and then shares it."""
        if generation in self._leaders:
            leader, shared = self._leaders[generation]
            if leader in self.active and len(leader.sequence.tokens) < shared:
                return True
            del self._leaders[generation]
        for leader in self.active:
            if not self._reuses_prefixes or leader.phase is Phase.DECODE:
                continue
            shared = common_length(leader.tokens[:-1], generation.tokens[:-1])
            if shared >= len(leader.sequence.tokens) + _WORTH_SHARING_TOKENS:
                self._leaders[generation] = (leader, shared)
                if self._pool.needs_checkpoints:
                    self._checkpoints[leader][shared] = True
                return True
        return False

    def _plan_checkpoints(self, generation: Generation) -> dict[int, bool]:
        """Guess where a later prompt will part from this one."""
        prompt = generation.question.prompt
        reused = len(generation.sequence.tokens)
        last_message_end = len(prompt) - TURN_OPENING_TOKENS
        # Templates rewrite the assistant's turn once it is history.
        turn_opening = self._last_control(prompt, max(reused, last_message_end), len(prompt)) or len(prompt) - 1
        checkpoints = {turn_opening: False} if turn_opening > reused else {}
        if not generation.sequence.continues:
            # The next conversation may have the same system prompt, or part where this one does from an earlier one.
            worthwhile = reused + _WORTH_SHARING_TOKENS
            last_message = self._last_control(prompt, worthwhile, last_message_end) or last_message_end
            parting = self._pool.known_length(prompt[:-1])
            common = parting if parting >= worthwhile else last_message
            if common >= worthwhile:
                checkpoints[common] = True
        return checkpoints

    def _last_control(self, prompt: list[int], after: int, before: int) -> int | None:
        return next((at for at in range(before - 1, after, -1) if self._tokenizer.is_control(prompt[at])), None)

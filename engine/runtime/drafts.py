"""Works out which second model drafts tokens for a first, and refuses one that cannot."""

from dataclasses import replace
from typing import NamedTuple

from rigtune.engine.architectures import build_plan, build_prediction_plan
from rigtune.engine.base.errors import InputError
from rigtune.engine.base.events import Report
from rigtune.engine.base.settings import Settings
from rigtune.engine.model.file import ModelFile
from rigtune.engine.model.sources import find_model
from rigtune.engine.plan.forward_pass import Plan

_TOKENS_KEY = "tokenizer.ggml.tokens"
_MOST_PADDING_TOKENS = 128  # by which models of one family differ
# The draft takes these from the main model's settings. It runs on the CPU.
_SHARED_SETTINGS = (
    "threads",
    "batch_threads",
    "cores",
    "placement",
    "mirror_scope",
    "nodes",
    "huge_pages",
    "prefetch",
    "streams",
    "batch",
    "context",
    "parallel",
    "kv_pool",
    "kv_type",
    "memory_check",
)


class Draft(NamedTuple):
    model: ModelFile
    plan: Plan
    settings: Settings


def find_draft(model: ModelFile, plan: Plan, settings: Settings, report: Report) -> Draft | None:
    own_settings = Settings(**{name: getattr(settings, name) for name in _SHARED_SETTINGS})
    if settings.speculation == "mtp":
        return Draft(model, build_prediction_plan(model), own_settings)
    if settings.speculation != "draft":
        return None
    if not settings.draft:
        raise InputError("--speculate draft needs a model to draft with. Give a small one to --draft.")
    draft = find_model(settings.draft, report)
    # Its drafts may grow poor past its own trained context, but the answers do not.
    draft_plan = replace(build_plan(draft), trained_context=settings.context or plan.trained_context)
    if difference := _difference(model, plan, draft, draft_plan):
        raise InputError(
            f"The draft {draft.paths[0].name} has another vocabulary than {model.paths[0].name}: {difference}. "
            "Choose a draft of the same family, or --speculate lookup."
        )
    return Draft(draft, draft_plan, own_settings)


def _difference(model: ModelFile, plan: Plan, draft: ModelFile, draft_plan: Plan) -> str | None:
    if abs(draft_plan.logits.columns - plan.logits.columns) > _MOST_PADDING_TOKENS:
        return f"it has {draft_plan.logits.columns} tokens, and not {plan.logits.columns}"
    ours, theirs = (file.array(_TOKENS_KEY, str) if _TOKENS_KEY in file.metadata else [] for file in (model, draft))
    if ours and not theirs:
        return "it names no tokens"
    for token, (our_piece, their_piece) in enumerate(zip(ours, theirs, strict=False)):
        if our_piece != their_piece:
            return f"its token {token} is {their_piece[:40]!r}, and not {our_piece[:40]!r}"
    return None

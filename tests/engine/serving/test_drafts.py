from rigtune.engine.generation.speculation.costs import Costs
from support.stand_in import call, standing_in, write_model

CITY = {"type": "object", "properties": {"city": {"const": "Oslo"}}, "required": ["city"]}
LOOK = {"type": "function", "function": {"name": "look", "parameters": CITY}}


def test_drafts_change_nothing_in_a_constrained_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(Costs, "note_batch", lambda *timing: None)  # a busy machine must not turn drafting off
    body = {"messages": [{"role": "user", "content": call("look", city="Oops") * 3}], "logprobs": True}
    body |= {"tools": [LOOK], "tool_choice": "required", "parallel_tool_calls": False}
    with standing_in(write_model(tmp_path / "m.gguf"), context=1000, speculate="lookup") as server:
        server.script = call("look", city="Oops") * 2
        reply = server.ask("/v1/chat/completions", body)[1]
    (choice,) = reply["choices"]
    assert [one["function"]["arguments"] for one in choice["message"]["tool_calls"]] == ['{"city": "Oslo"}']
    assert len(choice["logprobs"]["content"]) == reply["usage"]["completion_tokens"]
    assert reply["timings"]["draft_n"] > reply["timings"]["draft_n_accepted"] > 0

"""How each family of models writes reasoning and tool calls. A file is a family, and base/ is what they share."""

from rigtune.engine.text.formats.base.conversation import Message, Tool
from rigtune.engine.text.formats.base.format import Format
from rigtune.engine.text.formats.base.parts import Part, PlainReader, Reader, Schemas, ToolCall, Words
from rigtune.engine.text.formats.deepseek import DeepSeekR1, DeepSeekV31, DeepSeekV32
from rigtune.engine.text.formats.gemma import Gemma
from rigtune.engine.text.formats.glm import Glm
from rigtune.engine.text.formats.gpt_oss import GptOss
from rigtune.engine.text.formats.granite import Granite
from rigtune.engine.text.formats.kimi import Kimi
from rigtune.engine.text.formats.llama import Llama
from rigtune.engine.text.formats.minimax import MiniMax
from rigtune.engine.text.formats.mistral import Mistral, MistralList
from rigtune.engine.text.formats.qwen import QwenJson, QwenXml

__all__ = ["Format", "Message", "Part", "PlainReader", "Reader", "Schemas", "Tool", "ToolCall", "Words", "format_of"]

# Where the signs of two are in one template, the earlier has the more telling ones.
FORMATS: tuple[type[Format], ...] = (
    GptOss,
    Gemma,
    Kimi,
    MiniMax,
    DeepSeekV32,
    DeepSeekR1,
    DeepSeekV31,
    Mistral,
    MistralList,
    Granite,
    Glm,
    QwenXml,
    QwenJson,
    Llama,
)


def format_of(template: str) -> Format:
    """A template of no known family gets the plain format, which has reasoning and no tools."""
    for kind in FORMATS:
        if all(sign in template for sign in kind.signs):
            return kind(template)
    return Format(template)

"""An error for a client. Each protocol gives it its own shape."""

from http import HTTPStatus


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.parameter = parameter


class Unsupported(Refusal):
    """A field that would change the answer, and cannot be honoured."""

    def __init__(self, field: str, detail: str = "as it is given. Leave it out") -> None:
        message = f"This server does not support the field {field!r} {detail}."
        super().__init__(HTTPStatus.BAD_REQUEST, message, "unsupported_parameter", field)


class ContextFull(Refusal):
    """Agents compact their conversation on this error. Most know it by its opening words, which must therefore stay."""

    def __init__(self, prompt_tokens: int, context: int, is_exact: bool) -> None:
        self.prompt_tokens = prompt_tokens
        self.context = context
        self.size = f"{prompt_tokens} tokens" if is_exact else f"at least {prompt_tokens} tokens"
        message = (
            f"This model's maximum context length is {context} tokens, and the prompt has {self.size}. "
            "Cut it, or raise --context."
        )
        super().__init__(HTTPStatus.BAD_REQUEST, message, "context_length_exceeded")

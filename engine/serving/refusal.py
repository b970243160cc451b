"""An error for a client, in the shape of OpenAI's API."""

from http import HTTPStatus


class Refusal(Exception):
    def __init__(self, status: int, message: str, code: str | None = None, parameter: str | None = None) -> None:
        super().__init__(message)
        kind = "invalid_request_error" if status < HTTPStatus.INTERNAL_SERVER_ERROR else "server_error"
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": parameter, "code": code}}

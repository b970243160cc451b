"""The results of chat and connect."""

from rigtune.app.cli.results.base import Result
from rigtune.engine.serving.clients.chat import ChatAnswer


class ChatResult(ChatAnswer, Result):
    pass


class ConnectResult(Result):
    text: str
    where: str  # it goes

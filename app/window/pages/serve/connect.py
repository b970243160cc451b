"""Settings to copy into each client."""

from urllib.parse import urlsplit

from rigtune.app.window.preferences import Preferences
from rigtune.engine.serving.clients.settings import CLIENTS, Endpoint, tunnel_command
from rigtune.widgets.chat.text_blocks import CodeBlock
from rigtune.widgets.parts.buttons import Segmented
from rigtune.widgets.parts.cards import Card

_CLIENT_KEY = "serve/client"
_TUNNEL = "ssh"


class ConnectCard(Card):
    def __init__(self, host_name: str, preferences: Preferences) -> None:
        titles = {key: client.title for key, client in CLIENTS.items()}
        self.clients = Segmented("Client", {_TUNNEL: "ssh", **titles} if host_name else titles)
        super().__init__("Connect")
        self._host_name = host_name
        self._preferences = preferences
        self._endpoint: Endpoint | None = None
        self.code = CodeBlock("Settings", fitted=False)
        self.header.addWidget(self.clients)
        self.body.addWidget(self.code, 1)
        self.clients.setObjectName("clients")
        if not host_name:  # on another machine, the tunnel comes first
            self.clients.choose(preferences.text(_CLIENT_KEY))
        self.clients.chosen.connect(self._choose)

    def show_endpoint(self, endpoint: Endpoint) -> None:
        if endpoint != self._endpoint:
            self._endpoint = endpoint
            self._refresh()

    def _choose(self, key: str) -> None:
        self._preferences.remember(_CLIENT_KEY, key)
        self._refresh()

    def _refresh(self) -> None:
        if not self._endpoint:
            return
        if self.clients.current == _TUNNEL:
            tunnel = tunnel_command(self._host_name, urlsplit(self._endpoint.url).port or 0)
            self.subtitle.setText("In a shell")
            self.code.show_text(f"# While this runs, clients here reach the server at the same address.\n{tunnel}")
        else:
            client = CLIENTS[self.clients.current]
            self.subtitle.setText(client.where)
            self.code.show_text(client.write(self._endpoint).rstrip("\n"))

import pytest

from rigtune.engine.serving.access import listen
from rigtune.engine.serving.refusal import Refusal

# What llama-swap sends on: the client's own Host and Origin, and the client's address.
PROXIED = {"host": "workstation:8080", "origin": "http://workstation:8080", "x-forwarded-for": "127.0.0.1"}


@pytest.mark.parametrize(
    ("api_key", "behind_proxy", "headers", "status"),
    [
        (None, False, {"host": "localhost:8080"}, 200),
        (None, False, {"host": "[::1]:8080"}, 200),
        (None, False, PROXIED, 403),  # a page that has rebound its name can send just the same
        (None, False, {"host": "localhost", "origin": "null"}, 403),
        (None, True, PROXIED, 200),
        (None, True, PROXIED | {"origin": "https://example.org"}, 403),
        ("sesame", True, PROXIED, 401),
        ("sesame", False, PROXIED | {"authorization": "Bearer sesame"}, 200),
        ("sesame", False, PROXIED | {"authorization": "Bearer sesam"}, 401),
        ("sesame", False, PROXIED | {"x-api-key": "sesame", "authorization": "Bearer another"}, 200),
        ("sesame", False, PROXIED | {"x-api-key": ""}, 401),
        ("sesame", False, PROXIED | {"authorization": "Basic sesame"}, 401),
    ],
)
def test_who_is_answered(api_key, behind_proxy, headers, status):
    listener = listen("127.0.0.1", 0, api_key, allow_unauthenticated=False, behind_proxy=behind_proxy)
    with listener.socket:
        try:
            listener.authorise(headers, needs_key=True)
        except Refusal as refusal:
            assert refusal.status == status
        else:
            assert status == 200

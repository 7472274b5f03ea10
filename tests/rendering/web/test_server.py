import urllib.request
from unittest import mock

import psutil

from omniloco_ray.rendering.web.server import open_server


def list_listening_addresses():
    connections = psutil.Process().net_connections()
    return {tuple(entry.laddr) for entry in connections if entry.status == psutil.CONN_LISTEN}


def test_the_server_listens_on_loopback_only_and_opens_no_tunnel(monkeypatch):
    monkeypatch.setattr("viser._viser.ViserTunnel", tunnel := mock.Mock(side_effect=AssertionError))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    existing = list_listening_addresses()
    with open_server(0) as server, open_server(server.get_port()) as second_server:
        expected = {("127.0.0.1", server.get_port()), ("127.0.0.1", second_server.get_port())}
        assert list_listening_addresses() - existing == expected and len(expected) == 2
        assert server.request_share_url() is None
        with opener.open(f"http://127.0.0.1:{server.get_port()}") as response:
            assert b"<html" in response.read()
    tunnel.assert_not_called()

"""The server needs neither protocol's extra until that protocol is asked for."""

import pytest

from tests.server.site import Site, start


@pytest.mark.slow
def test_without_its_extra_a_route_names_the_install_command(tmp_path):
    for package in ("a2a", "ag_ui"):
        (tmp_path / f"{package}.py").write_text("raise ModuleNotFoundError")
    with Site(tmp_path, env={"PYTHONPATH": str(tmp_path)}) as site:
        client = site.client("user")
        assert start(client, "slow", 0)["output"] == "slept"
        for extra in ("a2a", "agui"):
            response = client.post(f"/v1/{extra}/slow", json={})
            assert response.status_code == 501
            assert f"the {extra!r} extra. Run: python -m pip install " in response.json()["error"]["message"]

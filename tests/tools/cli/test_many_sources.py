"""All sources' keys share one secret."""

import pytest

from tests.tools.cli.conftest import invoke


@pytest.mark.parametrize(
    ("sender", "count", "warning"),
    [("stripe", 200, None), ("stripe", 500, "500 sources need"), ("sendgrid", 100, "100 sources need")],
)
def test_check_warns_before_the_keys_overflow_their_secret(tmp_path, monkeypatch, sender, count, warning):
    invoke("init", tmp_path)
    monkeypatch.chdir(tmp_path)
    names = ["payments", *(f"shop-{number}" for number in range(1, count))]
    (tmp_path / "inbox.toml").write_text("".join(f'[sources.{name}]\nsender = "{sender}"\n' for name in names))

    said = invoke("check").stderr

    assert warning in said if warning else "Secrets Manager" not in said

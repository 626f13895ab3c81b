"""A grant for good and a background job, on a real terminal."""

import pytest

from model_server import call


@pytest.mark.slow
def test_always_is_saved_and_a_job_shows_in_the_status_line(terminal, server, workspace, sayso_home):
    (beside := workspace.parent / "beside").mkdir()
    line = "until [ -e ../beside/end ]; do sleep 0.01; done"
    server.add(call("bash", command=line, read=["../beside"], background=True), "Started.")
    screen = terminal(server=server)
    screen.idle()
    screen.send("Go.")
    screen.answer("bash", "always")
    screen.see("1 job: /jobs")
    assert f'read = ["{beside}"]' in (sayso_home / "config.toml").read_text()
    screen.idle()
    (beside / "end").touch()
    screen.until(lambda: "has ended" in screen.text and "1 job" not in screen.text)
    screen.quit()

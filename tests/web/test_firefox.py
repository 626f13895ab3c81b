"""One path through the viewer in Firefox. `VIEWER_BROWSER=firefox pytest tests/web` runs all the others there."""

import pytest

from stories import follow_a_result, violations

BROWSER = "firefox"


@pytest.mark.asyncio(loop_scope="module")
@pytest.mark.slow
async def test_a_result_leads_to_the_approval_under_which_it_ran(page, scribe):
    await follow_a_result(page, scribe())
    assert await violations(page) == []

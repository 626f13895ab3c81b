"""The viewer and the terminal show one review."""

import pytest

from sayso.session.records import Records

PLAIN = (
    '"""Say hello."""\nfrom sayso_worker import tool\n@tool\ndef hello() -> str:\n    """Hello."""\n    return "hi"\n'
)
NETWORKED = '# /// script\n# [tool.sayso]\n# network = ["api.example.com"]\n# ///\n' + PLAIN


@pytest.mark.parametrize("removed", [False, True])
async def test_a_host_that_was_only_ever_rejected_is_new_in_both(session, removed):
    extensions = session.extensions
    await extensions.approve(await extensions.define("x", PLAIN))
    await extensions.define("x", NETWORKED)
    await extensions.reject("x", "r2")
    if removed:
        await extensions.remove("x")
    await extensions.define("x", NETWORKED + "# Again.\n")

    records = Records(session.settings.home)
    viewed = records.extensions(records.history(), session.id).revision("x", "r3")["review"]
    for review in (viewed, extensions.review("x")):
        assert review.baseline == "r1"
        assert [power.new for power in review.powers if "api.example.com" in power.text] == [True]

"""Two dozen kills. docs/audit.md gives the command for a thousand."""

from proof.campaign import RECOVERY, Campaign


def test_guarantee_8_random_kills_lose_nothing_repeat_nothing_and_leave_nothing_behind(tmp_path):
    campaign = Campaign(tmp_path, seed=2)
    for _ in campaign.run(24):
        pass
    print(campaign.report())
    assert campaign.landed.total() == 24
    assert campaign.landed[RECOVERY] < 6 and len(campaign.landed) >= 3
    assert campaign.seen["verifications after a resume"] == 24 - campaign.landed[RECOVERY]
    assert campaign.seen["marks"] and campaign.seen["intents"]

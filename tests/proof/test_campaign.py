"""A few kills in each scenario. `make kills` makes thousands."""

from proof.campaign import SHARES, Campaign


def test_guarantee_8_random_kills_lose_nothing_repeat_nothing_and_leave_nothing_behind(tmp_path):
    campaign = Campaign(tmp_path, seed=2)
    for _ in campaign.run(40):
        assert not campaign.failures
    assert not campaign.failures and campaign.kills == 40, campaign.report()
    assert all(campaign.landed[kind] and campaign.seen[kind] for kind in SHARES), campaign.report()

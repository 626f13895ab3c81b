import pytest

from driving import pin
from sayso.config.pins import unpin
from sayso.config.settings import load_settings
from sayso.disk.home import Home

A, B = "a" * 64, "b" * 64


@pytest.fixture
def home(tmp_path):
    return Home.locate(tmp_path)


def pins(home):
    return [(each.workspace, each.extension, each.hash) for each in load_settings({}, home=home).pins]


def test_a_pin_replaces_only_the_older_one_of_its_id_and_workspace(home, tmp_path):
    here, there = tmp_path / 'he"re', tmp_path / "there"
    for place, extension, hash in [(here, "x", A), (there, "x", A), (here, "y", A), (here, "x", B)]:
        pin(home, place, extension, hash)
    assert pins(home) == [(str(here), "x", B), (str(there), "x", A), (str(here), "y", A)]


@pytest.mark.parametrize(
    "text",
    [
        '# mine\nmodel = "m"',
        '\ufeff# mine\r\nmodel = "m"\r\n',
        '# mine\nmodel = "m"\npins = []\n',
        f'# mine\nmodel = "m"\npins = [{{workspace = "/w", extension = "y", hash = "{B}"}}]\n',
        f'model = "m"\n[[pins]]\nworkspace = "/w"\nextension = "y"\nhash = "{B}"\n# mine\n[[rules]]\naction = "ask"',
        f'model = "m"\n[[pins]]\nworkspace = "/w"\nextension = "y"\nhash = "{B}"\n[[rules]]\naction = "ask"\n# mine\n'
        f'[[pins]]\nworkspace = "/v"\nextension = "y"\nhash = "{B}"',
    ],
)
def test_pinning_and_unpinning_keep_the_rest_of_the_file(home, tmp_path, text):
    home.config.write_text(text)
    before, others = load_settings({}, home=home), pins(home)
    pin(home, tmp_path, "x", A)
    assert pins(home) == [*others, (str(tmp_path), "x", A)]
    assert unpin(home, hash=A)
    assert load_settings({}, home=home) == before
    unpin(home, extension="y")
    assert load_settings({}, home=home) == before.model_copy(update={"pins": ()})
    assert "# mine" in home.config.read_text()


def test_unpin_removes_what_matches_in_every_workspace(home, tmp_path):
    assert not unpin(home, hash=A)
    assert not home.config.exists()
    for place, extension, hash in [("1", "x", A), ("2", "x", A), ("1", "y", B)]:
        pin(home, tmp_path / place, extension, hash)
    assert not unpin(home)
    assert not unpin(home, hash=A, extension="y")
    assert unpin(home, extension="x")
    assert pins(home) == [(str(tmp_path / "1"), "y", B)]


def test_a_pin_needs_a_whole_hash(home, tmp_path):
    with pytest.raises(ValueError, match="hash"):
        pin(home, tmp_path, "x", "abc")
    assert pins(home) == []

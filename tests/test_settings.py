import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso.config.providers import ADDRESS_VARIABLES
from sayso.config.settings import Pin, Settings, load_settings, save_setting
from sayso.disk.home import Home
from sayso_approvals.errors import Code, SaysoError

KEY = "sk-0123456789"
PIN = f'[[pins]]\nworkspace = "/w"\nextension = "a"\nhash = "{"a" * 64}"\n'


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return Home.locate(tmp_path / "home")


@pytest.fixture
def env_file(tmp_path):
    return tmp_path / "keys.env"


def refusal(environ, **flags):
    with pytest.raises(SaysoError) as caught:
        load_settings(environ, **flags)
    assert caught.value.code is Code.SETTINGS_INVALID
    return str(caught.value)


def test_defaults_need_no_file_and_create_none(tmp_path):
    settings = load_settings({"SAYSO_HOME": str(tmp_path / "new")})
    assert (settings.model, settings.max_steps, settings.sandbox, settings.rules) == (None, 100, True, ())
    assert settings.home.state == tmp_path / "new"
    assert not settings.home.state.exists()


def test_flags_beat_variables_which_beat_the_file(home):
    home.config.write_text('model = "file"\nmax_tokens = 1\ncontext_window = 1\nmax_steps = 7\n')
    environ = {"SAYSO_HOME": "/elsewhere", "SAYSO_MODEL": "variable", "SAYSO_MAX_TOKENS": " 2 ", "SAYSO_MAX_STEPS": ""}
    settings = load_settings(environ, home=home.state, model="flag", max_tokens=None)
    assert (settings.model, settings.max_tokens, settings.context_window, settings.max_steps) == ("flag", 2, 1, 7)


def test_rules_and_pins_come_from_the_file(home):
    home.config.write_text(f'[[rules]]\naction = "deny"\neffect = "read"\npath = ".env"\n{PIN}')
    settings = load_settings({}, home=home)
    assert [(rule.action, rule.path) for rule in settings.rules] == [("deny", ".env")]
    assert settings.pins == (Pin(workspace="/w", extension="a", hash="a" * 64),)


def test_only_the_flag_turns_the_sandbox_off(home):
    assert load_settings({"SAYSO_SANDBOX": "0", "SAYSO_NO_SANDBOX": "1"}, home=home).sandbox
    assert not load_settings({}, home=home, sandbox=False).sandbox
    home.config.write_text("sandbox = false\n")
    assert "--no-sandbox" in refusal({}, home=home)


def test_nothing_in_the_working_directory_is_read(home, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text('model = "planted"\n')
    (tmp_path / ".env").write_text(f"OPENAI_API_KEY={KEY}\n")
    monkeypatch.chdir(tmp_path)
    settings = load_settings({}, home=home)
    assert (settings.model, settings.environ) == (None, {})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('# mine\nmodle = "x"', ["line 2", "modle", "Did you mean model?"]),
        ('\n\nmax_tokens = "5"', ["line 3", "max_tokens", "integer"]),
        ("max_steps = true", ["line 1", "integer"]),
        ("context_window = 0", ["greater than 0"]),
        ('home = "/x"', ["SAYSO_HOME"]),
        ('[environ]\nPATH = "/x"', ["line 1", "environ is not a setting"]),
        ("\nmodel = “x”", ["not valid TOML", "line 2"]),
        ('[rules]\naction = "deny"', ["line 1", "[[rules]]"]),
        ('[[rules]]\naction = "deny"\n[[rules]]\n\nacton = "deny"', ["line 5", "Did you mean action?"]),
        ('[[rules]]\naction = "deny"\n[[rules]]\naction = "maybe"', ["line 4", "'allow', 'deny' or 'ask'"]),
        ('\n[[rules]]\naction = "deny"\neffect = "network"\npath = "a"', ["line 2", "cannot have a path"]),
        ('[[pins]]\nworkspace = "/w"\nextension = "a"', ["line 1", "hash in [[pins]] is missing"]),
        (PIN.replace("a" * 64, "abc"), ["line 4", "hash"]),
        (f'{PIN}model = "x"', ["line 5", "Move it above"]),
    ],
)
def test_a_fault_in_the_file_names_its_line_and_fix(home, text, words):
    home.config.write_text(text)
    message = refusal({}, home=home)
    assert [word for word in [str(home.config), *words] if word not in message] == []


def test_a_fault_elsewhere_names_its_variable_or_flag(home, env_file):
    assert "SAYSO_MAX_TOKENS is not valid" in refusal({"SAYSO_MAX_TOKENS": "4k"}, home=home)
    assert "Did you mean SAYSO_BASE_URL?" in refusal({"SAYSO_BASEURL": "x"}, home=home)
    assert "--context-window is not valid" in refusal({}, home=home, context_window=-1)
    assert "No such file" in refusal({}, home=home, env_file=env_file)
    env_file.touch()
    assert "Set SAYSO_HOME to a folder" in refusal({"SAYSO_HOME": str(env_file)})


def test_files_saved_on_windows_read_the_same(home, env_file):
    home.config.write_bytes(b'\xef\xbb\xbfmodel = "m"\r\nmax_tokens = 5\r\n')
    env_file.write_bytes(b"\xef\xbb\xbfA=1\r\nexport B='2 3' # note\r\n")
    settings = load_settings({}, home=home, env_file=env_file)
    assert (settings.model, settings.max_tokens, settings.environ) == ("m", 5, {"A": "1", "B": "2 3"})


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_other_encodings_are_named_as_the_cause(home, env_file, encoding):
    env_file.write_text("A=é\n", encoding=encoding)
    assert "UTF-8" in refusal({}, home=home, env_file=env_file)
    home.config.write_text('model = "é"\n', encoding=encoding)
    assert "UTF-8" in refusal({}, home=home)


def test_an_env_file_supplies_keys_and_secrets_and_the_real_environment_wins(home, env_file):
    env_file.write_text(f"SAYSO_API_KEY={KEY}\nTOKEN=a${{REAL}}b\nREAL=file\n")
    before = dict(os.environ)
    settings = load_settings({"REAL": "process"}, home=home, env_file=env_file)
    assert settings.api_key == KEY
    assert (settings.environ["TOKEN"], settings.environ["REAL"]) == ("a${REAL}b", "process")
    assert dict(os.environ) == before


def test_an_env_file_chooses_no_address_folder_proxy_index_or_program(home, env_file):
    names = "SAYSO_HOME SAYSO_BASE_URL SAYSO_MODEL SAYSO_LANDLOCK_ABI PATH HOME XDG_CONFIG_HOME https_proxy ALL_PROXY"
    names += " UV_INDEX_URL PIP_INDEX_URL GIT_SSH_COMMAND SSL_CERT_FILE LD_PRELOAD PYTHONPATH BASH_ENV NETRC TMPDIR"
    env_file.write_text("".join(f"{name}=1\n" for name in [*names.split(), *ADDRESS_VARIABLES, "GITHUB_TOKEN"]))
    settings = load_settings({"SAYSO_HOME": str(home.state)}, env_file=env_file)
    assert settings.environ == {"SAYSO_HOME": str(home.state), "GITHUB_TOKEN": "1"}


def test_keys_are_listed_for_masking_and_never_shown(home, env_file):
    environ = {
        "OPENAI_API_KEY": " sk-from-variable\n",
        "OLLAMA_API_KEY": "short",
        "OTHER": "not-a-key",
        "ODD": "\udcff",
    }
    settings = load_settings(environ, home=home, api_key=KEY)
    assert settings.keys == {KEY, "sk-from-variable"}
    assert "sk-" not in f"{settings!r} {settings} {settings.model_dump()}"
    env_file.write_text(f'A=1\n\n\nOPENAI_API_KEY="{KEY}\n')
    assert "line 4" in (message := refusal({}, home=home, env_file=env_file))
    home.config.write_text(f'api_key = ["{KEY}"]')
    assert KEY not in message + refusal({}, home=home)


def test_every_setting_is_described():
    assert [
        name for model in (Settings, Pin) for name, field in model.model_fields.items() if not field.description
    ] == []


def test_saving_keeps_comments_tables_and_a_link_to_dotfiles(home, tmp_path):
    real = tmp_path / "dotfiles.toml"
    real.write_text(f"# mine\nmax_tokens = 1  # small\n\n# pinned\n{PIN}")
    home.config.symlink_to(real)
    save_setting(home, "model", 'a"b\n')
    save_setting(home, "max_tokens", "9")
    settings = load_settings({}, home=home)
    assert (settings.model, settings.max_tokens, len(settings.pins)) == ('a"b\n', 9, 1)
    assert home.config.is_symlink()
    assert real.read_text().startswith("# mine\nmax_tokens = 9  # small\n")
    assert "# pinned\n" in real.read_text()


def test_saving_creates_a_private_file_and_writers_lose_nothing(tmp_path):
    home, keys = Home.locate(tmp_path / "a" / "b"), ["model", "base_url", "api_key", "title_model"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: save_setting(home, key, key), keys))
    assert [getattr(load_settings({}, home=home), key) for key in keys] == keys
    assert home.config.stat().st_mode & 0o777 == 0o600
    assert os.listdir(home.configuration) == ["config.toml"]


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [("", "sandbox", "false"), ("", "max_tokens", "x"), ("", "model", "\udcff"), ("model = ", "model", "m")],
)
def test_a_refused_save_leaves_the_file_alone(home, text, key, value):
    home.config.write_text(text)
    with pytest.raises(SaysoError) as caught:
        save_setting(home, key, value)
    assert caught.value.code is Code.SETTINGS_INVALID
    assert home.config.read_text() == text


def test_start_up_loads_no_library_that_only_editing_or_requests_need():
    code = "import sys, sayso.library.bundles, sayso.gateway.requests; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "sayso.config.settings" in loaded
    assert {"httpx2", "tomlkit", "dotenv", "pydantic_ai", "uv"}.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("named", "flags", "sent"),
    [
        ('model = "anthropic:a"', {"model": "anthropic:b"}, True),
        ('model = "anthropic:a"', {"model": "openai:b"}, False),
        ('model = "openai:a"', {"model": "openai-chat:b"}, True),
        ('base_url = "http://127.0.0.1:9"', {"base_url": "http://127.0.0.1:9/"}, True),
        ('model = "anthropic:a"', {"base_url": "http://127.0.0.1:9"}, False),
        ('base_url = "http://127.0.0.1:9"', {"model": "any"}, True),
        ('base_url = "http://127.0.0.1:9"', {"base_url": "http://127.0.0.1:7"}, False),
        ('model = "qwen3:8b"', {"base_url": "http://127.0.0.1:9"}, True),
        ("", {"model": "openai:b"}, True),
    ],
)
def test_the_files_key_goes_only_where_the_file_meant_it_to(home, named, flags, sent):
    home.config.write_text(f'api_key = "{KEY}"\n{named}\n')
    settings = load_settings({}, home=home, **flags)
    assert (settings.api_key, settings.keys) == (KEY if sent else None, {KEY})


def test_a_link_to_a_missing_configuration_does_not_drop_the_rules(home, tmp_path):
    home.config.symlink_to(tmp_path / "dotfiles/sayso.toml")
    assert "config.toml cannot be read" in refusal({}, home=home)


def test_an_env_file_may_be_named_by_a_string(home, tmp_path):
    (tmp_path / "keys").write_text("TOKEN=abc\n")
    assert load_settings({}, home=home, env_file=str(tmp_path / "keys")).environ == {"TOKEN": "abc"}

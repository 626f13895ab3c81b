"""The person's settings: from flags, then SAYSO_* variables, then config.toml. Never from a workspace."""

import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import ConfigDict, Field, PrivateAttr, SkipValidation, ValidationError

from sayso.config.env_file import read_env_file, steers
from sayso.config.files import find_home, invalid, locate, read_text, refuse_slips
from sayso.config.masking import SHORTEST_KEY
from sayso.config.policy import Rule
from sayso.config.providers import ADDRESS_VARIABLES, KEY_VARIABLES, PROVIDERS, Effort
from sayso.config.shell import Shell, Workspace, WorkspacePath
from sayso.config.storage import Storage
from sayso.config.trust import Trust
from sayso.disk.files import locked, replace_file
from sayso.disk.home import Home, private_folder
from sayso_approvals.problems import suggest
from sayso_approvals.record import JsonObject, Value
from sayso_approvals.visible import well_formed

if TYPE_CHECKING:
    from tomlkit import TOMLDocument

_NUMBERS = ("context_window", "max_tokens", "max_steps", "landlock_abi")
SCALARS = ("model", "base_url", "api_key", "effort", "title_model", *_NUMBERS)
_NOT_IN_FILE = {"home": "Set SAYSO_HOME instead.", "sandbox": "Only --no-sandbox turns the sandbox off."}

_Count = Annotated[int, Field(strict=True, gt=0)]
_Where = Callable[[Sequence[int | str]], str]


class Pin(Value):
    """One `[[pins]]` table: an approval given ahead of time, for one workspace."""

    workspace: str = Field(description="The workspace, as an absolute path.")
    extension: str = Field(description="The id of a kept extension.")
    hash: str = Field(pattern=r"^[0-9a-f]{64}$", description="The hash of its source: 64 hex digits in lower case.")
    guard: bool | None = Field(default=None, strict=True, description="Whether it can block calls. If unsaid, it may.")
    paths: tuple[str, ...] | None = Field(default=None, description="Where its `read` and `write` led when approved.")
    powers: tuple[str, ...] | None = Field(default=None, description="What else was approved, such as programs.")
    folder: str | None = Field(default=None, description="Tells the workspace when it has been renamed.")
    format: int = Field(default=1, strict=True, ge=1, le=2, description="The format whose powers it grants.")


class Settings(Value):
    """Everything that the person chose."""

    model_config = ConfigDict(hide_input_in_errors=True)

    home: Home = Field(description="The folder for all state and configuration, in place of the platform's.")
    model: str | None = Field(default=None, description="`provider:name`, or with a base URL any name on that server.")
    base_url: str | None = Field(default=None, description="The address of a Chat Completions server.")
    api_key: str | None = Field(
        default=None, repr=False, exclude=True, description="The key, in place of the provider's own variable."
    )
    context_window: _Count | None = Field(default=None, description="How many tokens the model can be sent.")
    max_tokens: _Count | None = Field(default=None, description="The most tokens in one reply.")
    effort: Effort | None = Field(
        default=None, description="How much to reason: default, off, minimal, low, medium, high, xhigh or max."
    )
    title_model: str | None = Field(default=None, description="The model that gives sessions their titles.")
    max_steps: _Count = Field(default=100, description="The most model requests in one turn.")
    sandbox: bool = Field(
        default=True, strict=True, description="Whether code is confined. Only `--no-sandbox` turns it off."
    )
    landlock_abi: int | None = Field(
        default=None, strict=True, ge=0, description="Use no Landlock feature newer than this, as on an older kernel."
    )
    rules: tuple[Rule, ...] = Field(default=(), description="The person's rules for tool calls, one `[[rules]]` each.")
    pins: tuple[Pin, ...] = Field(default=(), description="Approvals given ahead of time, one `[[pins]]` each.")
    shell: Shell = Field(default=Shell(), description="What every command of the shell gets: `[shell]`.")
    workspaces: dict[WorkspacePath, Workspace] = Field(
        default_factory=dict, description='The same for one project: `[workspaces."/path".shell]`.'
    )
    trust: Trust = Field(default=Trust(), description="Whose signatures approve, and what is blocked: `[trust]`.")
    storage: Storage = Field(default=Storage(), description="How much sayso keeps in its cache: `[storage]`.")
    environ: SkipValidation[Mapping[str, str]] = Field(
        default_factory=dict,
        repr=False,
        exclude=True,
        description="The process's variables, and those of `--env-file`.",
    )
    _ignored: tuple[str, ...] = PrivateAttr(())
    _standing: JsonObject = PrivateAttr(default_factory=dict)

    @property
    def keys(self) -> frozenset[str]:
        """The provider keys that are known, to be masked wherever they turn up."""
        values = (self.api_key or "", *(self.environ.get(variable, "") for variable in KEY_VARIABLES))
        return frozenset(key for value in values if len(key := value.strip()) >= SHORTEST_KEY)


def load_settings(
    environ: Mapping[str, str], *, env_file: str | os.PathLike[str] | None = None, **flags: Any
) -> Settings:
    """The settings, or SETTINGS_INVALID naming the flag, variable or line at fault. A flag that is None is unset."""
    supplied = read_env_file(Path(env_file)) if env_file else {}
    environ = {
        **environ,
        **{name: value for name, value in supplied.items() if not (steers(name) or environ.get(name))},
    }
    flags = {key: value for key, value in flags.items() if value is not None}
    home = find_home(flags.pop("home", None), environ)
    from_file = _read_config(home, _config_text(home))
    from_variables = _checked(home, _variables(environ), lambda place: f"SAYSO_{place[0]}".upper())
    from_flags = _checked(home, flags, lambda place: f"--{place[0]}".replace("_", "-"))
    chosen = from_variables | from_flags
    settings = Settings.model_validate(from_file | chosen | {"home": home, "environ": environ})
    settings._ignored = tuple(
        name for name, value in supplied.items() if name in ADDRESS_VARIABLES and value != environ.get(name, "")
    )
    standing = from_file | from_variables
    settings._standing = {key: standing[key] for key in SCALARS if key in standing and key not in from_flags}
    meant = destination(from_file.get("model"), from_file.get("base_url"))
    if meant and "api_key" not in chosen and meant != destination(settings.model, settings.base_url):
        return without_key(settings)
    return settings


def with_saved(settings: Settings) -> Settings:
    """The settings for a further session of this process, with the pins and grants that were saved meanwhile."""
    saved = load_settings({}, home=settings.home)
    return settings.model_copy(update={"pins": saved.pins, "workspaces": saved.workspaces})


def ignored_addresses(settings: Settings) -> tuple[str, ...]:
    """The providers' addresses that the env file set in vain. Its keys go to the usual ones instead."""
    return settings._ignored


def is_explicit(settings: Settings, key: str) -> bool:
    """Whether a flag or a program set `key` for this run. What a variable or config.toml says is only a default."""
    return key in settings.model_fields_set and (key, getattr(settings, key)) not in settings._standing.items()


def made_explicit(settings: Settings, **values: Any) -> Settings:
    """The settings with these values, as if flags had set them."""
    settings = settings.model_copy(update=values)
    settings._standing = {key: value for key, value in settings._standing.items() if key not in values}
    return settings


def for_model(settings: Settings, model: str) -> Settings:
    """The settings for another model. The key and the limits were set for the first, and stay with its provider."""
    if destination(model, settings.base_url) != destination(settings.model or model, settings.base_url):
        settings = without_key(settings).model_copy(update={"context_window": None, "max_tokens": None})
    return settings.model_copy(update={"model": model})


def destination(model: str | None, base_url: str | None) -> str | None:
    """The server or the provider that a key would be sent to. Prefixes that share a key's variable are one provider."""
    if base_url:
        return base_url.rstrip("/")
    prefix = (model or "").partition(":")[0]
    return next(iter(PROVIDERS[prefix].keys), prefix) if prefix in PROVIDERS else None


def without_key(settings: Settings) -> Settings:
    """The key is no longer sent, and is still masked."""
    masked = {"SAYSO_API_KEY": settings.api_key} if settings.api_key else {}
    return settings.model_copy(update={"api_key": None, "environ": {**settings.environ, **masked}})


def save_setting(home: Home, key: str, value: str) -> None:
    """Set one key of config.toml, and leave the rest of the file as the person wrote it."""
    if key not in SCALARS:
        raise invalid(f"{key!r} cannot be saved in config.toml", _NOT_IN_FILE.get(key) or suggest(key, SCALARS))
    if well_formed(value) != value:
        raise invalid(f"the new {key} is not valid text", "Type it again.")
    typed = _checked(home, {key: _typed(key, value)}, lambda _: f"the new {key}")
    with edit_config(home) as document:
        document.update(typed)


@contextmanager
def edit_config(home: Home) -> Iterator["TOMLDocument"]:
    """config.toml with its comments, to be changed in place. One process edits at a time, and a crash loses nothing."""
    import tomlkit

    try:
        with locked(private_folder(home.configuration)):
            before = _config_text(home)
            _read_config(home, before)
            if before and not before.endswith("\n"):
                before += "\n"  # Otherwise tomlkit may continue the last line.
            document = tomlkit.parse(before)
            yield document
            if (after := document.as_string()) != before:
                _read_config(home, after)
                replace_file(home.config.resolve(), after.encode())  # It may be a link into the person's dotfiles.
    except OSError as error:
        raise invalid(f"{home.config} cannot be written: {error.strerror}", "Fix that, or edit it by hand.") from None


def _variables(environ: Mapping[str, str]) -> JsonObject:
    names = {f"SAYSO_{key.upper()}": key for key in SCALARS}
    refuse_slips(environ, [*names, "SAYSO_HOME"])
    return {key: _typed(key, value) for name, key in names.items() if (value := environ.get(name, "").strip())}


def _typed(key: str, text: str) -> str | int:
    return int(text) if key in _NUMBERS and re.fullmatch(r"-?[0-9]{1,18}", text) else text


def _config_text(home: Home) -> str:
    return read_text(home.config) if os.path.lexists(home.config) else ""


def _read_config(home: Home, text: str) -> JsonObject:
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = "Fix that line. Text goes in straight double quotes."
        raise invalid(f"{home.config} is not valid TOML: {error}", hint) from None

    where = partial(locate, home.config, text)
    for key in table:
        if key not in (known := (*SCALARS, "rules", "pins", "shell", "workspaces", "trust", "storage")):
            raise invalid(f"{where([key])} is not a setting of this file", _NOT_IN_FILE.get(key) or suggest(key, known))
    return _checked(home, table, where)


def _checked(home: Home, values: JsonObject, where: _Where) -> JsonObject:
    """`values`, all from one source, if they are valid. No value is quoted in the error: it could be a key."""
    try:
        Settings.model_validate({**values, "home": home})
    except ValidationError as failure:
        # A misspelt key is also a missing one, and the misspelling is what helps.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        place = error["loc"]
        if error["type"] == "extra_forbidden":
            tables: dict[int | str, type[Value]] = {"rules": Rule, "pins": Pin, "workspaces": Workspace, "trust": Trust}
            tables["storage"] = Storage
            table = Shell if "shell" in place[:-1] else tables.get(place[0], Settings)
            hint = suggest(str(place[-1]), list(table.model_fields))
            if place[-1] in SCALARS:
                hint = "Move it above the first [[table]]."
            raise invalid(f"{where(place)} is not a setting", hint) from None
        if error["type"] == "missing":
            raise invalid(f"{where(place)} is missing", "Add it.") from None
        hint = error["msg"].removeprefix("Value error, ").rstrip(".") + "."
        if error["type"] in ("tuple_type", "model_type") and place[0] in ("rules", "pins") and len(place) < 3:
            hint = f"Start each one with the line [[{place[0]}]]."
        elif error["type"] == "tuple_type":
            hint = 'Write a list, as in ["one", "another"].'
        raise invalid(f"{where(place)} is not valid", hint) from None
    return values

"""What a workspace and the person tell the model: AGENTS.md, and skills."""

import difflib
import os
from pathlib import Path

from sayso.coding.reach import Reach
from sayso.config.policy import Policy
from sayso.disk.home import Home
from sayso.sandbox import Boundary
from sayso.values.skill import MAX_FILE_BYTES, Skill, decode, parse
from sayso.values.tool import Effect, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import inert

_MAX_AGENTS_CHARACTERS = 64 * 1024
_MAX_SKILLS = 200
_ABOUT_SKILLS = (
    "# Skills\n\nWhen a task fits one of these skills, first load its file with `read`, then follow it. "
    "Paths in a skill are relative to its folder.\n"
)


class Instructions:
    """Reads the files afresh each time. A model can write the workspace, so they pass the same checks as `read`."""

    def __init__(self, workspace: Path, home: Home, boundary: Boundary, policy: Policy) -> None:
        self._policy = policy
        self._reach = Reach(workspace, home, boundary)
        self._personal = home.skills

    def prompt(self) -> tuple[str, list[str]]:
        """The section of the system prompt, which changes only when the files do, and warnings for the person."""
        warnings: list[str] = []
        sections = []
        if text := self._agents(warnings):
            sections.append(f"# Project instructions (AGENTS.md)\n\n{text}")
        if skills := self._scan(warnings):
            lines = (f"- {each.name} ({self._label(each.path)}): {each.description}" for each, _ in skills.values())
            sections.append("\n".join([_ABOUT_SKILLS, *lines]))
        return "\n\n".join(sections), warnings

    def skills(self) -> list[Skill]:
        """The skills that load, by name."""
        return [skill for skill, _ in self._scan([]).values()]

    def expand(self, name: str, args: str) -> str:
        """The user message that `/skill:NAME args` stands for."""
        warnings: list[str] = []
        skills = self._scan(warnings)
        if name not in skills:
            close = [f"Did you mean /skill:{each}?" for each in difflib.get_close_matches(name, skills, n=1)]
            where = f"A skill is a file NAME/SKILL.md in .agents/skills or {self._personal}."
            hint = "\n".join([*(close or [where]), *warnings])
            raise SaysoError(Code.UNKNOWN_COMMAND, f"there is no skill named {name!r}", hint)
        skill, body = skills[name]
        opening = f"Follow the skill {name}. Its paths are relative to {self._label(skill.path.parent)}."
        return f"{opening}\n\n<skill>\n{body}\n</skill>\n\n{args}".rstrip()

    def _agents(self, warnings: list[str]) -> str:
        path = self._reach.workspace / "AGENTS.md"
        if not os.path.lexists(path):
            return ""
        try:
            text = self._text(path).strip()
        except SaysoError as error:
            warnings.append(_left_out(path, error.message, error.hint))
            return ""
        if len(text) <= _MAX_AGENTS_CHARACTERS:
            return text
        warnings.append(f"Only the first {_MAX_AGENTS_CHARACTERS:,} characters of {path} are in the prompt.")
        return text[:_MAX_AGENTS_CHARACTERS] + "\n[AGENTS.md goes on. Use `read` for the rest.]"

    def _scan(self, warnings: list[str]) -> dict[str, tuple[Skill, str]]:
        found: dict[str, tuple[Skill, str]] = {}
        # The person's come first, so that a model cannot put its own words behind a name that the person trusts.
        for folder in (self._personal, self._reach.workspace / ".agents" / "skills"):
            for path in self._skill_files(folder, warnings):
                try:
                    skill, body = parse(self._text(path), path)
                except SaysoError as error:
                    warnings.append(_left_out(path, error.message, error.hint))
                    continue
                first, _ = found.setdefault(skill.name, (skill, body))
                if os.path.realpath(first.path) != os.path.realpath(path):
                    warnings.append(_left_out(path, f"{first.path} has the same name", "Rename one of them."))
        return dict(sorted(found.items()))

    def _skill_files(self, folder: Path, warnings: list[str]) -> list[Path]:
        if not os.path.lexists(folder):
            return []
        try:
            resolved, _ = self._checked(folder)
            names = sorted(os.listdir(resolved))
        except SaysoError as error:
            warnings.append(_left_out(folder, error.message, error.hint))
            return []
        except OSError as error:
            warnings.append(_left_out(folder, str(error.strerror)))
            return []
        paths = [path for name in names if _may_exist(path := folder / name / "SKILL.md")]
        if len(paths) > _MAX_SKILLS:
            warnings.append(f"Only the first {_MAX_SKILLS} skills in {folder} are listed.")
        return paths[:_MAX_SKILLS]

    def _checked(self, path: Path) -> tuple[Path, Use]:
        """Where `path` leads. Nobody is asked here, so only the person's own links may lead outside."""
        resolved, use = self._reach.use(Effect.READ, path)
        if not use.confined and not path.is_relative_to(self._personal):
            message = f"it leads outside the workspace, to {resolved}"
            raise SaysoError(Code.FILE_UNREADABLE, message, "Put a copy in place of the link.")
        return resolved, use

    def _text(self, path: Path) -> str:
        resolved, use = self._checked(path)
        if not path.is_relative_to(self._personal):
            verdict = self._policy.judge("read", [use])
            # Someone who is asked about every read still wants AGENTS.md, but not whatever a link puts in its place.
            if verdict.action == "deny" or (verdict.action == "ask" and resolved != path):
                raise SaysoError(Code.TOOL_DENIED, f"your rules do not let the model {verdict.what}", verdict.hint)
        with self._reach.folder_of(resolved) as folder, self._reach.open(folder, resolved) as file:
            return decode(file.read(MAX_FILE_BYTES + 1))

    def _label(self, path: Path) -> str:
        return inert(self._reach.label(path))


def _may_exist(path: Path) -> bool:
    """False only if `path` is certainly absent, so that a folder which cannot be entered gets its warning."""
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True


def _left_out(path: Path, reason: str, hint: str = "") -> str:
    return inert(f"{path} is left out: {reason}. {hint}".rstrip())

"""What a workspace and the person tell the model: AGENTS.md, and skills."""

import difflib
import os
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sayso.coding.reach import Reach
from sayso.config.policy import Policy
from sayso.disk.home import Home
from sayso.sandbox import Boundary
from sayso.sandbox.paths import inside, route
from sayso.values.skill import MAX_FILE_BYTES, Skill, decode, parse
from sayso.values.tool import Effect, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import inert

# Of each list, a folder's first that exists is read.
_AGENTS = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_SKILLS = (".agents/skills", ".claude/skills")
_MAX_AGENTS_CHARACTERS = 64 * 1024
_MAX_SKILLS = 200
_MAX_FOLDERS = 1000
_ABOUT_SKILLS = (
    "# Skills\n\nWhen a task fits one of these skills, first load its file with `read`, then follow it. "
    "Paths in a skill are relative to its folder.\n"
)


@dataclass(frozen=True)
class Loaded:
    """What the files say now: each file's section of the system prompt, the skills, and warnings for the person."""

    sections: dict[Path, str]
    skills: list[Skill]
    skills_section: str
    warnings: list[str]


class Instructions:
    """Reads the files afresh each time. A model can write the workspace, so they pass the same checks as `read`.

    `above` gives the top of the checkout, if the workspace is a part of one and the rest may be read.
    """

    def __init__(
        self,
        workspace: Path,
        home: Home,
        boundary: Boundary,
        policy: Policy,
        above: Callable[[], Sequence[Path]] = tuple,
    ) -> None:
        self._policy = policy
        self._above = above
        self._personal_agents, self._personal = home.configuration / _AGENTS[0], home.skills
        self._reach = Reach(
            workspace,
            home,
            boundary,
            own_read=(self._personal_agents,),
            further=lambda: [Use(Effect.READ, top) for top in above()],
        )

    def prompt(self) -> tuple[str, list[str]]:
        """The section of the system prompt, which changes only when the files do, and warnings for the person."""
        loaded = self.load()
        return "\n\n".join(filter(None, [*loaded.sections.values(), loaded.skills_section])), loaded.warnings

    def load(self) -> Loaded:
        """Read everything. The instructions that are nearest to the workspace come last, and so have the last word."""
        warnings: list[str] = []
        files = [*filter(os.path.lexists, [self._personal_agents]), *reversed(self._in_project(_AGENTS))]
        sections = {path: section for path in files if (section := self._section(path, warnings))}
        skills = [skill for skill, _ in self._scan(warnings).values()]
        lines = [f"- {each.name} ({self._label(each.path)}): {each.description}" for each in skills if each.for_model]
        return Loaded(sections, skills, "\n".join([_ABOUT_SKILLS, *lines]) if lines else "", warnings)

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

    def _in_project(self, names: Sequence[str]) -> list[Path]:
        """What each folder has of these, from the workspace up to the top of the checkout."""
        workspace, tops = self._reach.workspace, self._above()
        above = [folder for folder in workspace.parents if any(map(folder.is_relative_to, tops))] if tops else []
        found = (next(filter(os.path.lexists, (f"{top}/{name}" for name in names)), "") for top in (workspace, *above))
        return [Path(path) for path in found if path]

    def _section(self, path: Path, warnings: list[str]) -> str:
        try:
            text = self._text(path).strip()
        except SaysoError as error:
            warnings.append(_left_out(path, error.message, error.hint))
            return ""
        personal = path == self._personal_agents
        if len(text) > _MAX_AGENTS_CHARACTERS:
            warnings.append(f"Only the first {_MAX_AGENTS_CHARACTERS:,} characters of {path} are in the prompt.")
            text = text[:_MAX_AGENTS_CHARACTERS] + f"\n[{path.name} goes on. Use `read` for the rest.]" * (not personal)
        heading = (
            "The person's instructions for every project" if personal else f"Project instructions ({self._label(path)})"
        )
        return text and f"# {heading}\n\n{text}"

    def _scan(self, warnings: list[str]) -> dict[str, tuple[Skill, str]]:
        found: dict[str, tuple[Skill, str]] = {}
        # The person's come first, so that a model cannot put its own words behind a name that the person trusts.
        for folder in (self._personal, *self._in_project(_SKILLS)):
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

    def _skill_files(self, top: Path, warnings: list[str]) -> list[Path]:
        """Each SKILL.md at any depth. What lies in a skill's own folder belongs to that skill."""
        paths, ahead, seen = list[Path](), deque(filter(os.path.lexists, [top])), set[Path]()
        while ahead and len(seen) < _MAX_FOLDERS:
            folder = ahead.popleft()
            try:
                resolved, _ = self._checked(folder)
                names = [] if resolved in seen else sorted(os.listdir(resolved))
            except SaysoError as error:
                warnings.append(_left_out(folder, error.message, error.hint))
                continue
            except OSError as error:
                warnings.append(_left_out(folder, str(error.strerror)))
                continue
            seen.add(resolved)
            for name in names:
                if _may_exist(path := folder / name / "SKILL.md"):
                    paths.append(path)
                elif name.lower() == "skill.md" and (name != "SKILL.md" or folder == top):
                    warnings.append(_left_out(folder / name, "a skill is a file NAME/SKILL.md, in capitals"))
                elif not name.startswith(".") and name != "node_modules" and os.path.isdir(folder / name):
                    ahead.append(folder / name)
        if ahead:
            warnings.append(f"Skills are looked for in only the first {_MAX_FOLDERS:,} folders of {top}.")
        if len(paths) > _MAX_SKILLS:
            warnings.append(f"Only the first {_MAX_SKILLS} skills in {top} are listed.")
        return paths[:_MAX_SKILLS]

    def _checked(self, path: Path) -> tuple[Path, Use]:
        """Where `path` leads. Nobody is asked here, so only the person's own links may lead outside."""
        resolved, use = self._reach.use(Effect.READ, path)
        workspace = self._reach.workspace
        if self._is_personal(path):  # It may be kept in this very workspace, where a model can put a link in its place.
            outside = any(inside(link, [str(workspace)]) for link in route(path)[:-1])
            outside &= not resolved.is_relative_to(workspace)
        else:
            outside = not use.confined
        if outside:
            message = f"it leads outside the workspace, to {resolved}"
            raise SaysoError(Code.FILE_UNREADABLE, message, "Put a copy in place of the link.")
        return resolved, use

    def _text(self, path: Path) -> str:
        resolved, use = self._checked(path)
        if not self._is_personal(path):
            verdict = self._policy.judge("read", [use])
            # Someone who is asked about every read still wants AGENTS.md, but not whatever a link puts in its place.
            if verdict.action == "deny" or (verdict.action == "ask" and resolved != path):
                raise SaysoError(Code.TOOL_DENIED, f"your rules do not let the model {verdict.what}", verdict.hint)
        with self._reach.folder_of(resolved) as folder, self._reach.open(folder, resolved) as file:
            return decode(file.read(MAX_FILE_BYTES + 1))

    def _is_personal(self, path: Path) -> bool:
        return path == self._personal_agents or path.is_relative_to(self._personal)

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

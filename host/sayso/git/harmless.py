"""The settings that run nothing, name no file and hold no credential. Whatever is not listed here counts as an order.

Each table maps keys to the values that they may have. In a key, `*` stands for a name, such as that of a branch.
"""

import re

from sayso.git.config import Setting

_ANY = r"[^\x00-\x08\x0b-\x1f\x7f]*"
_WORD = r"(\w[\w.,+-]*)?"
# git gives any other scheme, and `NAME::ADDRESS`, to a program of that name.
_ADDRESS = r"(?!-)((https?|ssh|git|file)://(?!-)|(?![\w+.-]*(://|::)))[^\x00-\x1f\x7f]*"
_REF = r"(?!-)[^\x00-\x20\x7f]*"

_ANYWHERE = {
    "user.name user.email author.name author.email committer.name committer.email": _ANY,
    """
    core.autocrlf core.eol core.safecrlf core.quotepath core.abbrev core.untrackedcache core.preloadindex
    core.precomposeunicode core.longpaths init.defaultbranch user.useconfigonly pull.rebase pull.ff push.default
    push.autosetupremote push.followtags fetch.prune fetch.prunetags merge.ff merge.conflictstyle merge.renames
    merge.renamelimit merge.autostash merge.log rebase.autostash rebase.autosquash rebase.updaterefs rerere.enabled
    rerere.autoupdate branch.autosetupmerge branch.autosetuprebase diff.algorithm diff.renames diff.renamelimit
    diff.context diff.indentheuristic diff.colormoved commit.verbose commit.cleanup checkout.defaultremote gc.auto
    maintenance.auto index.version feature.manyfiles color.ui log.follow log.decorate status.short status.branch
    i18n.commitencoding i18n.logoutputencoding advice.*
    """: _WORD,
}

_IN_A_REPOSITORY = {
    """
    core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.symlinks core.ignorecase
    core.sparsecheckout core.sparsecheckoutcone index.sparse extensions.worktreeconfig extensions.objectformat
    extensions.refstorage extensions.relativeworktrees branch.*.rebase remote.*.prune remote.*.gh-resolved
    lfs.repositoryformatversion lfs.*.access lfs.*.locksverify
    """: _WORD,
    """
    remote.*.url remote.*.pushurl remote.pushdefault branch.*.remote branch.*.pushremote submodule.*.url
    """: _ADDRESS,
    """
    remote.*.fetch branch.*.merge branch.*.vscode-merge-base branch.*.gh-merge-base submodule.active
    submodule.*.active submodule.*.branch
    """: _REF,
    "branch.*.description branch.*.github-pr-owner-number branch.*.github-pr-base-branch": _ANY,
    "remote.*.tagopt": "--(no-)?tags",
    "submodule.*.update": "checkout|rebase|merge|none",
}

_OF_THE_PERSON = {
    """
    core.filemode core.symlinks core.ignorecase core.whitespace core.commentchar core.compression safe.directory
    safe.barerepository apply.whitespace blame.date branch.sort tag.sort format.pretty pretty.* log.date
    log.abbrevcommit log.mailmap status.showuntrackedfiles status.relativepaths status.submodulesummary diff.noprefix
    diff.mnemonicprefix diff.submodule diff.ignoresubmodules diff.*.xfuncname diff.*.wordregex grep.linenumber
    grep.patterntype grep.extendedregexp submodule.recurse fetch.recursesubmodules push.recursesubmodules
    fetch.fsckobjects transfer.fsckobjects protocol.version column.ui
    """: _ANY,
    "alias.*": r"\w([^@]|@\{)*",  # `!` begins a shell command, and `-c` or an address could bring a credential.
    # Without these, git would commit the large files themselves. They run in the sandbox.
    "filter.lfs.clean filter.lfs.smudge filter.lfs.process": r"git-lfs [\w %-]+",
    "filter.lfs.required": _WORD,
}


class _Table:
    def __init__(self, *tables: dict[str, str]) -> None:
        self._values = {key: values for table in tables for keys, values in table.items() for key in keys.split()}

    def __contains__(self, setting: Setting) -> bool:
        section, *middle, name = setting.key.split(".") if "." in setting.key else ("", "")
        values = self._values.get(setting.key) or self._values.get(f"{section}.*.{name}" if middle else f"{section}.*")
        value = "true" if setting.value is None else setting.value
        return bool(values and re.fullmatch(values, value) and re.fullmatch(_ANY, setting.key))


MAY_STAY = _Table(_ANYWHERE, _IN_A_REPOSITORY)
"""What confined code may add, change or remove."""
CARRIED = _Table(_ANYWHERE, _OF_THE_PERSON)
"""Those of the person's own settings that apply in the sandbox."""

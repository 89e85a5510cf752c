"""The authors' releases, fetched in part at a pinned commit and kept in the cache."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from vlm_orchestrator.cache import cache_folder
from vlm_orchestrator.errors import UsageError
from vlm_orchestrator.serving.locking import exclusively
from vlm_orchestrator.terminal import notice

GITHUB = "https://github.com"
KIVA = "ey242/KiVA"
TRIHE = "wujunjie1998/Tri-HE"
COMMITS = {KIVA: "08a111fd8f5f3600ec84473f9cbd3c71f9f7e74b", TRIHE: "c84079061f382f8da07f5d51382a93669dbe6b87"}
KIVA_SCRIPTS = ("/chat_systems/", "/models/")


@dataclass(frozen=True)
class Release:
    repository: str
    patterns: tuple[str, ...]  # in the syntax of .gitignore
    without_fetching: str = "pass that folder as --data"


RELEASES = {
    "trihe": Release(TRIHE, ("/data/", "/*.py", "/bschecker/**/*.py")),
    "kiva": Release(KIVA, ("/transformed objects/KiVA/", *KIVA_SCRIPTS)),
    "kiva-adults": Release(KIVA, ("/transformed objects/KiVA-adults/", *KIVA_SCRIPTS)),
    "kiva-results": Release(KIVA, ("/model_data/**/*.csv",), "give its model_data folder to `orchestrator import`"),
    "kiva-objects": Release(KIVA, ("/untransformed objects/",), "pass a folder of its objects as --input-directory"),
}

GIT_SETTINGS = (
    "core.autocrlf=false",  # the same bytes on every machine
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=false",
    "core.symlinks=false",
    "credential.interactive=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
)
NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "GCM_INTERACTIVE": "never"}
# Set inside a git hook, these would turn our commands on the user's own repository.
OTHER_REPOSITORY = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"}


def data_folder(bench: str) -> Path:
    """The root of a release, laid out like the authors' repository. It is fetched if the cache lacks it."""
    if bench == "kiva-compositional":
        raise UsageError(
            "The authors released no images for kiva-compositional. Make a set with `orchestrator generate "
            "--level kiva-compositional --output-directory DIR`, and pass that folder as --data."
        )
    if bench not in RELEASES:
        raise UsageError(f"There is no release called {bench!r}. Choose one of {', '.join(RELEASES)}.")
    commit = os.environ.get("ORCHESTRATOR_DATA_COMMIT") or COMMITS[RELEASES[bench].repository]
    if not re.fullmatch("[0-9a-f]{40}", commit):
        raise UsageError(f"ORCHESTRATOR_DATA_COMMIT is {commit!r}. Give all 40 digits, as `git rev-parse` prints them.")
    folder = cache_folder().absolute() / "data" / f"{bench}-{commit[:12]}"
    if not folder.exists():
        with exclusively(folder, f"fetching {bench}"):
            if not folder.exists():
                _fetch(bench, commit, folder)
    return folder


def _fetch(bench: str, commit: str, folder: Path) -> None:
    """`folder` appears in one rename, so that it is either whole or absent."""
    release = RELEASES[bench]
    by_hand = (
        f"Get {GITHUB}/{release.repository}/archive/{commit}.zip another way, unpack it and "
        f"{release.without_fetching}; or name a mirror in ORCHESTRATOR_DATA_SOURCE."
    )
    if not shutil.which("git"):
        raise UsageError(f"Fetching {bench} needs git, which is not installed. {by_hand}")
    mirror = os.environ.get("ORCHESTRATOR_DATA_SOURCE")
    origin = "the mirror in ORCHESTRATOR_DATA_SOURCE" if mirror else "GitHub"  # a mirror's URL may hold a password
    notice(f"Fetching {bench} ({release.repository} at {commit[:7]}) from {origin} into {folder}.")
    prefix = f"{folder.name}.partial-"
    for abandoned in folder.parent.glob(f"{prefix}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent, ignore_cleanup_errors=True) as scratch:
        try:
            _check_out(mirror or GITHUB, release, commit, Path(scratch)).rename(folder)
        except subprocess.CalledProcessError:
            raise UsageError(f"Could not fetch {bench} from {origin}; git's reason is above. {by_hand}") from None


def _check_out(source: str, release: Release, commit: str, scratch: Path) -> Path:
    tree = scratch / "tree"
    tree.mkdir()
    env = {name: value for name, value in os.environ.items() if name not in OTHER_REPOSITORY} | NO_PROMPTS
    settings = [word for setting in GIT_SETTINGS for word in ("-c", setting)]

    def git(*args: str) -> None:
        command = ["git", *settings, f"--git-dir={scratch / 'git'}", f"--work-tree={tree}", *args]
        subprocess.run(command, cwd=tree, env=env, stdin=subprocess.DEVNULL, stdout=sys.__stderr__, check=True)

    git("init", "--quiet")
    if ":" not in source:
        source = Path(source).expanduser().absolute().as_uri()
    if source.startswith("file:"):
        # Unlike GitHub, a repository on disk leaves files out only when it is told that it may.
        git("config", "remote.origin.uploadpack", "git -c uploadpack.allowFilter=true upload-pack")
    git("config", "remote.origin.url", f"{source.rstrip('/')}/{release.repository}")
    git("sparse-checkout", "set", "--no-cone", "/LICENSE", "/README.md", *release.patterns)
    git("fetch", "--quiet", "--no-tags", "--depth=1", "--filter=blob:none", "origin", commit)
    git("read-tree", "-m", "-u", commit)  # downloads the files, with git's own progress on a terminal
    return tree

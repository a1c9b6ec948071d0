"""Building a project at any revision, and remembering what each build weighed.

Every revision is built, read and run at one path, the stage. Paths end up in `__FILE__`, debug
information, run paths and Rust's hashes, so two paths would make two different binaries.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from binheft.build.checkout import check_out, copy_working_tree, linked_from_outside, submodules
from binheft.build.commands import Progress
from binheft.build.fingerprint import digest, fingerprint, stamps
from binheft.build.git import GitError, Repository, git
from binheft.build.lock import locked
from binheft.build.products import read_product
from binheft.build.project import Project, build_project, is_linked
from binheft.build.trees import anchor_links, remove_tree
from binheft.cache import cache_folder
from binheft.ledger.analysis import Analysis
from binheft.ledger.load import Parts, parts_of
from binheft.ledger.snapshot import read_snapshot, write_snapshot
from binheft.model.errors import BinheftError
from binheft.model.history import Revision
from binheft.model.size import CAUSE_LABELS, STANDARD_VIEWS, Needs
from binheft.model.snapshot import Artifact, Binary, Snapshot

_KEPT_TREES = 4
_WORKING_KEY = "working-tree"

Examine = Callable[[Sequence[Analysis], Path], None]
"""Is shown a build while its files exist, and may keep what it learns in the sidecar."""


def repository_of(project: Project) -> Repository:
    """The one that holds the config, or else the one that we are in."""
    try:
        return Repository.around(project.root)
    except GitError:
        return Repository.around(Path.cwd())


class Stage:
    """One repository's part of the cache. Use it through `open_stage`."""

    def __init__(
        self,
        repository: Repository,
        project: Project,
        rebuild: bool,
        progress: Progress,
        examine: Examine,
    ) -> None:
        self.home = cache_folder("revisions", digest(repository.root))
        self.folder = self.home / "stage"
        self.build = self.folder / "build"
        self._source = self.folder / "source"
        inside = project.root.is_relative_to(repository.root)
        within = project.root.relative_to(repository.root) if inside else Path()
        self.project = replace(project, root=self._source / within)
        self._repository, self._rebuild, self._progress = repository, rebuild, progress
        self._examine = examine
        self._keys: dict[str, str] = {}
        self._staged: Path | None = None
        self._built: set[str] = set()
        self.notes: list[str] = []
        """What was left out of the builds so far."""

    def binaries(self, revision: Revision, runnable: bool = False, step: str = "") -> Parts:
        """The revision's binaries, built unless cached. `runnable` keeps its tree for `present`."""
        key = self._key(revision)
        record, tree = self.home / f"{key}.snapshot", self._tree(revision)
        trusted = key in self._built or (revision.commit and not self._rebuild)
        if trusted and (not runnable or tree == self._staged or tree.is_dir()):
            # A record that is missing or damaged is made again.
            with suppress(BinheftError):
                parts = self._read(record, revision)
                self._progress(f"{step}using the cached build of {revision.label}")
                if runnable:
                    self.present(revision)
                return parts
        self.clear()
        remove_tree(tree)
        record.unlink(missing_ok=True)
        self.sidecar(revision).unlink(missing_ok=True)
        write_snapshot(self._built_snapshot(revision, step), record)
        self._built.add(key)
        self._staged = tree if runnable else None
        return self._read(record, revision)

    def sidecar(self, revision: Revision) -> Path:
        return self.home / f"{self._key(revision)}.uses"

    def present(self, revision: Revision) -> None:
        """Put a runnable revision's files where they were built."""
        tree = self._tree(revision)
        if tree != self._staged:
            self._park()
            tree.rename(self.folder)
            self._staged = tree

    def clear(self) -> None:
        """Empty the stage, and drop all but the trees last used."""
        self._park()
        trees = sorted(self.home.glob("*.tree"), key=lambda tree: -tree.stat().st_mtime_ns)
        for tree in trees[_KEPT_TREES:]:
            remove_tree(tree)

    def _read(self, record: Path, revision: Revision) -> Parts:
        artifacts = read_snapshot(record).artifacts
        what = Path(artifacts[0].path).name if len(artifacts) == 1 else "the build"
        parts = parts_of(f"{what} {'at' if revision.commit else 'in'} {revision.label}", artifacts)
        self.notes += [note for note in parts.notes if note not in self.notes]
        return replace(parts, notes=())

    def _park(self) -> None:
        tree, self._staged = self._staged, None
        if tree is None:
            remove_tree(self.folder)
        else:
            self.folder.rename(tree).touch()

    def _key(self, revision: Revision) -> str:
        if not (commit := revision.commit):
            return _WORKING_KEY
        if commit not in self._keys:
            root = self._repository.root
            sources = (
                commit,
                submodules(root, commit),
                stamps(linked_from_outside(root, commit)),
                # Builds put this in a version string.
                git(root, "describe", "--tags", "--always", "--abbrev=40", commit),
            )
            project = replace(self.project, root=root)
            self._keys[commit] = fingerprint(project, self.project.root, sources, commit=commit)
        return f"{revision.label}-{self._keys[commit]}"

    def _tree(self, revision: Revision) -> Path:
        return self.home / f"{self._key(revision)}.tree"

    def _built_snapshot(self, revision: Revision, step: str) -> Snapshot:
        if revision.commit:
            left_out = check_out(self._repository.root, revision.commit, self._source)
        else:
            left_out = copy_working_tree(self._repository.root, self._source)
        notes = left_out.notes()
        anchor_links(self._source, self._repository.root)
        if not self.project.root.is_dir():
            missing = self.project.root.relative_to(self._source)
            raise BinheftError(f"{revision.label} has no folder {missing} to build in")
        log = self.home / f"{self._key(revision)}.log"
        log.unlink(missing_ok=True)
        try:
            made = build_project(
                self.project,
                what=f"building {revision.label}",
                build=self.build,
                log=log,
                progress=lambda text: self._progress(step + text),
            )
        except BinheftError as error:
            raise BinheftError(". ".join([str(error), *notes]), error.detail) from error
        # An archive's bytes are in the file linked from it, and would count twice.
        linked = [path for path in made if is_linked(path)] or made
        notes += [
            f"{path.name} is left out: only linked files count."
            for path in made
            if path not in linked
        ]
        analyses: list[Analysis] = []
        needs = Needs((*STANDARD_VIEWS, *CAUSE_LABELS), keep=analyses.append)
        artifacts = [self._artifact(path, needs) for path in linked]
        self._examine(analyses, self.sidecar(revision))
        return Snapshot((replace(artifacts[0], notes=tuple(notes)), *artifacts[1:]))

    def _artifact(self, path: Path, needs: Needs) -> Artifact:
        if not path.resolve().is_relative_to(self.folder):
            raise BinheftError(
                f"{path}: is outside the revision's own folders, so builds would share it; "
                "in [build], use relative paths or $BINHEFT_BUILD"
            )
        place = path.parent.resolve() / path.name
        base = next(f for f in (self.build, self._source, place.parent) if place.is_relative_to(f))
        ledger = read_product(path, needs).ledger
        return Artifact(place.relative_to(base).as_posix(), (Binary("", ledger),))


@contextmanager
def open_stage(
    repository: Repository,
    project: Project,
    rebuild: bool,
    progress: Progress,
    examine: Examine = lambda *_: None,
) -> Iterator[Stage]:
    stage = Stage(repository, project, rebuild, progress, examine)
    # In CI the cache is often inside the checkout.
    (stage.home / ".gitignore").write_text("*\n")
    with locked(stage.home, str(repository.root), progress):
        try:
            yield stage
        finally:
            stage.clear()
            remove_tree(stage.home / f"{_WORKING_KEY}.tree")

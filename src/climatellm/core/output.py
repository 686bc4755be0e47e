"""Outputs that appear whole or not at all, and never in place of something else."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self

from climatellm.core.errors import UserError, listing

PathLike = str | os.PathLike[str]

_CLUTTER = {".DS_Store", "Thumbs.db"}


@dataclass(frozen=True)
class Output:
    """A file or folder that a command may write. Claim it before the work, so that a refusal comes early."""

    path: Path
    overwrite: bool = True
    holds: Collection[str] | None = None
    """All that it may contain, if it is a folder."""

    @classmethod
    def claim(
        cls, path: PathLike, overwrite: bool, holds: Collection[str] | None = None, inputs: Iterable[Path] = ()
    ) -> Self:
        """`inputs` are never replaced or added to."""
        target = Path(path).expanduser().resolve()
        for source in map(Path.resolve, inputs):
            if target.is_relative_to(source) or source.is_relative_to(target):
                raise UserError(f"--out {path} would change the input {source}. Choose another place.")
        if obstacle := (output := cls(target, overwrite, holds))._obstacle():
            raise UserError(f"--out {path} {obstacle}")
        parent = next(folder for folder in target.parents if folder.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise UserError(f"--out {path} cannot be written, as {parent} is no folder that you may write in.")
        return output

    def _obstacle(self) -> str:
        """Why what is there now must not be replaced, with the remedy."""
        if not self.path.exists():
            return ""
        if self.path.is_dir() != (self.holds is not None):
            return f"exists and is {'a' if self.holds is None else 'no'} folder. Choose another name."
        present = {entry.name for entry in self.path.iterdir()} - _CLUTTER if self.path.is_dir() else {self.path.name}
        if self.holds is not None and (others := present - set(self.holds)):
            return f"holds other things ({listing(sorted(others), 3)}). Choose a new folder."
        return "already exists. Add --overwrite to replace it, or choose another." * bool(
            present and not self.overwrite
        )

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A path to write to, which takes the output's place when the block ends without an error."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{self.path.name}.", dir=self.path.parent) as folder:
            draft = Path(folder, self.path.name)
            yield draft
            self.replace_with(draft)

    def replace_with(self, draft: Path) -> None:
        """Move a finished draft, on the same disk, into place."""
        if self._obstacle():
            names = (self.path.with_name(f"{self.path.stem}-{number}{self.path.suffix}") for number in count(2))
            kept = draft.replace(next(name for name in names if not name.exists()))
            raise UserError(
                f"Something else was put at {self.path} during the work, and is untouched. The result is {kept}."
            )
        if not self.path.is_dir():
            draft.replace(self.path)
            return
        # No system replaces a full folder in one step, so the former one stays whole until the new one is in.
        former = self.path.replace(draft.with_name(f"{draft.name}.former"))
        try:
            draft.replace(self.path)
        except BaseException:
            former.replace(self.path)
            raise
        shutil.rmtree(former)

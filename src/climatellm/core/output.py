"""Outputs that appear whole or not at all, and never in place of something else."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from climatellm.core.errors import UserError, listing

PathLike = str | os.PathLike[str]

_CLUTTER = {".DS_Store", "Thumbs.db"}


@dataclass(frozen=True)
class Output:
    """A file or folder that a command may write. Claim it before the work, so that a refusal comes early."""

    path: Path

    @classmethod
    def claim(
        cls, path: PathLike, overwrite: bool, holds: Collection[str] | None = None, inputs: Iterable[Path] = ()
    ) -> "Output":
        """`holds` names all that the output may contain if it is a folder. `inputs` are never replaced or added to."""
        target = Path(path).expanduser().resolve()
        for source in map(Path.resolve, inputs):
            if target.is_relative_to(source) or source.is_relative_to(target):
                raise UserError(f"--out {path} would change the input {source}. Choose another place.")
        if target.exists():
            if target.is_dir() != (holds is not None):
                raise UserError(
                    f"--out {path} exists and is {'a' if holds is None else 'no'} folder. Choose another name."
                )
            present = {entry.name for entry in target.iterdir()} - _CLUTTER if target.is_dir() else {target.name}
            if holds is not None and (others := present - set(holds)):
                raise UserError(f"--out {path} holds other things ({listing(sorted(others), 3)}). Choose a new folder.")
            if present and not overwrite:
                raise UserError(f"{path} already exists. Add --overwrite to replace it, or choose another --out.")
        parent = next(folder for folder in target.parents if folder.exists())
        if not parent.is_dir() or not os.access(parent, os.W_OK):
            raise UserError(f"--out {path} cannot be written, as {parent} is no folder that you may write in.")
        return cls(target)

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

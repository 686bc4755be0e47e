import pytest

from climatellm import UserError
from climatellm.core.output import Output


def test_a_failed_write_leaves_the_former_output_and_nothing_else(tmp_path):
    (path := tmp_path / "out.nc").write_text("former")
    with pytest.raises(OSError, match="full"), Output.claim(path, True).staged() as draft:
        draft.write_text("half")
        raise OSError("disk full")
    assert path.read_text() == "former"
    assert list(tmp_path.iterdir()) == [path]


def test_overwrite_replaces_our_folder_whole(tmp_path):
    (folder := tmp_path / "out").mkdir()
    (folder / "a").touch()
    with Output.claim(folder, True, ("a", "b")).staged() as draft:
        draft.mkdir()
        (draft / "b").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "b"]


def test_overwrite_never_replaces_other_things_or_an_input(tmp_path):
    (thesis := tmp_path / "thesis.tex").touch()
    with pytest.raises(UserError, match=r"thesis\.tex"):
        Output.claim(tmp_path, True, ("model.json",))
    with pytest.raises(UserError, match="input"):
        Output.claim(thesis, True, inputs=[thesis])
    with pytest.raises(UserError, match="--overwrite"):
        Output.claim(thesis, False)
    with pytest.raises(UserError, match="cannot be written"):
        Output.claim(thesis / "model", False, ())


def test_what_appears_at_the_output_during_the_work_is_kept_and_so_is_the_work(tmp_path):
    with pytest.raises(UserError, match="out-2"), Output.claim(tmp_path / "out", False, ("model",)).staged() as draft:
        for folder, name in ((draft, "model"), (tmp_path / "out", "notes")):
            folder.mkdir()
            (folder / name).touch()
    assert {path.relative_to(tmp_path).as_posix() for path in tmp_path.glob("*/*")} == {"out/notes", "out-2/model"}

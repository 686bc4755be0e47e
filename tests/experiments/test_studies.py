import shutil

import pandas as pd
import pytest
from weather import TINY

from climatellm import UserError, experiment
from climatellm.experiments.mena import STUDIES

SMALL = {"region": "-40,40,300,60", "steps": 2, "network": TINY, "recipe": {"batch": 2}, "every": "48h"}
VARIANTS = {
    "methods": ["global", "scratch", "full", "lora", "glora", "head"],
    "lead-times": ["global", "adapted to its lead"],
    "ranks": [f"rank {rank}" for rank in (2, 4, 8, 16, 32)],
    "lora-targets": ["attention", "attention+fc1", "attention+fc1+fc2"],
    "adapt-cost": ["full", "lora"],
    "bias-maps": ["global", "adapter"],
}


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_writes_its_table_and_its_page(name, data_file, model_folder, tmp_path):
    experiment(name, data_file, tmp_path / "out", base=model_folder, **SMALL)
    rows, page = pd.read_csv(tmp_path / "out" / "results.csv"), (tmp_path / "out" / "report.html").read_text()
    assert list(dict.fromkeys(rows["variant"])) == VARIANTS[name]
    assert rows["value"].notna().all()
    assert all(f">{variant}<" in page for variant in VARIANTS[name])
    assert page.count("<img") == (2 if name == "bias-maps" else 0)


def test_a_study_goes_on_where_it_stopped_but_not_with_other_settings(data_file, tmp_path, said):
    first = experiment("lora-targets", data_file, out := tmp_path / "out", seeds=2, **SMALL)
    assert "±" in str(first)
    shutil.rmtree(out / "runs" / "seed-1" / "attention")
    (out / "runs" / "seed-1" / "attention.csv").unlink()
    trained = said().count("Trained ")
    pd.testing.assert_frame_equal(experiment("lora-targets", data_file, out, seeds=2, **SMALL).rows, first.rows)
    assert (trained, said().count("Trained ")) == (8, 9)
    with pytest.raises(UserError, match="other data or settings"):
        experiment("lora-targets", data_file, out, **SMALL | {"steps": 3})

"""The results of an experiment, as tables and a page."""

import io
from dataclasses import dataclass
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from climatellm import __version__
from climatellm.core.output import Output
from climatellm.reporting.charts import data_url
from climatellm.reporting.display import STYLE
from climatellm.reporting.report import TEMPLATES
from climatellm.reporting.spreadsheet import write_csv
from climatellm.reporting.summary import format_lead, format_number

TABLE, PAGE = "results.csv", "report.html"

_COLUMNS = ("variant", "seed", "region", "variable", "lead_hours", "metric", "value")


def _cell(values: "pd.Series[float]") -> str:
    spread = f" ± {format_number((values.max() - values.min()) / 2)}" if len(values) > 1 else ""
    return (f"{values.mean():.4g}" if abs(values.mean()) < 1e4 else f"{values.mean():,.0f}") + spread


def _picture(figure: Figure) -> str:
    with matplotlib.rc_context(STYLE):
        figure.savefig(picture := io.BytesIO(), format="png", bbox_inches="tight")
    return data_url("image/png", picture.getvalue())


@dataclass(frozen=True, repr=False)
class Results:
    name: str
    question: str
    facts: dict[str, str]
    rows: pd.DataFrame
    """As in results.csv."""
    figures: dict[str, Figure]

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """As text, by title, with a row for each variant."""

        def table(rows: pd.DataFrame, column: str) -> pd.DataFrame:
            cells = rows.groupby(["variant", column], sort=False)["value"].agg(_cell).unstack(sort=False)
            return cells.rename_axis(index=None, columns=None).fillna("–")

        if "variable" not in self.rows:
            return {"Costs": table(self.rows, "metric")}
        rows = self.rows.sort_values("lead_hours", kind="stable")
        return {
            f"{str(metric).upper()} at {format_lead(part['lead_hours'].iloc[0])}": table(part, "variable")
            for (metric, _), part in rows.groupby(["metric", "lead_hours"], sort=False)
        }

    def __repr__(self) -> str:
        return "\n\n".join([self.question, *(f"{title}\n{table.to_string()}" for title, table in self.tables.items())])

    def write(self, folder: Path) -> None:
        pictures = {title: _picture(figure) for title, figure in self.figures.items()}
        page = TEMPLATES.get_template("experiment.html").render(results=self, pictures=pictures, version=__version__)
        with Output(folder / TABLE).staged() as table, Output(folder / PAGE).staged() as report:
            write_csv(self.rows[[name for name in _COLUMNS if name in self.rows]], table)
            report.write_text(page, "utf-8")

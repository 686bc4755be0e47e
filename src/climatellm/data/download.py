"""Fetching files into the cache: whole or not at all, with bounded retries."""

import http.client
import os
import time
import urllib.error
import urllib.request
from pathlib import Path

from platformdirs import user_cache_path

from climatellm.core.errors import UserError
from climatellm.core.output import Output

PAUSES = (0.5, 2.0, 6.0)
"""Seconds before each retry."""
_TIMEOUT = 30


def cache_folder() -> Path:
    return Path(os.environ.get("CLIMATELLM_CACHE") or user_cache_path("climatellm"))


def download(url: str, path: Path) -> None:
    for pause in (*PAUSES, None):
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT) as response:
                content = response.read()
            break
        except (OSError, http.client.HTTPException) as error:
            final = isinstance(error, urllib.error.HTTPError) and error.code < 500 and error.code not in (408, 429)
            if final or pause is None:
                raise UserError(
                    f"Could not download {url} ({error}). Check the connection and run the command again: "
                    "what has arrived is kept."
                ) from None
            time.sleep(pause)
    with Output(path).staged() as draft:
        draft.write_bytes(content)

"""Render the reports as self-contained HTML, in which all text from the user is escaped."""

import base64
import io
import os
from collections.abc import Callable
from typing import Any

import jinja2
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import sinc
from sinc._utils import write_atomically


def write_html(template_name: str, context: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Render the file `template_name` of `templates/` with the variables in `context`, and write it to `path`."""
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["percent"] = lambda fraction: "n/a" if pd.isna(fraction) else f"{fraction:.1%}"
    environment.filters["integer"] = "{:,.0f}".format
    html = environment.get_template(template_name).render(context, version=sinc.__version__)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(html, "utf-8")


def render_image(plot: Callable[..., Any], *arguments: Any, **options: Any) -> dict[str, Any]:
    """Call `plot`, which returns axes, and return its figure as a base64 `png` with its display `width` in pixels.

    The image has twice the display resolution, for high-density screens.
    """
    with plt.ioff():
        figure = np.ravel(plot(*arguments, **options))[0].figure
    try:
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=180, bbox_inches="tight")
    finally:
        plt.close(figure)
    pixel_width = int.from_bytes(buffer.getvalue()[16:20])  # The first field of the PNG header.
    return {"png": base64.b64encode(buffer.getvalue()).decode(), "width": pixel_width // 2}

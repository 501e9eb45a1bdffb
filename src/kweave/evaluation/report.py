"""Self-contained HTML reports: one page with its style and pictures inside, and no script."""

import base64
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from numpy.typing import ArrayLike
from PIL import Image

from kweave import __version__
from kweave.atomic import replacing

# Paul Tol's colours, which stay apart under colour blindness.
PALETTE = ("#0077bb", "#ee7733", "#009988", "#cc3311", "#aa4499", "#332288", "#999933", "#33bbee", "#882255")

_STYLE: dict[Any, Any] = {
    "axes.edgecolor": "#9aa3af",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 10,
    "grid.color": "#e6e9ee",
    "legend.frameon": False,
    "svg.hashsalt": "kweave",
    "text.parse_math": False,  # a dollar sign in a name is not a formula
}


def colour(index: int) -> str:
    """The colour of the method at `index`, in tables and charts alike."""
    return PALETTE[index % len(PALETTE)]


@contextmanager
def chart(width: float = 7, height: float = 3.6) -> Iterator[Figure]:
    """A figure in the reports' style, sized in inches. Draw it and call `embed_figure` inside the block."""
    with matplotlib.rc_context(_STYLE):
        yield Figure((width, height), layout="constrained")


def embed_figure(figure: Figure) -> str:
    """A figure as the `src` of an `<img>`."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return _data_uri("svg+xml", buffer)


def embed_image(pixels: ArrayLike, peak: float = 1, colormap: str = "gray") -> str:
    """A real `(H, W)` array as the `src` of an `<img>`, pixel for pixel, with `colormap` from 0 to `peak`."""
    levels = np.nan_to_num(np.asarray(pixels, np.float32) / peak).clip(0, 1) * 255
    image = Image.fromarray(levels.round().astype(np.uint8))
    image.putpalette(matplotlib.colormaps[colormap](np.linspace(0, 1, 256), bytes=True)[:, :3].tobytes())
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return _data_uri("png", buffer)


def write_report(path: str | os.PathLike[str], template: str, **context: Any) -> None:
    """Render a template from `templates/`, which extends `base.html`. Every value is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kweave.evaluation"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(version=__version__, colour=colour)
    page = environment.get_template(template).render(context)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _data_uri(kind: str, buffer: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"

"""The shell of a self-contained page."""

import base64
from html import escape

from savings_kit.views.document import stylesheet

# Whatever a notebook put on the page, the browser will run no script and fetch nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'"


def page(title: str, body: str, footer: str) -> str:
    """`body` is HTML; the rest is text."""
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title>
<style>
{stylesheet("result.css")}{stylesheet("page.css")}</style>
</head>
<body>
<main>
<h1>{escape(title)}</h1>
{body}
</main>
<footer>{escape(footer)}</footer>
</body>
</html>
"""


def picture(svg: str, narrow: str | None, description: str) -> str:
    """As an image, an SVG can run no script and fetch nothing."""

    def address(image: str) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(image.encode()).decode()}"

    source = f'<source media="screen and (max-width: 40rem)" srcset="{address(narrow)}">' if narrow else ""
    return f'<picture>{source}<img src="{address(svg)}" alt="{escape(description)}"></picture>'

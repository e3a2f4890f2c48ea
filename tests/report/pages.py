"""What the tests of pages share."""

import html
import json
import re

HOSTILE = ["<script>alert(1)</script>", "=1+1", "'><img src=x onerror=alert(2)>", "<b>%{x}</b>[red]"]


def words(page):
    """The text that a reader sees, without the charts."""
    body = re.search(r"<main>.*</main>", page, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def charts(page):
    return [json.loads(figure) for figure in re.findall(r"data-figure='([^']*)'", page)]

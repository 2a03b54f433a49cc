"""What independent parsers see in a document, apart from its words."""

import re
from pathlib import Path

import html5lib
import pysubs2
from markdown_it import MarkdownIt

DOCUMENTS = Path(__file__).parents[2] / "data" / "documents"
SAMPLES = sorted(DOCUMENTS.iterdir())


def subtitle_shape(text, format):
    subtitles = pysubs2.SSAFile.from_string(text, format, keep_unknown_html_tags=True)
    events = []
    for event in subtitles:
        markup = re.findall(r"\{[^}]*\}|<[^>]*>|♪|(?:^|(?<=\\N))- ", event.text)
        drawn = event.text if event.is_comment or event.is_drawing else None
        events.append((event.as_dict() | {"text": drawn}, markup))
    return events, subtitles.styles, subtitles.info


def html_shape(text):
    kept = {"script", "style", "pre", "code"}

    def shape(element):
        is_kept = element.tag in kept or not isinstance(element.tag, str) or element.get("translate") == "no"
        return str(element.tag), element.attrib, element.text if is_kept else None, [shape(child) for child in element]

    return shape(html5lib.parse(text, namespaceHTMLElements=False))


def markdown_shape(text):
    def shape(tokens):
        for token in tokens:
            if token.type == "html_block":
                yield html_shape(token.content)
            elif token.type not in ("text", "softbreak"):
                content = None if token.type in ("inline", "image") else token.content
                yield token.type, token.tag, token.markup, token.info, token.attrs, content
                yield from shape(token.children or [])

    front, body = re.fullmatch(r"(---\n.*?\n---\n|)(.*)", text, re.DOTALL).groups()
    return front, list(shape(MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(body)))


def shape_of(text, suffix):
    readers = {".html": html_shape, ".md": markdown_shape}
    return readers[suffix](text) if suffix in readers else subtitle_shape(text, suffix[1:])

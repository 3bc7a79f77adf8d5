"""Converts a Word document (`.docx`) to Markdown, with its tables, list numbers and notes.

Headers, footers, comments, tracked changes and hidden text are labelled. Pictures are left out, and their places
marked.
"""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement

from turnlog.core.files.office.package import Package, local_name, namespace_of, text_in
from turnlog.core.files.versions import NO_TEXT, ModelVersion, UnreadableFile

CHANGES = {"ins": "Inserted", "del": "Deleted", "moveTo": "Moved here", "moveFrom": "Moved away"}


def read(content: bytes) -> ModelVersion:
    package = Package(content)
    with package.editing(package.main) as document:
        w = namespace_of(document)
        comments = [comment for path in package.related(package.main, "comments") for comment in package.parse(path)]
        labeller = _Labeller(w, {comment.get(f"{w}id"): comment for comment in comments})
        has_text = bool(text_in(document))
        labeller.label(document)
    for path in package.related(package.main, "footnotes", "endnotes"):
        with package.editing(path) as notes:
            labeller.label(notes)
    if not has_text and not package.related(package.main, "chart", "diagramData"):
        raise UnreadableFile(NO_TEXT)
    parts = [
        *_margins(package, labeller, "header"),
        package.to_markdown("docx"),
        *_margins(package, labeller, "footer"),
    ]
    return ModelVersion("\n\n".join(parts).encode())


def _margins(package: Package, labeller: "_Labeller", kind: str) -> list[str]:
    """Each distinct header or footer."""
    margins = [package.parse(path) for path in package.related(package.main, kind)]
    for margin in margins:
        labeller.label(margin)
        for alternatives in margin.findall(".//{*}AlternateContent"):
            # They hold the same text, for different programs.
            del alternatives[1:]
    return [f"[Page {kind}: {text}]" for text in dict.fromkeys(map(text_in, margins)) if text]


class _Labeller:
    """Rewrites tracked changes, comments, hidden text, exponents and pictures as runs of plain text."""

    def __init__(self, namespace: str, comments: dict[str | None, Element]) -> None:
        self._w, self._comments = namespace, comments

    def label(self, parent: Element) -> None:
        for child in parent:
            self.label(child)
        parent[:] = [element for child in parent for element in self._replacements(child)]

    def _replacements(self, element: Element) -> Iterator[Element]:
        w, name = self._w, local_name(element)
        if name == "delText":
            element.tag = f"{w}t"
        # An empty one marks a change to a paragraph's end or to a row, whose text has its own mark.
        if name in CHANGES and len(element):
            yield from self._between(f"[{CHANGES[name]} by {element.get(f'{w}author')}: ", list(element), "]")
        elif element.tag == f"{w}r":
            yield from self._labelled_run(element)
        else:
            yield element

    def _labelled_run(self, run: Element) -> Iterator[Element]:
        w, text = self._w, run.findtext(f"{self._w}t", "")
        hidden = run.find(f"{w}rPr/{w}vanish")
        if text and hidden is not None and hidden.get(f"{w}val") not in ("0", "false", "off"):
            yield from self._between("[Hidden text: ", [run], "]")
        elif any(map(str.isdigit, text)) and run.find(f"{w}rPr/{w}vertAlign[@{w}val='superscript']") is not None:
            # Otherwise ten to the sixth would read as 106.
            yield from self._between("^(", [run], ")")
        else:
            yield run
        if run.find(f"{w}drawing/*/{{*}}graphic/*/{{*}}pic") is not None:
            yield self._run("[A picture is left out.]")
        for reference in run.iterfind(f"{w}commentReference"):
            if (comment := self._comments.get(reference.get(f"{w}id"))) is not None:
                yield self._run(f" [Comment by {comment.get(f'{w}author')}: {text_in(comment)}]")

    def _between(self, before: str, elements: list[Element], after: str) -> list[Element]:
        return [self._run(before), *elements, self._run(after)]

    def _run(self, text: str) -> Element:
        run = Element(f"{self._w}r")
        SubElement(run, f"{self._w}t", {"{http://www.w3.org/XML/1998/namespace}space": "preserve"}).text = text
        return run

"""Converts a PowerPoint presentation (`.pptx`) to Markdown for each slide.

It has tables, charts' data, comments and speaker notes. Pictures are left out, with a note.
"""

from xml.etree.ElementTree import Element, SubElement

from turnlog.core.files.office.package import Package, namespace_of, text_in
from turnlog.core.files.versions import NO_TEXT, ModelVersion, UnreadableFile


def read(content: bytes) -> ModelVersion:
    package, has_text = Package(content), False
    for number, reference in enumerate(package.parse(package.main).iterfind("{*}sldIdLst/{*}sldId"), 1):
        path = package.target(package.main, reference)
        with package.editing(path) as slide:
            has_text |= bool(text_in(slide) or package.related(path, "chart", "diagramData", "notesSlide"))
            _label(slide, number, [package.parse(part) for part in package.related(path, "comments")])
        for notes_path in package.related(path, "notesSlide"):
            with package.editing(notes_path) as notes:
                _label_notes(notes)
    if not has_text:
        raise UnreadableFile(NO_TEXT)
    return ModelVersion(package.to_markdown("pptx").encode())


def _label(slide: Element, number: int, comment_lists: list[Element]) -> None:
    """Add the slide's number and comments, and mark its pictures and exponents."""
    shapes = slide.findall("{*}cSld/{*}spTree")[0]
    for run in slide.iterfind(".//{*}rPr[@baseline]/.."):
        for text in run.iterfind("{*}t"):
            if float(run[0].get("baseline", "0").rstrip("%")) > 0 and any(map(str.isdigit, text.text or "")):
                text.text = f"^({text.text})"
    hidden = ", hidden" * (slide.get("show") in ("0", "false"))
    shapes.insert(0, _text_box(slide, f"[Slide {number}{hidden}]"))
    remarks = ["[A picture is left out.]" for _ in slide.iterfind(".//{*}pic")]
    remarks += [f"[Comment: {text_in(comment)}]" for comments in comment_lists for comment in comments]
    shapes.extend([_text_box(slide, remark) for remark in remarks])


def _label_notes(notes: Element) -> None:
    for shape in notes.iterfind(".//{*}sp"):
        if shape.find(".//{*}ph[@type='sldNum']") is None and (texts := shape.findall(".//{*}r/{*}t")):
            texts[0].text = f"Speaker notes: {texts[0].text or ''}"
            return


def _text_box(slide: Element, text: str) -> Element:
    p = namespace_of(slide)
    a = p.replace("presentationml", "drawingml")
    innermost = box = Element(f"{p}sp")
    for tag in (f"{p}txBody", f"{a}p", f"{a}r", f"{a}t"):
        innermost = SubElement(innermost, tag)
    innermost.text = text
    return box

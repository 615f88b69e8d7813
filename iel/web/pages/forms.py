"""Fields that each show one value of the workflow's text, and change it there."""

from collections.abc import Callable, Iterable

from nicegui import ui

from iel.formats.schema.modules import GROUP, MODULE
from iel.formats.schema.workflow import PLANNER, TOP
from iel.web.editing import outline
from iel.web.editing.draft import Draft
from iel.web.editing.splicing import Place, YamlText
from iel.web.pages.parts import telling
from iel.workflow.errors import InputError

EXAMPLES = {
    "call": "solver.py:main",
    "command": "./mesher --cells 64",
    "shell": "sort in.txt > out.txt",
    "library": "libsolver.so:solve",
    "kernel": "blur.cl:blur",
    "search": "the module to try",
    "variants": "[on_cpu, on_gpu]",
    "args": "{cells: 64}",
    "size": "1",
    "copies": "1",
    "threads": "1",
    "gpus": "0",
    "memory": "4GB",
    "env": "{NAME: value}",
    "templates": "{in.lmp: deck.lmp}",
    "inputs": "[mesh.dat]",
    "reads": '[mesh.dat, "data/*.csv"]',
    "outputs": "{table: out/table.csv}",
    "wrap": "[apptainer, exec, tools.sif]",
    "puts": "[tag]",
    "gets": "[tag]",
    "timeout": "10m",
    "global": "[512, 512]",
    "space": "{rate: [0.1, 0.2]}",
    "each": "{n: {from: 1, to: 10}}",
    "iterations": "1",
    "until": "TAG, or {any: TAG}",
    "must_converge": "true",
    "deadline": "10m",
}


class Editing:
    """What the editor's tabs share."""

    def __init__(self, draft: Draft, changed: Callable[[], None], redraw: Callable[[], None]) -> None:
        self.draft = draft
        self.changed = changed
        self.redraw = redraw
        self.module: str | None = None  # The one in the form, as is `group`.
        self.group: str | None = None

    @property
    def text(self) -> YamlText:
        return YamlText(self.draft.text)

    def apply(self, change: Callable[[YamlText], YamlText], subject: object = None) -> None:
        self.draft.change(change(self.text).text, subject)
        self.changed()

    def restructure(self, change: Callable[[YamlText], YamlText]) -> None:
        """For a change after which the form has other fields."""
        with telling():
            self.apply(change)
        self.redraw()

    def field(
        self, text: YamlText, place: Place, label: str | None = None, keep: bool = False
    ) -> ui.textarea:
        """With `keep`, the key stays in the file when its field is left empty."""

        def typed() -> None:
            try:
                self.apply(lambda text: outline.with_field(text, place, field.value or ""), place)
                field.error = None
            except InputError as error:
                field.error = f"Not applied. {error}"

        def left() -> None:
            if not keep and not (field.value or "").strip():
                with telling():
                    self.apply(lambda text: text.remove(place), place)

        example = None if place[0] == "params" else EXAMPLES.get(place[-1])
        field = ui.textarea(
            label or place[-1], value=outline.shown(text, place), placeholder=example, validation={}
        )
        if about := _about(place):
            field.props["title"] = about
        field.without_auto_validation().on_value_change(typed).on("blur", left)
        return field.props("autogrow spellcheck=false").classes("mono")

    def fields(self, text: YamlText, place: Place, keys: Iterable[str], wide: Iterable[str] = ()) -> None:
        with ui.grid(columns=3).classes("gap-3 w-full items-start grid-flow-row-dense"):
            for key in keys:
                is_wide = key in wide or len(text.source((*place, key))) > 16
                self.field(text, (*place, key)).classes("col-span-3" if is_wide else "")

    def name_field(self, section: str, name: str) -> ui.input:
        def rename() -> None:
            if (new := (field.value or "").strip()) != name and not field.is_deleted:
                with telling():
                    self.apply(lambda text: outline.renamed(text, section, name, new))
                    setattr(self, "module" if section == outline.MODULES else "group", new)
                self.redraw()

        field = ui.input("name", value=name).classes("mono grow")
        return field.on("blur", rename).on("keydown.enter", rename)


def _about(place: Place) -> str | None:
    """The schema's line about a key."""
    sections = {outline.MODULES: {**GROUP, **MODULE}, outline.GROUPS: GROUP, "planner": PLANNER}
    described = TOP if len(place) == 1 else sections.get(place[0], {})
    return described[place[-1]][1] if place[-1] in described else None


def chooser(entries: dict[str, str], chosen: str | None, pick: Callable[[str], None]) -> None:
    """A list of names, each with a remark."""
    with ui.column().classes("items-stretch gap-0 max-h-[60vh] overflow-y-auto flex-nowrap"):
        for name, remark in entries.items():
            entry = ui.column().classes("entry gap-0" + " chosen" * (name == chosen))
            entry.props("role=option tabindex=0")
            with entry.on("click", lambda name=name: pick(name)).on(
                "keydown.enter", lambda name=name: pick(name)
            ):
                ui.label(name).classes("font-medium")
                ui.label(remark).classes("faint text-xs")

"""The controls, and the thread that keeps the viewer responsive."""

from __future__ import annotations

from concurrent.futures import CancelledError
from threading import Event

import napari
from magicgui import widgets
from napari.qt.threading import create_worker
from superqt import ensure_main_thread

from vbdeblur.errors import DeblurError, explain
from vbdeblur.solvers import solver_names
from vbdeblur.widget.task import NewLayers, Task

IN_VIEW, WHOLE = "The part in view", "The whole layer"
OURS = "vbdeblur"  # a key in the metadata of the layers that it made


class DeblurWidget(widgets.Container):
    def __init__(self, viewer: napari.viewer.Viewer) -> None:
        self._viewer = viewer
        self._stop: Event | None = None  # while a task runs
        self.image = self._choice("Image", napari.layers.Image, False, "The layer to restore.")
        self.spec = widgets.LineEdit(
            value="auto", label="PSF", tooltip="auto, gauss:2, disk:4, motion:15,30, a file, ..."
        )
        self.kernel = self._choice("or PSF layer", napari.layers.Image, True, "A picture of a point, or of beads.")
        self.subject = self._choice(
            "Subject", napari.layers.Labels, True, "Paint what is blurred, if the rest is sharp."
        )
        self.method = widgets.ComboBox(choices=solver_names(), label="Method")
        self.strength = widgets.FloatSpinBox(
            value=1.0, min=0.1, max=10, step=0.1, label="Strength", tooltip="Above 1 is crisper."
        )
        self.area = widgets.ComboBox(choices=(IN_VIEW, WHOLE), label="Restore")
        self.button, self.bar = widgets.PushButton(text="Restore"), widgets.ProgressBar(max=100, label="")
        self.message = widgets.TextEdit(label="")
        self.message.read_only = True
        choices = self.image, self.spec, self.kernel, self.subject, self.method, self.strength, self.area
        super().__init__(widgets=[*choices, self.button, self.bar, self.message])
        self.bar.hide()
        self.button.clicked.connect(self._press)
        self.spec.native.returnPressed.connect(lambda: None if self._stop else self._press())
        self.kernel.changed.connect(lambda layer: setattr(self.spec, "enabled", layer is None))
        self.native.destroyed.connect(lambda: self._stop and self._stop.set())

    def _choice(self, label: str, kind: type[napari.layers.Layer], nullable: bool, tooltip: str) -> widgets.ComboBox:
        def choices(_: object) -> list[tuple[str, object]]:
            return [(layer.name, layer) for layer in self._viewer.layers if isinstance(layer, kind)]

        return widgets.ComboBox(choices=choices, nullable=nullable, label=label, tooltip=tooltip)

    def _press(self) -> None:
        if self._stop:
            self._stop.set()
            self._say("Stopping...")
            return
        try:
            task = Task(
                self.image.value,
                self.spec.value if self.kernel.value is None else self.kernel.value,
                self._viewer.dims,
                in_view=self.area.value == IN_VIEW,
                subject=self.subject.value,
                method=self.method.value,
                strength=self.strength.value,
            )
        except DeblurError as error:
            self._fail(error)
            return
        stop = self._stop = Event()

        def progress(share: float) -> None:
            if stop.is_set():
                raise CancelledError
            self._advance(share)

        self.button.text, self.bar.value, self.bar.visible = "Stop", 0, True
        self._say("Restoring...")
        create_worker(
            task.run, progress, _connect={"returned": self._show, "errored": self._fail, "finished": self._rest}
        )

    @ensure_main_thread
    def _advance(self, share: float) -> None:
        self.bar.value = round(100 * share)

    def _show(self, outcome: NewLayers) -> None:
        """A new try replaces the last one's layers, unless they have been renamed."""
        layers, selected = self._viewer.layers, list(self._viewer.layers.selection)
        for values, keywords in outcome.layers:
            name = keywords["name"]
            for old in [layer for layer in layers if layer.metadata.get(OURS) == (name, layer.name)]:
                if old is not self.kernel.value:
                    layers.remove(old)
            new = self._viewer.add_image(values, **keywords)
            new.metadata[OURS] = name, new.name
        layers.selection = [layer for layer in selected if layer in layers]  # so that the brush stays in hand
        self._say("\n\n".join([outcome.summary, *(f"Warning: {warning}" for warning in outcome.warnings)]))

    def _fail(self, error: BaseException) -> None:
        self._say("Stopped." if isinstance(error, CancelledError) else f"Error: {explain(error)}")

    def _rest(self) -> None:
        self._stop, self.button.text, self.bar.visible = None, "Restore", False

    def _say(self, text: str) -> None:
        self.message.native.setPlainText(text)  # a layer's name may look like HTML

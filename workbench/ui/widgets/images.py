"""Saves any chart as PNG or SVG."""

from pathlib import Path

from PySide6.QtCore import QIODevice, QPoint, QSaveFile, Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgGenerator
from PySide6.QtWidgets import QGraphicsView, QMenu, QWidget

from workbench.model.errors import InputError
from workbench.ui.widgets.files import ask_save_path

PNG_SCALE = 2


def _render(widget: QWidget, painter: QPainter) -> None:
    if isinstance(widget, QGraphicsView):
        painter.fillRect(widget.rect(), widget.backgroundBrush())
        widget.render(painter, widget.rect(), widget.rect())
    else:
        widget.render(painter, QPoint())


def save_image(widget: QWidget, path: Path) -> None:
    """The path's ending picks the format. The file is replaced only once it is whole."""
    file = QSaveFile(str(path))
    if file.open(QIODevice.OpenModeFlag.WriteOnly):
        if path.suffix.lower() == ".svg":
            drawing = QSvgGenerator()
            drawing.setOutputDevice(file)
            drawing.setSize(widget.size())
            drawing.setViewBox(widget.rect())
            drawing.setResolution(widget.logicalDpiX())
            with QPainter(drawing) as painter:
                _render(widget, painter)
        else:
            image = QImage(widget.size() * PNG_SCALE, QImage.Format.Format_RGB32)
            image.setDevicePixelRatio(PNG_SCALE)
            with QPainter(image) as painter:
                _render(widget, painter)
            image.save(file, "PNG")  # type: ignore[call-overload]  # the stubs ask for bytes, which fail
        if file.commit():
            return
    raise InputError(f"Cannot write {path}: {file.errorString()}. Choose another place.")


def image_menu(widget: QWidget, name: str) -> QMenu:
    """A context menu with Save as PNG and SVG, which deletes itself once closed. `name` suggests a file name."""
    menu = QMenu(widget)
    menu.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    for kind in ("PNG", "SVG"):

        def save(kind: str = kind) -> None:
            filters = {f"{kind} image": f".{kind.lower()}"}
            ask_save_path(widget, f"Save as {kind}", name, filters, lambda path: save_image(widget, path))

        menu.addAction(f"Save as {kind}…").triggered.connect(lambda _checked=False, save=save: save())
    return menu

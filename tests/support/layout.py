"""Finds what is clipped, overlaps, or has no name for a screen reader."""

from itertools import combinations

from PySide6.QtGui import QAccessible
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractScrollArea,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QLabel,
    QLineEdit,
    QPlainTextEdit,
    QScrollArea,
    QWidget,
)

from rigtune.widgets.parts.text import ElidedLabel

SIZES = [(1024, 640), (1440, 900), (2560, 1440)]
_CONTROLS = QAbstractButton | QComboBox | QLineEdit | QPlainTextEdit | QAbstractSpinBox | QAbstractItemView
_MADE_OF_PARTS = QComboBox | QAbstractSpinBox | QLineEdit | QAbstractItemView | QPlainTextEdit


def settle():
    for _ in range(10):  # a change of size climbs one layout in each round
        QApplication.processEvents()


def _name(widget):
    text = widget.text() if isinstance(widget, QLabel | QAbstractButton) else ""
    return f"{type(widget).__name__} {text or widget.accessibleName()!r} in {type(widget.parentWidget()).__name__}"


def _seen(parent):
    """Each widget that shows, without the insides of Qt's own controls."""
    for child in parent.children():
        if isinstance(child, QWidget) and child.isVisible() and not child.isWindow():
            yield child
            if not isinstance(child, _MADE_OF_PARTS):
                yield from _seen(child)


def _text_is_cut(widget):
    if isinstance(widget, QLabel) and widget.wordWrap():
        return widget.text() and widget.height() < widget.heightForWidth(widget.width())
    if isinstance(widget, QLabel | QAbstractButton) and widget.text() and not isinstance(widget, ElidedLabel):
        return widget.width() < widget.sizeHint().width() or widget.height() < widget.fontMetrics().height()
    return False


def layout_faults(window):
    settle()
    faults = []
    for widget in _seen(window):
        parent = widget.parentWidget()
        scrolls = isinstance(parent.parentWidget(), QAbstractScrollArea)
        if not scrolls and widget.width() and not parent.rect().contains(widget.geometry()):
            faults.append(f"{_name(widget)} sticks out")
        if _text_is_cut(widget):
            faults.append(f"{_name(widget)} is cut")
        if isinstance(widget, QScrollArea) and widget.widget() and widget.widget().width() > widget.viewport().width():
            faults.append(f"{_name(widget)} is {widget.widget().width() - widget.viewport().width()} pixels too wide")
        if widget.layout() and not isinstance(widget, _MADE_OF_PARTS):
            children = [child for child in _seen(widget) if child.parentWidget() is widget]
            for first, second in combinations(children, 2):
                if first.geometry().intersects(second.geometry()):
                    faults.append(f"{_name(first)} overlaps {_name(second)}")
    return faults


def unnamed_controls(window):
    controls = [widget for widget in _seen(window) if isinstance(widget, _CONTROLS)]
    return [
        _name(control)
        for control in controls
        if not (control.accessibleName() or QAccessible.queryAccessibleInterface(control).text(QAccessible.Text.Name))
    ]

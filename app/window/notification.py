"""Tells an owner who has turned away that a long job has ended."""

import html

from PySide6.QtCore import QProcess
from PySide6.QtWidgets import QApplication, QWidget


def notify(window: QWidget, title: str, text: str) -> None:
    """The task bar asks for attention too, which is all that a desktop without notify-send shows."""
    QApplication.alert(window)
    body = html.escape(text, quote=False).replace("\\", "\\\\")  # it is read as markup, and for escapes
    QProcess.startDetached("notify-send", ["--app-name=Rigtune", "--icon=rigtune", "--", title, body])

"""An error, shown where it happened."""

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QFrame, QPushButton

from rigtune.widgets.text import label, row_of


class Banner(QFrame):
    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("banner")
        self.message, self._details = label(), ""
        copy = QPushButton("Copy details")
        copy.clicked.connect(lambda: QGuiApplication.clipboard().setText(self._details))
        self.setLayout(row_of(self.message, copy))
        self.hide()

    def show_error(self, message: str, details: str = "") -> None:
        self.message.setText(message)
        self._details = details or message
        self.show()

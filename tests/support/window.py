"""Steps that a person takes in the window."""

PATIENCE_MS = 300_000  # the first job may have to compile kernels


def wait_until_idle(qtbot, window):
    qtbot.waitUntil(lambda: not window.footer.stop_button.isEnabled(), timeout=PATIENCE_MS)


def choose_model(qtbot, window, path):
    window.model_bar.field.setText(str(path))
    window.model_bar.field.editingFinished.emit()
    wait_until_idle(qtbot, window)


def start_tuning(window, **fields):
    window.open_page("tune")
    for name, text in fields.items():
        window.tune.form.settings.fields[name].setCurrentText(text)
    window.tune.start_button.click()

"""Steps that a person takes in the window."""

PATIENCE_MS = 300_000  # the first job may have to compile kernels


def wait_until_idle(qtbot, window):
    qtbot.waitUntil(lambda: not window.host.is_busy, timeout=PATIENCE_MS)


def choose_model(qtbot, window, path):
    window.context.choose_model(str(path))
    wait_until_idle(qtbot, window)


def start_tuning(window, **fields):
    page = window.open_page("tune")
    for name, text in fields.items():
        page.form.settings.fields[name].setCurrentText(text)
    page.start_button.click()

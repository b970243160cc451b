import re
import sys

import click

from rigtune.app.cli.options import json_option
from rigtune.app.cli.output import Output


@click.command("desktop")
@click.option("--remove", is_flag=True, help="Take it out again.")
@json_option
@click.pass_obj
def command(output: Output, remove: bool) -> None:
    """Add Rigtune to your desktop's menu of applications."""
    import platformdirs

    from rigtune.app.cli.results.machine import DesktopResult
    from rigtune.engine.base.files import RESOURCES, write_text

    share = platformdirs.user_data_path()
    entry = share / "applications/rigtune.desktop"
    icon = share / "icons/hicolor/scalable/apps/rigtune.svg"
    if remove:
        for path in (entry, icon):
            path.unlink(missing_ok=True)
    else:
        # Escaped once as a quoted argument, and again as a value of the file.
        program = re.sub(r'["`$\\]', r"\\\g<0>", sys.executable).replace("\\", "\\\\").replace("%", "%%")
        text = (RESOURCES / entry.name).read_text("utf-8")
        write_text(entry, text.replace("Exec=rigtune", f'Exec="{program}" -P -m rigtune'))
        write_text(icon, (RESOURCES / icon.name).read_text("utf-8"))
    output.result(DesktopResult(str(entry)), lambda: print(f"{'Removed' if remove else 'Wrote'} {entry}."))

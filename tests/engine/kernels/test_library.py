import ast
from pathlib import Path

from rigtune.engine.cuda.staging import ptx
from rigtune.engine.kernels import library

ENGINE = Path(library.__file__).parents[1]
# Kernels take no constant or function from these.
NOT_COMPILED = {"base/events.py", "base/files.py"}


def engine_files_imported_by(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("rigtune.engine."):
            module = ENGINE.joinpath(*node.module.split(".")[2:])
            candidates = [module, *(module / alias.name for alias in node.names)]
            yield from (path.with_suffix(".py") for path in candidates if path.with_suffix(".py").is_file())


def test_the_cache_key_covers_every_kernel_and_all_that_it_imports():
    kernels = {path for path in ENGINE.rglob("*.py") if "kernels" in path.relative_to(ENGINE).parent.parts}
    kernels -= set(ENGINE.glob("cuda/**/*.py"))
    imported = {path for kernel in kernels for path in engine_files_imported_by(kernel)}
    left_out = (kernels | imported) - set(library.source_files())

    assert ENGINE / "kernels/steps/attention/decode.py" in kernels and ENGINE / "model/layouts.py" in imported
    assert {str(path.relative_to(ENGINE)) for path in left_out} <= NOT_COMPILED


def test_so_does_that_of_the_gpus_kernels():
    kernels = set(ENGINE.glob("cuda/kernels/**/*.py"))
    imported = {path for kernel in kernels for path in engine_files_imported_by(kernel)}
    assert ENGINE / "model/layouts.py" in imported and kernels | imported <= set(ptx.source_files())


def test_an_edit_to_any_of_them_changes_the_key(tmp_path, monkeypatch):
    source = tmp_path / "kernels" / "steps" / "new" / "step.py"
    source.parent.mkdir(parents=True)
    monkeypatch.setattr(library, "_ENGINE", tmp_path)
    folders = set()
    for text in ("one", "other"):
        source.write_text(text)
        folders.add(library._directory.__wrapped__())
    assert len(folders) == 2

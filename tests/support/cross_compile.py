"""Writes the tile product as assembly for any instruction set, whatever this machine has.

python -m support.cross_compile INSTRUCTION_SET CPU FOLDER TYPE...

The kernels take their instruction set when they are imported, so this needs a process of its own.
"""

import subprocess
import sys
from pathlib import Path

from llvmlite import binding, ir


def assembly_of(instruction_set, cpu, type_names, folder):
    """Return each type's assembly. The CPU goes by LLVM's name."""
    subprocess.run([sys.executable, __file__, instruction_set, cpu, folder, *type_names], check=True)
    return {name: Path(folder, f"{name}.s").read_text() for name in type_names}


def _choose(name):
    from rigtune.engine.kernels.codegen import prefetch, staging, target

    [chosen] = [candidate for candidate in target.INSTRUCTION_SETS if candidate.name == name]
    target.TARGET = chosen(prefetch.prefetch_for("generic"))
    target.ARM = issubclass(chosen, target.Neon)
    target.FEATURES = ",".join(sorted(chosen.features))
    target.NATIVE_HALVES = True
    staging.staged = lambda emit: emit  # numba compiles only for the machine that it runs on
    return target


def _tile_product(target, type_name):
    from rigtune.engine.kernels.codegen.staging import I64, Pointer, Value
    from rigtune.engine.kernels.weights.tile_product import _multiply
    from rigtune.engine.model.layouts import LAYOUTS

    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [I64] * 6), "tile_product")
    builder = ir.IRBuilder(function.append_basic_block())
    tile, columns, inputs, count, out, stride = (Value(builder, argument) for argument in function.args)
    constants = [list(LAYOUTS).index(type_name), *target.TARGET.prefetch]
    _multiply(*constants, Pointer.at(tile), columns, Pointer.at(inputs), count, Pointer.at(out), stride)
    builder.ret_void()
    return module


def main(instruction_set, cpu, folder, *type_names):
    target = _choose(instruction_set)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    triple = f"{'aarch64' if target.ARM else 'x86_64'}-unknown-linux-gnu"
    features = "" if target.ARM else target.FEATURES  # on Arm, the kernel must ask for them itself
    machine = binding.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, codemodel="small")
    for name in type_names:
        written = _tile_product(target, name)
        written.triple = triple
        written.data_layout = str(machine.target_data)
        module = binding.parse_assembly(str(written))
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=3))
        passes.getModulePassManager().run(module, passes)
        Path(folder, f"{name}.s").write_text(machine.emit_assembly(module))


if __name__ == "__main__":
    main(*sys.argv[1:])

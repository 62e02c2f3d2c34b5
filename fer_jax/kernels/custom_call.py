"""Compiles a vector kernel and lets XLA call it, through XLA's foreign function interface."""

import contextlib
import ctypes
import functools
import hashlib
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from llvmlite import binding, ir

from fer_jax.kernels.vector import INDEX, INT32, POINTER, Code, Pointer, Processor, processor
from fer_jax.runtime import compiling, devices, files, selfcheck

Kernel = Callable[..., None]  # (code, spec, *inputs, *outputs), where the inputs and outputs are pointers
Output = tuple[int, ...] | jax.ShapeDtypeStruct

# Byte offsets into the structs of xla/ffi/api/c_api.h, which ships in jaxlib and only ever appends fields.
_FRAME_EXTENSION, _FRAME_INPUTS, _FRAME_OUTPUTS = 8, 72, 112
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_QUERY = 8, 24, 1
_METADATA_ANSWER = {24: 0, 28: 3, 32: 0}  # written against version 0.3 of the interface; no traits
_BUFFER_DATA = 24


def call(
    kernel: Kernel,
    spec: Hashable,
    inputs: Sequence[jax.Array],
    shapes: Sequence[Output],
) -> list[jax.Array]:
    """Runs `kernel`, specialised to `spec`, on `inputs`. It fills `shapes`, in float32 unless they name a type."""
    name, scratch_words, loaded = _compile(kernel, spec, len(inputs), len(shapes), processor())
    compiling.require(loaded)
    results = [
        each if isinstance(each, jax.ShapeDtypeStruct) else jax.ShapeDtypeStruct(each, jnp.float32)
        for each in [*shapes, (scratch_words,)]
    ]
    *outputs, _ = jax.ffi.ffi_call(name, results, vmap_method="sequential")(*inputs)
    return devices.vary(outputs, *devices.varying_axes(inputs[0]))


def alike(*arrays: jax.Array) -> list[jax.Array]:
    """The arrays as float32 and, under shard_map, as differing between devices if any of them does."""
    axes = frozenset().union(*(devices.varying_axes(array) for array in arrays))
    return [devices.vary(jnp.asarray(array, jnp.float32), *axes) for array in arrays]


@functools.cache
def _compile(kernel: Kernel, spec: Hashable, inputs: int, outputs: int, cpu: Processor) -> tuple[str, int, Future[Any]]:
    """The kernel's name, its scratch size, and the job that registers it. The cache keeps that, and so the code, alive.

    A stored kernel is its scratch size in eight bytes, and then an object file.
    """
    name = f"{kernel.__name__}_{files.digest(spec, inputs, outputs, cpu)[:12]}"
    path = files.cache_dir("kernels") / selfcheck.toolchain() / name
    if stored := _read_checked(path):
        return name, int.from_bytes(stored[:8]), compiling.helper.submit(_register, name, stored[8:])
    with compiling.no_garbage_collection():
        code = _generate(kernel, spec, inputs, outputs, cpu)
        scratch_words, strength_reduction, source = code.scratch_words, code.strength_reduction, str(code.ir.module)

    def assemble() -> Any:
        machine_code = _machine_code(source, strength_reduction)
        _write_checked(path, scratch_words.to_bytes(8) + machine_code)
        return _register(name, machine_code)

    return name, scratch_words, compiling.helper.submit(assemble)


def _generate(kernel: Kernel, spec: Hashable, inputs: int, outputs: int, cpu: Processor) -> Code:
    """The kernel in LLVM's language."""
    builder, buffers = _handler(ir.Module(), inputs, outputs + 1)
    code = Code(builder, cpu, scratch=buffers.pop())
    kernel(code, spec, *(Pointer(code, buffer) for buffer in buffers))
    builder.ret(POINTER(None))
    return code


def _machine_code(source: str, strength_reduction: bool) -> bytes:
    parsed, machine = binding.parse_assembly(source), _machine()
    parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # the kernels are unrolled by hand, so variables into registers is all they need
    passes.run(parsed, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    binding.set_option("fer-jax", f"-disable-lsr={not strength_reduction:d}")
    try:
        return machine.emit_object(parsed)
    finally:
        binding.set_option("fer-jax", "-disable-lsr=0")  # the option is the whole process's, and so Numba's too


def _register(name: str, machine_code: bytes) -> Any:
    """Makes the code known to XLA. It lives as long as the result does."""
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
    engine.add_object_file(binding.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(engine.get_function_address("handler"))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return engine, machine_code


def _machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=2, jit=True
    )


def _read_checked(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    return None


def _write_checked(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError):  # the next start then generates it again
        path.parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(path, durable=False) as draft:
            draft.write_bytes(hashlib.sha256(content).digest() + content)


def _handler(module: ir.Module, inputs: int, outputs: int) -> tuple[ir.IRBuilder, list[Any]]:
    """Starts the function that XLA calls: it answers the version query, or finds the buffers."""
    function = ir.Function(module, ir.FunctionType(POINTER, [POINTER]), "handler")
    builder = ir.IRBuilder(function.append_basic_block())

    def field(struct: Any, offset: int) -> Any:
        return builder.gep(struct, [INDEX(offset)], source_etype=ir.IntType(8))

    def follow(pointer: Any, *offsets: int) -> Any:
        for offset in offsets:
            pointer = builder.load(field(pointer, offset), typ=POINTER)
        return pointer

    (frame,) = function.args
    extension = follow(frame, _FRAME_EXTENSION)
    with builder.if_then(builder.icmp_unsigned("!=", extension, POINTER(None))):
        kind = builder.load(field(extension, _EXTENSION_TYPE), typ=INT32)
        with builder.if_then(builder.icmp_unsigned("==", kind, INT32(_METADATA_QUERY))):
            for offset, answer in _METADATA_ANSWER.items():
                builder.store(INT32(answer), field(follow(extension, _EXTENSION_METADATA), offset))
            builder.ret(POINTER(None))

    sides = [(_FRAME_INPUTS, inputs), (_FRAME_OUTPUTS, outputs)]
    return builder, [follow(frame, side, 8 * i, _BUFFER_DATA) for side, count in sides for i in range(count)]

"""Compiles a vector kernel and lets XLA call it, through XLA's foreign function interface."""

import ctypes
import functools
import hashlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from llvmlite import binding, ir

from fer_jax import devices
from fer_jax.kernels.vector import INDEX, INT32, POINTER, Code, Pointer, Processor, processor

Kernel = Callable[..., None]  # (code, spec, *inputs, *outputs), where the inputs and outputs are pointers

# Byte offsets into the structs of xla/ffi/api/c_api.h, which ships in jaxlib and only ever appends fields.
_FRAME_EXTENSION, _FRAME_INPUTS, _FRAME_OUTPUTS = 8, 72, 112
_EXTENSION_TYPE, _EXTENSION_METADATA, _METADATA_QUERY = 8, 24, 1
_METADATA_ANSWER = {24: 0, 28: 3, 32: 0}  # written against version 0.3 of the interface; no traits
_BUFFER_DATA = 24


def call(
    kernel: Kernel, spec: Hashable, inputs: Sequence[jax.Array], shapes: Sequence[tuple[int, ...]]
) -> list[jax.Array]:
    """Runs `kernel`, specialised to `spec`, on float32 `inputs`. It fills float32 arrays of `shapes`."""
    name, scratch_words, _ = _compile(kernel, spec, len(inputs), len(shapes), processor())
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in [*shapes, (scratch_words,)]]
    *outputs, _ = jax.ffi.ffi_call(name, results, vmap_method="sequential")(*inputs)
    return alike(inputs[0], *outputs)[1:]


def alike(*arrays: jax.Array) -> list[jax.Array]:
    """The arrays as float32 and, under shard_map, as differing between devices if any of them does."""
    axes = frozenset().union(*(devices.varying_axes(array) for array in arrays))
    return [devices.vary(jnp.asarray(array, jnp.float32), *axes) for array in arrays]


@functools.cache
def _compile(kernel: Kernel, spec: Hashable, inputs: int, outputs: int, cpu: Processor) -> tuple[str, int, Any]:
    """The registered name, the scratch size, and the engine: the cache keeps it, and so the code, alive."""
    module = ir.Module()
    builder, buffers = _handler(module, inputs, outputs + 1)
    code = Code(builder, cpu, scratch=buffers.pop())
    kernel(code, spec, *(Pointer(code, buffer) for buffer in buffers))
    builder.ret(POINTER(None))

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        cpu=binding.get_host_cpu_name(), features=binding.get_host_cpu_features().flatten(), opt=2, jit=True
    )
    parsed = binding.parse_assembly(str(module))
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()  # the kernels are unrolled by hand, so variables into registers is all they need
    passes.run(parsed, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()

    name = f"{kernel.__name__}_{hashlib.sha256(repr((spec, inputs, cpu)).encode()).hexdigest()[:12]}"
    handler = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(engine.get_function_address("handler"))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return name, code.scratch_words, engine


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

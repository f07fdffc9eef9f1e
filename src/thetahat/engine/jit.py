"""Turns LLVM IR text into machine code for this processor."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from thetahat.engine.threads import with_stack

# Past this many characters of IR, the optimising code generator takes seconds for little gain.
_LARGE_SOURCE = 600_000

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


@cache
def _host() -> tuple[Any, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # some platforms cannot list them; the processor's name then decides
        features = ""
    return llvm.Target.from_triple(llvm.get_process_triple()), llvm.get_host_cpu_name(), features


def host_lanes() -> int:
    """How many doubles fit in one of this processor's vector registers."""
    features = _host()[2].split(",")
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


class Code:
    """A compiled function named `main`. It keeps alive the functions that it calls. `frame` bounds its own stack."""

    def __init__(self, source: str, callees: Sequence["Code"], frame: int) -> None:
        self.callees = callees
        self.stack: int = frame + max((callee.stack for callee in callees), default=0)
        with _lock:
            target, processor, features = _host()
            effort = 0 if len(source) > _LARGE_SOURCE else 1
            machine = target.create_target_machine(cpu=processor, features=features, opt=effort, jit=True)
            # A context of its own, so that all of its memory goes when it does.
            self.context = llvm.create_context()
            self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source, self.context), machine)
            self.engine.finalize_object()
            self.address: int = self.engine.get_function_address("main")

    def callable_as(self, prototype: Any) -> Callable[..., None]:
        return with_stack(prototype(self.address), self.stack)

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # The engine's module must go before the context that it lives in.
        if "engine" in self.__dict__ and not is_exiting():
            self.engine.close()


@lru_cache(maxsize=256)
def compiled(source: str, callees: tuple[Code, ...], frame: int) -> Code:
    make: Callable[..., Code] = with_stack(Code, frame)  # LLVM itself recurses along chains of instructions
    return make(source, callees, frame)


@cache
def scipy_address(name: str, arity: int) -> int:
    """The C entry point of a scipy.special function of doubles. It takes one more argument, an int of 0."""
    from scipy.special import cython_special

    signature = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_IsValid", ctypes.pythonapi)
    )
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    for key in (name, *(f"__pyx_fuse_{variant}{name}" for variant in range(3))):
        capsule = cython_special.__pyx_capi__.get(key)
        if capsule is not None and is_valid(capsule, signature):
            return int(pointer(capsule, signature))
    raise RuntimeError(f"This SciPy does not export {name} for doubles.")

"""A second device on the CPU: real numbers, CUDA's rule against mixing devices, MPS's against float64, and waits.

Importing this registers a torch backend for good, so it runs in a process of its own: see `second_device_runs.py`.
"""

import inspect
from contextlib import contextmanager
from pathlib import Path

import torch
from environment import ROOT, host_dir
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend()
DEVICE, aten = torch.device("privateuseone", 0), torch.ops.aten
EVENTS = []  # (kind, the pack's line that caused it)

_HOST, _PACK = str(host_dir()), str(ROOT / "nodes")
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# These give Python a value, make a result whose size depends on the values, or check a solver's status.
_READS = (
    aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal, aten.allclose, aten.nonzero, aten.masked_select,
    aten._unique2, aten.unique_dim, aten.unique_consecutive, aten.bincount, aten._linalg_check_errors,
    aten._linalg_svd, aten._linalg_eigh, aten.linalg_lstsq, aten.linalg_pinv,
)  # fmt: skip


def report(kind):
    """ComfyUI itself waits, and uses float64, so an event counts only if the nearest caller is the pack."""
    frame = inspect.currentframe()
    while frame and not frame.f_code.co_filename.startswith((_HOST, _PACK)):
        frame = frame.f_back
    if frame and frame.f_code.co_filename.startswith(_PACK):
        EVENTS.append((kind, f"{Path(frame.f_code.co_filename).relative_to(_PACK)}:{frame.f_lineno}"))
    elif kind == "mixed devices":  # which the pack's inputs may have caused
        EVENTS.append((kind, f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "the test"))


def _is_ours(device):
    return device is not None and torch.device(device).type == DEVICE.type


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, plain):
        layout = {"strides": plain.stride(), "storage_offset": plain.storage_offset(), "dtype": plain.dtype}
        made = torch.Tensor._make_wrapper_subclass(cls, plain.shape, device=DEVICE, **layout)
        made.plain = plain
        return made

    def tolist(self):
        report("wait")
        return self.plain.tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def _judge(op, args, kwargs, ours, cpus, stays):
    name = op.overloadpacket
    if name in (aten.copy_, aten._to_copy):
        if not stays and not (kwargs.get("non_blocking") or (name is aten.copy_ and any(args[2:]))):
            report("wait")
    elif name in _READS or (name in _INDEXING and any(one.dtype == torch.bool for one in ours)):
        report("wait")
    elif name in _INDEXING:
        if not isinstance(args[0], OnDevice):
            report("mixed devices")
    elif ours and cpus and "_like" not in str(op):
        writes_cpu = op._schema.is_mutable and not isinstance(args[0], OnDevice)
        if any(one.ndim for one in cpus) or writes_cpu or name in (aten.stack, aten.cat):
            report("mixed devices")


def _run(op, args, kwargs):
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
    ours = [one for one in tensors if isinstance(one, OnDevice)]
    cpus = [one for one in tensors if not isinstance(one, OnDevice)]
    target = kwargs.get("device")
    if not ours and not _is_ours(target):
        return op(*args, **kwargs)
    if op.overloadpacket in (aten.to, aten.type_as):
        with _Dispatch():
            return op.decompose(*args, **kwargs)
    stays = isinstance(args[0], OnDevice) if op.overloadpacket is aten.copy_ else target is None or _is_ours(target)
    _judge(op, args, kwargs, ours, cpus, stays)

    def unwrap(value):
        if isinstance(value, torch.device) and _is_ours(value):
            return torch.device("cpu")
        return value.plain if isinstance(value, OnDevice) else value

    def wrap(value):
        if not (isinstance(value, torch.Tensor) and stays):
            return value
        if value.dtype == torch.float64:
            report("float64")
        changed = [one for one in ours if one.plain is value and op._schema.is_mutable]
        return changed[0] if changed else OnDevice(value)

    return tree_map(wrap, op(*tree_map(unwrap, args), **tree_map(unwrap, kwargs)))


class _Dispatch(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


class _Functions(torch.overrides.TorchFunctionMode):
    """These make tensors without passing through the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and _is_ours(kwargs.get("device")):
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(DEVICE)
        if function is torch.Tensor.__setitem__ and isinstance(args[0], OnDevice) and not torch.is_tensor(args[2]):
            return function(*args[:2], torch.tensor(args[2], dtype=args[0].dtype).to(DEVICE))
        return function(*args, **kwargs)


@contextmanager
def in_use():
    with _Dispatch(), _Functions():
        yield


def move(patcher):
    for module in patcher.model.modules():
        for held in (module._parameters, module._buffers):
            held |= {name: OnDevice(one.detach()) for name, one in held.items() if one is not None}
    patcher.load_device = DEVICE
    return patcher

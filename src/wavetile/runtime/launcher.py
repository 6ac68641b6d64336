"""The one way from a call to running code, behind `kernel[grid]`, `compiled[grid]` and `compiled.run`.

The slow way specialises the call, has the `Source` find its `Variants`, answers their questions and launches.
It then tells the `Memo` what it found, so that the binder sends calls like this one straight to the device.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from wavetile.abi.options import Options
from wavetile.abi.signature import Argument, Constant, Group
from wavetile.hardware import AMD_TARGETS, NVIDIA_TARGETS
from wavetile.support import settings
from wavetile.support.locks import COMPILING
from wavetile.support.reads import PLAIN, Read, WatchedModule, distinct, exact

from . import devices, hooks, knobs
from .call import binder
from .call.arguments import Call, DescriptorValue, KernelParam, flattened
from .call.launch_options import Grid, fitted, parse_grid, parse_options, setting_reads
from .call.memo import Family, Memo
from .call.promises import is_coarse
from .call.signature import Signature
from .devices.device import Device
from .errors import LaunchError
from .kernels import recording
from .kernels.compiled import CompiledKernel
from .kernels.variants import Answers, Recipe, Variants
from .tensors import TensorDescriptor

# A kernel can read these options by having a parameter of the same name.
_SHARED_OPTIONS = ("num_warps", "num_stages", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
_MOST_READS = 1000  # a new object for each launch must not make every launch check them all


class Source(Protocol):
    """What is launched: a `jit` function, or IR whose signature is declared."""

    name: str
    debug: bool | None
    launch_metadata: Callable[..., Any] | None
    pre_run_hooks: list[Callable[..., Any]]
    made: dict[Any, Variants]  # by what they are made from, so they are never out of date

    @property
    def params(self) -> tuple[KernelParam, ...]: ...

    def specialise(self, call: Call) -> tuple[Argument, ...]:
        """What the compiler is told of this call."""

    def recipe(
        self, arguments: tuple[Argument, ...], options: Options, target: str, reads: list[Read]
    ) -> Recipe:
        """What it depends on, besides these parameters, is added to `reads`."""


class Request(NamedTuple):
    """A compile that has been asked for, and perhaps not yet done."""

    variants: Variants
    answers: Answers
    device: Device

    def kernel(self, is_warmup: bool = False) -> CompiledKernel:
        return self.variants.kernel(self.answers, self.device, is_warmup)


class Launcher:
    """Call `launch(grid, *args, **options)`."""

    __slots__ = ("__dict__", "__weakref__", "launch")  # a slot is the quickest to read
    launch: Callable[..., CompiledKernel]  # the latest binder
    target: str | None = None  # None: that of the tensors' device
    keywords: tuple[str, ...] = ("num_warps", "num_stages")  # the common ones, which need no dictionary

    def __init__(self, source: Source) -> None:
        self.source = source
        self.memo: Memo | None = None  # the latest binder's
        self.forget()

    @functools.cached_property
    def signature(self) -> Signature:
        return Signature(self.source.name, self.source.params)

    def request(
        self, args: Sequence[Any], kwargs: dict[str, Any], grid: Any, target: str | None = None
    ) -> Request:
        """What a launch with these arguments would have compiled; with no grid, a launch of one program."""
        given, keywords = self.signature.bind(args, kwargs)
        call = Call(self.source.name, self.signature.params, given)
        device = devices.emulator(target) if target else devices.for_call(call, self.target)
        counts = (1, 1, 1) if grid is None else parse_grid(grid, lambda: self.signature.named(given))
        return self._request(call, self._options(given, keywords), counts, device)

    def variants(self, arguments: tuple[Argument, ...], options: Options, target: str) -> Variants:
        if not all(read.holds() for read in self.reads):
            with COMPILING:
                self.forget()
        options = fitted(options, target)
        key = tuple(map(_key, arguments)), options, target
        if (variants := self._variants.get(key)) is None:
            with COMPILING:
                reads = [*setting_reads(), Read.now(getattr, WatchedModule, "patches")]
                recipe = self.source.recipe(arguments, options, target, reads)
                relauncher = functools.partial(Relauncher, self.source, arguments, options, target)
                compiling = functools.partial(hooks.compiling, self.source, arguments, options)
                variants = Variants(recipe, options, target, functools.cache(relauncher), compiling)
                variants = self.source.made.setdefault((key, recipe.digest, settings.verify()), variants)
                self._watch(reads)
                self._variants[key] = variants
        return variants

    def forget(self) -> None:
        """Start afresh, since a setting or something that a compile read has changed."""
        self._variants: dict[Any, Variants] = {}
        self.reads: list[Read] = []
        self._compared: dict[int, set[int]] = {}  # by the binder: `Questions.storages`, in parameters
        self.retire_binder()

    def retire_binder(self) -> None:
        """Have the next launch make another. A `kernel[grid]` that was kept goes the slow way from now on."""
        if self.memo is not None:
            self.memo.retire()
        self.launch = self._without_binder

    def _watch(self, reads: list[Read]) -> None:
        """Have every launch check that these still hold."""
        if len(self.reads) > len(reads) + _MOST_READS:
            self.forget()
        if len(reads := distinct([*self.reads, *reads])) > len(self.reads):
            self.reads = reads
            self.retire_binder()

    def _without_binder(self, grid: Any, /, *args: Any, **kwargs: Any) -> CompiledKernel:
        signature = self.signature
        if not self._variants:  # the reads to check are not known yet, so a binder would not last
            given, keywords = signature.bind(args, kwargs)
            return self._slowly(None, grid, given, (), keywords, None)
        if self.launch == self._without_binder:  # if not, this `kernel[grid]` was kept from earlier
            run_time = [p.num for p in signature.params if not (p.is_constexpr or p.name in _SHARED_OPTIONS)]
            memo = Memo(run_time, self._compared)
            knobs.launchers.add(self)
            slow = functools.partial(self._slowly, memo)
            self.launch, self.memo = (
                binder.make_binder(signature, self.keywords, self.reads, memo, slow),
                memo,
            )
        return self.launch(grid, *args, **kwargs)

    def _options(self, given: Sequence[Any], keywords: dict[str, Any]) -> Options:
        names = self.signature.names
        shared = {name: given[names.index(name)] for name in _SHARED_OPTIONS if name in names}
        return parse_options(self.source.name, {"debug": self.source.debug, **shared, **keywords})

    def _request(self, call: Call, options: Options, grid: Grid, device: Device) -> Request:
        options = options if device.writes_maps else options._replace(writes_maps=False)
        variants = self.variants(self.source.specialise(call), options, device.target)
        answers = variants.answer(call.values, grid if all(grid) else (1, 1, 1), call.tensors)
        return Request(variants, answers, device)

    def _slowly(
        self,
        memo: Memo | None,
        grid: Any,
        given: Sequence[Any],
        extra: Sequence[Any],
        keywords: dict[str, Any],
        key: Any,
    ) -> CompiledKernel:
        """Launch, and spare later launches like the one with this `key`, if that can be done."""
        self.signature.check(given, extra)
        stream = keywords.pop("_stream", None)
        for hook in self.source.pre_run_hooks:
            hook(*given, **{name: value for name, value in keywords.items() if value is not None})
        call = Call(self.source.name, self.signature.params, given, stream)
        counts = parse_grid(grid, lambda: self.signature.named(given))
        options = self._options(given, keywords)
        request = self._request(call, options, counts, devices.for_call(call, self.target))
        if is_hooked := hooks.watch_launches():
            with hooks.launching(self.source, request, call.stream, counts, self.signature.named(given)):
                self._run(request, call, counts)
        else:
            self._run(request, call, counts)
        watched = is_hooked or self.source.pre_run_hooks or recording.is_active()
        if self._key_describes(given, call) and memo is not None and key is not None and not watched:
            self._remember(memo, key, call, request)
        return request.kernel()

    def _run(self, request: Request, call: Call, grid: Grid) -> None:
        recording.note(kernel := request.kernel())
        numbers = call.numbers(self.signature.names) if recording.is_active() else None
        if recording.is_active() and not request.device.is_gpu and kernel.target in NVIDIA_TARGETS:
            # The report is to be on code that cannot run here; the program still needs its results.
            request = self._request(call, kernel.options, grid, devices.emulator(AMD_TARGETS[0]))
        program = request.kernel().program(request.device)
        counters = program.launch(grid, call) if all(grid) else None
        if recording.is_active():
            unspecialized = tuple(param.name for param in self.signature.params if param.do_not_specialize)
            counters = counters if request.kernel() is kernel else None
            recording.note(kernel, recording.Launch(grid, counters, numbers, unspecialized))

    def _remember(self, memo: Memo, key: Any, call: Call, request: Request) -> None:
        if memo.is_retired:
            return
        variants, _, device = request
        places = tuple(map(self.signature.names.index, call.names))
        needed = {places[n]: {places[m] for m in moves} for n, moves in variants.questions.storages.items()}
        if all(n in memo.compared and moves <= memo.compared[n] for n, moves in needed.items()):
            run_time = (p.num for p in self.signature.params if not p.is_constexpr)
            passed = tuple(places.index(num) if num in places else None for num in run_time)
            descriptors = {n: each for n, each in enumerate(call.values) if isinstance(each, DescriptorValue)}
            overlaps = variants.overlaps(call.values, call.tensors)
            memo.register(key, Family(variants, device, places, passed, overlaps, descriptors, call.stream))
        else:  # this binder's keys say too little
            known = self._compared
            self._compared = known | {n: moves.union(known.get(n, ())) for n, moves in needed.items()}
            self.retire_binder()

    def _key_describes(self, given: Sequence[Any], call: Call) -> bool:
        """Whether the binder's key holds all that matters of this call."""
        classes = set(map(type, call.tensors.values()))
        if not classes or not all(getattr(tensor, "is_cuda", False) for tensor in call.tensors.values()):
            return False
        known = PLAIN | {float, TensorDescriptor} | binder.tensor_types
        binder.tensor_types.update(classes)  # for the next key, if this one was made without them
        # Questions are answered from the key, which would hold 2 or 0.5 where the kernel gets True.
        return all(
            type(value) is bool if param.is_boolean else type(value) in known
            for param, value in zip(self.signature.params, given, strict=True)
            if not param.is_constexpr
        )


class Relauncher(Launcher):
    """A compiled kernel's. Its options and target stay, but other arguments may need another variant."""

    keywords = ("_stream",)

    def __init__(
        self, source: Source, arguments: tuple[Argument, ...], options: Options, target: str
    ) -> None:
        super().__init__(source)
        self.options, self.target = options, target
        self._constants = {
            param.num: argument.value
            for param, argument in zip(source.params, arguments, strict=True)
            if param.is_constexpr and isinstance(argument, Constant)
        }
        self._is_coarse = all(is_coarse(argument) for argument in flattened(arguments))
        self._count = len(arguments)
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        params = [p._replace(kind=kind, default=self._constants.get(p.num, p.default)) for p in source.params]
        self.signature = Signature(source.name, params)

    def __call__(self, grid: Any, /, *args: Any, stream: Any = None, **kwargs: Any) -> CompiledKernel:
        """The run-time arguments come with or without the constants between them."""
        if len(args) + len(self._constants) <= self._count:
            for num, value in self._constants.items():
                if num < len(args):
                    args = (*args[:num], value, *args[num:])
        return self.launch(grid, *args, _stream=getattr(stream, "cuda_stream", stream), **kwargs)

    def _options(self, given: Sequence[Any], keywords: dict[str, Any]) -> Options:
        for name in keywords:
            raise LaunchError(
                f"`{name}` is no parameter of `{self.source.name}`, whose options are compiled in"
            )
        return self.options

    def _key_describes(self, given: Sequence[Any], call: Call) -> bool:
        return super()._key_describes(given, call) and self._is_coarse


def _key(argument: Argument) -> Any:
    if isinstance(argument, Constant):
        return type(argument.value), exact(argument.value)
    if isinstance(argument, Group):
        return argument.fields, tuple(map(_key, argument.items))
    return argument

"""`@autotune` and `@heuristics`: choosing a kernel's compile-time parameters at each launch.

On a GPU, every configuration is compiled, in parallel, and timed. The emulator's time says nothing about a
card's, so there the first configuration that fits is used. With WAVETILE_CHECK_CONFIGS set, it runs them all,
so that a fault in any of them is found. For `explain` it tries each on a sample of the blocks, to be ranked.

The attributes of these classes are Triton's, since libraries subclass them.
"""

from __future__ import annotations

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from wavetile.hardware import AMD_TARGETS
from wavetile.support import locks, settings
from wavetile.support.errors import (
    CompilationError,
    CompileTimeAssertionFailure,
    OutOfResources,
    WavetileError,
)

from . import devices, knobs
from .call import memory
from .devices.device import Device
from .errors import LaunchError, RefusedPtx
from .jit import JITFunction, KernelInterface, Request
from .kernels import recording
from .tensors import unwrapped

_UNFIT = (OutOfResources, CompileTimeAssertionFailure, RefusedPtx)  # these rule out only a configuration
_CONFIG_OPTIONS = ("num_warps", "num_ctas", "num_stages", "maxnreg", "ir_override")
_SAMPLE = 8  # the blocks by which `explain` judges a configuration
_type_name = functools.cache(str)  # libraries build the same keys, to fill `Autotuner.cache` themselves

Key = tuple[Any, ...]  # the arguments that a choice depends on, then the types of the tensors


class Config:
    """Values for a kernel's compile-time parameters, with launch options."""

    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[dict[str, Any]], Any] | None = None,
        ir_override: str | None = None,
    ) -> None:
        self.kwargs = kwargs
        self.num_warps, self.num_stages, self.num_ctas = num_warps, num_stages, num_ctas
        self.maxnreg, self.pre_hook, self.ir_override = maxnreg, pre_hook, ir_override

    def all_kwargs(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in _CONFIG_OPTIONS}
        return self.kwargs | {name: value for name, value in options.items() if value is not None}

    def __repr__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Config):
            return False
        return self.pre_hook == other.pre_hook and self.all_kwargs() == other.all_kwargs()

    def __hash__(self) -> int:
        return hash((frozenset(map(repr, self.all_kwargs().items())), self.pre_hook))


class Wrapper(KernelInterface):
    """A kernel that adds keywords to each launch of the one inside it."""

    def __init__(self, fn: Any, arg_names: Sequence[str]) -> None:
        self.fn, self.arg_names = fn, arg_names
        self.base_fn = fn
        while hasattr(self.base_fn, "fn"):
            self.base_fn = self.base_fn.fn
        self.__name__, self.__doc__ = self.base_fn.__name__, self.base_fn.__doc__

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.arg_names, args, strict=False), **kwargs)

    def keywords(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """`kwargs` with what this wrapper would add, if it could not run anything to decide."""
        raise NotImplementedError


class Heuristics(Wrapper):
    def __init__(self, fn: Any, arg_names: Sequence[str], values: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(fn, arg_names)
        self.values = values

    def keywords(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        named, kwargs = self.named(args, kwargs), dict(kwargs)
        for name, heuristic in self.values.items():
            named[name] = kwargs[name] = heuristic(named)
        return kwargs

    def run(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn.run(*args, **self.keywords(args, kwargs))

    def compile(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn.compile(*args, **self.keywords(args, kwargs))


class Autotuner(Wrapper):
    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Sequence[Config],
        key: Sequence[str],
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Callable[..., Any] | None = None,
        post_hook: Callable[..., Any] | None = None,
        prune_configs_by: Mapping[str, Any] | None = None,
        warmup: int | None = None,
        rep: int | None = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool = False,
    ) -> None:
        super().__init__(fn, arg_names)
        self.configs, self.keys = list(configs) or [Config({})], key
        if not all(hasattr(config, "all_kwargs") for config in self.configs):
            raise LaunchError(f"each configuration of `{self.__name__}` must be a `Config`")
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.restore_copies: dict[str, list[Any]] = {}
        self.user_defined_pre_hook, self.user_defined_post_hook = bool(pre_hook), bool(post_hook)
        self.pre_hook, self.post_hook = pre_hook or self._save, post_hook or self._restore
        pruning = prune_configs_by or {}
        self.early_config_prune = pruning.get("early_config_prune")
        self.perf_model = pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)
        self.num_warmups, self.num_reps, self.use_cuda_graph = warmup, rep, use_cuda_graph
        self.do_bench = do_bench or self._default_bench
        self.cache_results = cache_results
        self.cache: dict[Key, Config] = {}
        self.configs_timings: dict[Config, Any] = {}
        self.nargs: dict[str, Any] = {}
        self._tuning = locks.lock()
        self._fitted: list[int] = []  # the launch for which `_bench` last found a configuration
        # Choices in `cache` that were not timed: the emulator that each holds for, or None after a warm-up.
        self._untimed: dict[Key, Device | None] = {}

    def run(self, *args: Any, **kwargs: Any) -> Any:
        config = self.configs[0]
        if len(self.configs) > 1:
            named = self.named(args, kwargs)
            types = [_type_name(value.dtype) for value in named.values() if hasattr(value, "dtype")]
            key = (*[named[name] for name in self.keys if name in named], *types)
            if not self._has_chosen(key, args, kwargs):
                with self._tuning:
                    if not self._has_chosen(key, args, kwargs):
                        self._choose(key, args, kwargs)
            config = self.cache[key]
        self.best_config = config
        keywords = self._with(config, kwargs)
        if config.pre_hook:
            config.pre_hook(self.named(args, keywords))
        return self.fn.run(*args, **keywords)

    def warmup(self, *args: Any, **kwargs: Any) -> list[Any]:
        return [
            self.fn.warmup(*args, **self._with(config, kwargs)) for config in self._candidates(args, kwargs)
        ]

    def compile(self, *args: Any, **kwargs: Any) -> Any:
        """The first configuration that fits, as on the emulator."""
        configs = self._candidates(args, kwargs)
        for config in configs:
            with contextlib.suppress(*_UNFIT):
                return self.fn.compile(*args, **self._with(config, kwargs))
        return self.fn.compile(*args, **self._with(configs[0], kwargs))  # for its error

    def keywords(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        return self._with(self._candidates(args, kwargs)[0], kwargs)

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        configs = self.configs
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs))
            if not configs:
                raise LaunchError(f"`early_config_prune` left `{self.__name__}` no configuration")
        if model := self.perf_model:
            keep = self.configs_top_k
            keep = max(1, int(len(configs) * keep)) if isinstance(keep, float) else keep
            ranked = sorted(configs, key=lambda config: model(**self.nargs, **self._with(config, kwargs)))
            configs = ranked[:keep]
        return configs

    def _candidates(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Config]:
        with self._tuning:
            self.nargs = self.named(args, {})
            try:
                return self.prune_configs(kwargs)
            finally:
                self.nargs = {}  # or it would keep the tensors alive

    def _with(self, config: Config, kwargs: dict[str, Any]) -> dict[str, Any]:
        if not kwargs.keys().isdisjoint(config.kwargs):
            both = ", ".join(sorted(kwargs.keys() & config.kwargs.keys()))
            raise LaunchError(f"`{self.__name__}` autotunes {both}, so a launch must not give it too")
        return kwargs | config.all_kwargs()

    def _has_chosen(self, key: Key, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        try:
            if key not in self.cache:
                return False
        except TypeError as error:
            message = f"the key of `{self.__name__}` names an argument that cannot be a key: {error}"
            raise LaunchError(message) from None
        if self._untimed and key in self._untimed:
            return self._untimed[key] is self._device(args, kwargs)
        return True

    def _choose(self, key: Key, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        configs = self._candidates(args, kwargs)
        several = len(configs) > 1
        device, is_warmup = self._device(args, kwargs), kwargs.get("warmup")
        if device.is_gpu and not is_warmup:
            chosen = self._fastest(key, configs, device, args, kwargs) if several else configs[0]
            self._untimed.pop(key, None)
        else:
            fitting = self._fitting(configs, args, kwargs) if several else iter(configs)
            chosen = next(fitting)
            if settings.check_all_configs() and not is_warmup:
                for config in fitting:
                    with memory.preserved((*args, *kwargs.values())):
                        self._trial(config, args, kwargs)
            if several and not is_warmup and device.target in AMD_TARGETS:
                self._record_trials(configs, args, kwargs)
            self._untimed[key] = None if is_warmup else device
        if not is_warmup:  # as in Triton, the launch that chooses starts from zeros, with or without trials
            self.pre_hook(self.named(args, self._with(chosen, kwargs)), reset_only=True)
        self.cache[key] = chosen

    def _record_trials(self, configs: list[Config], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        """A configuration that fails is only counted, since the program does not run it."""
        outer, named, trials = recording.current(), self.named(args, kwargs), []
        if not outer or not outer.ranks(self.__name__):
            return
        for config in configs:
            with (
                contextlib.suppress(WavetileError),
                recording.record(outer.sample or _SAMPLE) as inner,
                memory.preserved((*args, *kwargs.values())),
            ):
                self._trial(config, args, kwargs)
                for kernel, launches in inner.kernels.items():
                    if kernel.binary.name == self.__name__ and launches and launches[-1].counters:
                        trials.append((config.all_kwargs(), kernel, launches[-1]))
        if trials:
            key = {name: named[name] for name in self.keys if name in named}
            tuning = recording.Tuning(key, trials, len(configs) - len(trials))
            outer.tunings.setdefault(trials[0][1], []).append(tuning)

    def _device(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Device:
        """The launch itself checks that the tensors agree."""
        tensors = list(memory.tensors_in((*args, *kwargs.values())))
        on_gpu = next((tensor for tensor in tensors if getattr(tensor, "is_cuda", False)), None)
        if on_gpu is not None:
            return devices.open_gpu(on_gpu.device.index)
        return devices.emulator() if tensors else devices.default()

    def _fitting(
        self, configs: list[Config], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Iterator[Config]:
        """The configurations that compile, in order. If none does, the first one's error is raised.

        No error is kept until then, since its traceback would keep the tensors alive.
        """
        unfit = 0
        for config in configs:
            try:
                self._warm_up(config, args, kwargs)
            except _UNFIT:
                unfit += 1
            else:
                yield config
        if unfit == len(configs):
            self._warm_up(configs[0], args, kwargs)

    def _warm_up(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        keywords = self._with(config, kwargs)
        if config.pre_hook:
            config.pre_hook(self.named(args, keywords))
        self.fn.run(*args, **keywords | {"warmup": True})

    def _trial(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        keywords = self._with(config, kwargs)
        named = self.named(args, keywords)
        if config.pre_hook:
            config.pre_hook(named)
        self.pre_hook(named)
        try:
            self.fn.run(*args, **keywords)
        except Exception as error:
            self.post_hook(named, exception=error)
            error.add_note(f"while autotuning, with {config}")
            raise
        self.post_hook(named, exception=None)

    def _fastest(
        self,
        key: Key,
        configs: list[Config],
        device: Device,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Config:
        from .parallel import compile_all, progress
        from .tuning_results import TuningResult

        stored = None
        if self.cache_results or knobs.autotuning.cache or settings.flag("TRITON_CACHE_AUTOTUNING"):
            stored = TuningResult(self._kernel(), key, [config.all_kwargs() for config in configs], device)
        timings = stored.load() if stored else None
        is_stored = timings is not None
        if timings is None:
            started = time.perf_counter()
            compile_all(self._requests(configs, args, kwargs))
            timings = [
                self._time(config, args, kwargs) for config in progress(configs, f"tuning {self.__name__}")
            ]
            self.bench_time = time.perf_counter() - started
            if all(math.isinf(timing[0]) for timing in timings):
                return configs[0]  # whose launch will say what is wrong
            if stored:
                stored.store(timings)
        self.configs_timings = dict(zip(configs, timings, strict=True))
        best = min(configs, key=self.configs_timings.__getitem__)
        if listener := knobs.autotuning.listener:
            outcome = {"best_config": best, "configs_timings": self.configs_timings, "cache_hit": is_stored}
            listener(fn=self._kernel(), key=key, duration=None if is_stored else self.bench_time, **outcome)
        if knobs.autotuning.print or settings.flag("TRITON_PRINT_AUTOTUNING"):
            print(f"Autotuning `{self.__name__}` for {key} chose {best}")
        return best

    def _kernel(self) -> JITFunction:
        kernel = self.fn
        while not isinstance(kernel, JITFunction):
            kernel = kernel.fn
        return kernel

    def _requests(self, configs: list[Config], args: Sequence[Any], kwargs: dict[str, Any]) -> list[Request]:
        """What the trials will compile, as far as can be told. Errors are left for the trials to meet."""
        requests = []
        for config in configs:
            kernel, keywords = self.fn, self._with(config, kwargs)
            if config.pre_hook:
                config.pre_hook(self.named(args, keywords))
            while isinstance(kernel, Wrapper):
                kernel, keywords = kernel.fn, kernel.keywords(args, keywords)
            if isinstance(kernel, JITFunction):
                grid = keywords.pop("grid")
                del keywords["warmup"]
                with contextlib.suppress(CompilationError):
                    requests.append(kernel.request(args, keywords, grid))
        return requests

    def _time(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> list[float]:
        try:
            timing = self.do_bench(lambda: self._trial(config, args, kwargs), quantiles=(0.5, 0.2, 0.8))
        except _UNFIT:
            return [math.inf]
        return list(map(float, timing)) if isinstance(timing, Sequence) else [float(timing)]

    def _bench(self, *args: Any, config: Config, **kwargs: Any) -> list[float]:
        """For subclasses that choose by themselves. On the emulator, the first that fits wins."""
        if self._device(args, kwargs).is_gpu:
            return (self._time(config, args, kwargs) * 3)[:3]
        choice = list(map(id, (self.nargs, *args, *kwargs.values())))
        if self._fitted == choice:
            return [2.0] * 3  # not worth compiling
        try:
            next(self._fitting([config], args, kwargs))
        except _UNFIT:
            return [math.inf] * 3
        self._fitted = choice
        return [1.0] * 3

    def _default_bench(self, fn: Callable[[], Any], quantiles: Sequence[float]) -> Any:
        from wavetile import testing

        if self.use_cuda_graph:
            return testing.do_bench_cudagraph(fn, self.num_reps or 20, quantiles=quantiles)
        return testing.do_bench(fn, self.num_warmups or 25, self.num_reps or 100, quantiles=quantiles)

    def _tensors(self, named: dict[str, Any], name: str) -> list[Any]:
        """Those in one argument, which may be a tuple, a descriptor, or an optional one that is absent."""
        if name not in self.arg_names:
            raise LaunchError(f"`{self.__name__}` has no parameter `{name}` to reset or restore")
        return [unwrapped(tensor) for tensor in memory.tensors_in([named.get(name)])]

    def _save(self, named: dict[str, Any], reset_only: bool = False) -> None:
        for name in self.reset_to_zero:
            for tensor in self._tensors(named, name):
                memory.overwrite(tensor, 0)
        if not reset_only:
            self.restore_copies = {
                name: list(map(memory.copied, self._tensors(named, name))) for name in self.restore_value
            }

    def _restore(self, named: dict[str, Any], exception: Exception | None) -> None:
        for name, copies in self.restore_copies.items():
            for tensor, copy in zip(self._tensors(named, name), copies, strict=True):
                memory.overwrite(tensor, copy)
        self.restore_copies = {}


def autotune(
    configs: Sequence[Config],
    key: Sequence[str],
    prune_configs_by: Mapping[str, Any] | None = None,
    reset_to_zero: Sequence[str] | None = None,
    restore_value: Sequence[str] | None = None,
    pre_hook: Callable[..., Any] | None = None,
    post_hook: Callable[..., Any] | None = None,
    warmup: int | None = None,
    rep: int | None = None,
    use_cuda_graph: bool = False,
    do_bench: Callable[..., Any] | None = None,
    cache_results: bool = False,
) -> Callable[[Any], Autotuner]:
    """Choose among `configs` for each new value of the arguments that `key` names, and each new type."""
    options = dict(locals())  # the signature is spelt out because libraries inspect it
    return lambda fn: Autotuner(fn, _arg_names(fn, "autotune"), **options)


def heuristics(values: Mapping[str, Callable[[dict[str, Any]], Any]]) -> Callable[[Any], Heuristics]:
    """Compute parameters from the other arguments, which each function gets by name."""
    return lambda fn: Heuristics(fn, _arg_names(fn, "heuristics"), values)


def _arg_names(kernel: Any, decorator: str) -> Sequence[str]:
    if not hasattr(kernel, "arg_names"):
        raise LaunchError(f"`@{decorator}` takes a kernel: put `@jit` below it")
    return kernel.arg_names

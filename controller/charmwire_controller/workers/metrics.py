"""Prometheus metrics. The only names in labels are models' and applications', and their series go when they do."""

import asyncio
import collections
import contextlib
import dataclasses
import functools
import hmac
import logging
from collections.abc import Callable, Coroutine, Iterator, Sequence
from typing import Any, NoReturn

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from charmwire.charm.hooks import hook_name
from charmwire.errors import CharmwireError, Refused
from charmwire.v1.events_pb2 import Event, JournalEntry
from charmwire.v1.records_pb2 import Machine, Model, Unit
from charmwire.v1.steps_pb2 import Step
from charmwire.version import __version__
from charmwire_controller.db.database import Database
from charmwire_controller.db.history import Tail
from charmwire_controller.feed import AgentFeed
from charmwire_controller.store.base import Store
from charmwire_controller.views import workload
from charmwire_controller.views.health import Counts, Health
from charmwire_host import builds, ports
from charmwire_host.home import METRICS_OFF, ControllerDir
from charmwire_host.supervision import supervise

logger = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_QUICK = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_SLOW = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600)
_KINDS = tuple(hook_name(kind) for kind in Step.Kind.values())
_SCRAPE_TIMEOUT = 8.0
_SIZE_TIMEOUT = 2.0
# How often the loop is asked for a turn. A stall is measured to within this.
_TICK = 0.1
_RECENT_WRITES = 2000
# The journals are read this often, and at each scrape.
_JOURNAL_PAUSE = 2.0
_MODEL_GAUGES = {
    "application_units": ("Units, by their workload status.", ("model", "application", "status")),
    "withdrawn_units": ("Units with a tied value that is withdrawn.", ("model", "application")),
    "paused_units": ("Units that are paused at a breakpoint.", ("model",)),
    "lost_machines": ("Machines whose agent is lost.", ("model",)),
    "failed_machines": ("Machines that their provider could not start.", ("model",)),
}


@functools.lru_cache(maxsize=1024)
def kind_of(hook: str) -> str:
    """Such as "relation-changed", without the endpoint's or the storage's name."""
    return hook if hook in _KINDS else next((kind for kind in _KINDS if hook.endswith(f"-{kind}")), "other")


def listen(directory: ControllerDir, registry: prometheus.CollectorRegistry) -> str:
    """Serve the registry until the process ends, and return what goes before /metrics in its URL, if it has one."""
    config = directory.config()
    if config.metrics == METRICS_OFF:
        return ""
    if config.metrics:
        host, _, port = config.metrics.rpartition(":")
        try:
            prometheus.start_http_server(int(port), host.strip("[]"), registry)
        except OSError as error:
            if directory.fresh.exists():
                raise Refused(f"cannot serve metrics at {config.metrics}: {error.strerror}; choose another") from None
            logger.error("cannot serve metrics at %s, and goes on without: %s", config.metrics, error)
            return ""
        return config.metrics
    chosen = config.metrics_port
    while True:
        with contextlib.suppress(OSError):
            if chosen:
                server, _ = prometheus.start_http_server(chosen, _LOOPBACK, registry)
                break
        chosen = ports.pick(_LOOPBACK, avoid=[config.port])
    if chosen != config.metrics_port:
        with contextlib.suppress(OSError):  # With a full disk, the next start chooses again.
            directory.save_config(dataclasses.replace(directory.config(), metrics_port=chosen))
    # Every local machine's charm reaches loopback, and is not to learn the other models' names there.
    folder = "/" + hmac.new(directory.secrets_key.read_bytes(), b"charmwire metrics", "sha256").hexdigest()[:32]
    whole, nameless = prometheus.make_wsgi_app(registry), prometheus.make_wsgi_app(_Nameless(registry))

    def serve(environ: Any, start_response: Any) -> Any:
        knows_path = hmac.compare_digest(environ["PATH_INFO"].encode(), f"{folder}/metrics".encode())
        return (whole if knows_path else nameless)(environ, start_response)

    server.set_app(serve)
    return f"{_LOOPBACK}:{chosen}{folder}"


class _Nameless(prometheus.CollectorRegistry):
    """Another registry, less the series that name a model."""

    def __init__(self, whole: prometheus.CollectorRegistry) -> None:
        super().__init__()
        self._whole = whole

    def collect(self) -> list[Metric]:
        return [each for each in self._whole.collect() if each.name.removeprefix("charmwire_") not in _MODEL_GAUGES]


def model_gauges(models: Sequence[tuple[str, Counts]]) -> list[Metric]:
    """Zeros are exported too, so that a series is absent only when its subject is."""
    # A model that is being destroyed may share its name with a new one, and a scrape must not repeat a series.
    values: dict[str, collections.Counter[tuple[str, ...]]] = {name: collections.Counter() for name in _MODEL_GAUGES}
    for model, counts in models:
        values["lost_machines"][model,] += counts.lost_machines
        values["failed_machines"][model,] += counts.failed_machines
        values["paused_units"][model,] += counts.paused
        for application, states in counts.units.items():
            values["withdrawn_units"][model, application] += counts.withdrawn.get(application, 0)
            for status in workload.STATES:
                values["application_units"][model, application, status] += states.get(status, 0)
    families: list[Metric] = []
    for name, (text, labels) in _MODEL_GAUGES.items():
        families.append(family := GaugeMetricFamily(f"charmwire_{name}", text, labels=labels))
        for series, value in values[name].items():
            family.add_metric(series, value)
    return families


class _BeforeScrape(Collector):
    """Brings the metrics that are registered after it up to date, as far as the store allows."""

    def __init__(self, update: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._update = update
        self._loop = asyncio.get_running_loop()

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> list[Metric]:
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(self._update(), self._loop).result(_SIZE_TIMEOUT)
        return []


class Metrics(Collector):
    """Hooks are counted from the journal as it arrives. All else is worked out only when somebody asks."""

    def __init__(
        self, database: Database, feed: AgentFeed, health: Health, store: Store, registry: prometheus.CollectorRegistry
    ) -> None:
        self._database = database
        self._feed = feed
        self._health = health
        self._store = store
        self._journals: Tail[JournalEntry] | None = None
        # The times of the latest journal entries that wrote relation data, by id.
        self._writes: collections.OrderedDict[str, float] = collections.OrderedDict()
        self._registry = registry
        self._loop = asyncio.get_running_loop()
        registry.register(_BeforeScrape(self._catch_up))
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        prometheus.ProcessCollector(registry=registry)
        prometheus.Info("charmwire_build", "The build that runs.", registry=registry).info(
            {"version": __version__, "build": builds.running_name()}
        )
        self._hooks = prometheus.Counter(
            "charmwire_hooks", "Hooks that have ended.", ["hook", "outcome"], registry=registry
        )
        self._durations = prometheus.Histogram(
            "charmwire_hook_duration_seconds", "How long hooks ran.", ["hook"], buckets=_SLOW, registry=registry
        )
        self._wakes = prometheus.Histogram(
            "charmwire_wake_latency_seconds",
            "From a write of relation data to the start of the hook that it made due.",
            buckets=_QUICK,
            registry=registry,
        )
        self._commits = prometheus.Histogram(
            "charmwire_store_latency_seconds",
            "How long this controller's transactions took in the store.",
            buckets=_QUICK,
            registry=registry,
        )
        self._stalls = prometheus.Histogram(
            "charmwire_loop_stall_seconds",
            "How late the event loop was, sampled ten times a second.",
            buckets=_QUICK,
            registry=registry,
        )
        self._longest_stall = prometheus.Gauge(
            "charmwire_loop_longest_stall_seconds",
            "The longest that the event loop, and so every model, has been held up since the start.",
            registry=registry,
        )

    async def run(self) -> NoReturn:
        """Call it once the store has been read, so that the journal of earlier runs is not counted."""
        self._registry.register(self)
        database = self._database
        database.time_commits(self._commits.observe)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(supervise("hook metrics", self._follow_journals), name="hook metrics")
            await self._watch_loop()

    async def _watch_loop(self) -> NoReturn:
        longest = 0.0
        while True:
            due = self._loop.time() + _TICK
            await asyncio.sleep(_TICK)
            stall = max(self._loop.time() - due, 0)
            longest = max(longest, stall)
            self._stalls.observe(stall)
            self._longest_stall.set(longest)

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> list[Metric]:
        """The server's thread calls this, and the records belong to the event loop."""
        gauges, models = asyncio.run_coroutine_threadsafe(self._read(), self._loop).result(_SCRAPE_TIMEOUT)
        return [*gauges, *model_gauges(models)]

    async def _read(self) -> tuple[list[Metric], list[tuple[str, Counts]]]:
        found = filter(None, [self._database.partition(uuid).get(Model, "model") for uuid in self._database.models()])
        models = [(model.name, await self._health.counts(model.uuid)) for model in found]
        return await self._gauges(), models

    async def _follow_journals(self) -> None:
        async with self._database.history.tail(JournalEntry) as self._journals:
            while True:
                await self._journals.has_news.wait()
                await asyncio.sleep(_JOURNAL_PAUSE)
                await self._catch_up()

    async def _catch_up(self) -> None:
        with contextlib.suppress(CharmwireError):  # What could not be read is counted next time.
            if self._journals:
                await self._journals.take(self._count_entries)

    def _count_entries(self, entries: Sequence[JournalEntry]) -> None:
        for entry in entries:
            for event in entry.events:
                if event.HasField("bag_changed"):
                    self._writes[entry.id] = entry.time
                elif event.hook:
                    self._count(event.time or entry.time, event)
            if len(self._writes) > _RECENT_WRITES:
                self._writes.popitem(last=False)

    def _count(self, time: float, event: Event) -> None:
        hook = kind_of(event.hook)
        match event.WhichOneof("kind"):
            case "hook_started" if hook == "relation-changed":
                if (written := self._writes.get(event.hook_started.trigger.entry)) is not None:
                    self._wakes.observe(max(time - written, 0))
            case "hook_finished" if event.hook_finished.skipped:
                self._hooks.labels(hook, "skipped").inc()
            case "hook_finished":
                self._hooks.labels(hook, "succeeded").inc()
                self._durations.labels(hook).observe(event.hook_finished.duration)
            case "hook_failed":
                self._hooks.labels(hook, "interrupted" if event.hook_failed.interrupted else "failed").inc()
                self._durations.labels(hook).observe(event.hook_failed.duration)

    async def _gauges(self) -> list[Metric]:
        gauges: list[Metric] = [
            GaugeMetricFamily(f"charmwire_{name}", text, value) for name, text, value in self._counts()
        ]
        with contextlib.suppress(CharmwireError, TimeoutError):
            size = await asyncio.wait_for(self._store.size(), _SIZE_TIMEOUT)
            gauges.append(GaugeMetricFamily("charmwire_store_size_bytes", "The size of the store's file.", size.total))
            gauges.append(GaugeMetricFamily("charmwire_store_used_bytes", "The part of it in use.", size.in_use))
        return gauges

    def _counts(self) -> Iterator[tuple[str, str, int]]:
        database = self._database
        models = [database.partition(model) for model in database.models()]
        connected = {(each.model, each.machine) for each in self._feed.sessions() if not each.ended}
        yield "store_available", "Whether the store answers.", int(database.available_since is not None)
        yield "connected_agents", "Agents with a stream to this controller.", len(connected)
        yield "models", "Models.", len(models)
        yield "machines", "Machines of all models.", sum(state.count(Machine) for state in models)
        yield "units", "Units of all models.", sum(state.count(Unit) for state in models)

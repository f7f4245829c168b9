"""The fixture `softib_fabric`, which gives a test a fabric of its own, and fails it on a hazard."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import pytest

from softib import Fabric, LogEntry


@dataclass
class _Hazards:
    fabric: Fabric
    reported: set[LogEntry] = field(default_factory=set)

    def fail_on_new(self) -> None:
        new = [hazard for hazard in self.fabric.hazards() if hazard not in self.reported]
        self.reported.update(new)
        if new:
            pytest.fail("\n".join(map(str, new)), pytrace=False)


_HAZARDS = pytest.StashKey[_Hazards]()
_ItemHook = Callable[[pytest.Item], None]
# Older versions of pluggy give this decorator no type.
_after_other_plugins: Callable[[_ItemHook], _ItemHook] = pytest.hookimpl(trylast=True)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--softib-options",
        default="",
        metavar="OPTIONS",
        help="options of `softib run` for every fabric, as in --softib-options='--strict --seed 2'",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "softib(*options): options of `softib run` for this test's fabric")


@pytest.fixture
def softib_fabric(request: pytest.FixtureRequest) -> Iterator[Fabric]:
    """An InfiniBand fabric in software: 16 hosts, unless the marker `softib` gives other options."""
    marker = request.node.get_closest_marker("softib")
    options = shlex.split(request.config.getoption("--softib-options"))
    with Fabric(*options, *(marker.args if marker else ())) as fabric:
        hazards = request.node.stash[_HAZARDS] = _Hazards(fabric)
        yield fabric
        # pytest shows this output if the test has failed.
        for entry in fabric.log():
            if entry.level == "failure":
                print(entry)
        hazards.fail_on_new()


@_after_other_plugins
def pytest_runtest_call(item: pytest.Item) -> None:
    """Runs once the test's body has passed. A hazard that only teardown found would show as an error."""
    if _HAZARDS in item.stash:
        item.stash[_HAZARDS].fail_on_new()

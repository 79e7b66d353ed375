"""The devices that this process can run models on."""

from dataclasses import dataclass

from . import _native


@dataclass(frozen=True)
class Device:
    """A device, or a kind of device of which this machine has none."""

    name: str
    """The name that `load` takes."""
    available: bool
    """Whether it can be used."""
    description: str
    """What it is, or else why it is missing and what to install."""
    target: str | None
    """The most demanding target whose code it runs, if it is available."""
    compute_units: int
    """How many pieces of work it does at once: for a CPU, the default number of threads."""


def devices() -> list[Device]:
    """Lists the devices."""
    return [Device(*fields) for fields in _native.devices()]

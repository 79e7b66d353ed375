"""Another name for `precast.backend`."""

from precast.backend import *  # noqa: F403
from precast.backend import run_model

run = run_model

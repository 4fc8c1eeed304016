"""The save format of maps, agents and policies: arrays and JSON, without pickle."""

from somrl.common.serialisation.archive import SaveFileError, read_archive, write_archive
from somrl.common.serialisation.classes import find_subclass, get_class_name, is_builtin_class
from somrl.common.serialisation.spaces import deserialise_space, serialise_space
from somrl.common.serialisation.state import Stateful, saves

"""Import this before `kafka`: version 1.4.6 has a copy of six that cannot be imported from Python 3.12 on."""

import importlib.metadata
import sys

if importlib.metadata.version("kafka-python") == "1.4.6":
    import six

    sys.modules["kafka.vendor.six"] = six
    sys.modules["kafka.vendor.six.moves"] = six.moves

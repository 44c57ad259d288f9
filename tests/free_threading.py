"""What tests need to know to run on a Python without the GIL."""

import importlib.util
import sysconfig

import pytest

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
NO_WHEEL = ("cykooz_resizer", "ray", "simplejpeg")


def skip_without_wheel(module):
    """For an import that `conftest.py` cannot see fail: at the top of a file, or in a subprocess."""
    if FREE_THREADED and importlib.util.find_spec(module) is None:
        pytest.skip(f"{module} has no wheel for free-threaded Python", allow_module_level=True)

"""Starts recording in a process of `dumpscope record`, as soon as that process has imported torch.

The command copies this file to `sitecustomize.py`, in a folder on `PYTHONPATH`. Any Python may load it, so it uses
no newer syntax.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_OLDEST_PYTHON = (3, 9)


class _AfterTorch:
    """An import hook that leaves the loading to the usual finders."""

    def __init__(self) -> None:
        self._searching = self._has_started = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "torch" or self._searching:
            return None
        from importlib.util import find_spec

        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_record(module: object) -> None:
                load(module)  # type: ignore[arg-type]
                if getattr(module, "__name__", None) == name and not self._has_started:
                    self._has_started = True
                    _record()

            spec.loader.exec_module = load_and_record  # type: ignore[method-assign]
        return spec


def _record() -> None:
    try:
        import json
        from importlib import import_module, util

        if sys.version_info < _OLDEST_PYTHON:
            raise RuntimeError("it needs Python 3.9 or later")
        # By its path, since the program may have changed `sys.path`.
        name = "_dumpscope_recorder"
        spec = util.spec_from_file_location(name, os.path.join(_HERE, name, "__init__.py"))
        assert spec
        sys.modules[name] = util.module_from_spec(spec)
        with open(os.path.join(_HERE, "options.json")) as file:
            options = import_module(name + ".options").Options(**json.load(file))
        import_module(name + ".hooks").Hooks(options)
    except Exception as error:
        sys.stderr.write("dumpscope: this process is not recorded: " + str(error) + "\n")


def _run_hidden_sitecustomize() -> None:
    from importlib import machinery, util

    later = [each for each in sys.path if os.path.basename(os.path.dirname(each)) != ".recorder"]
    spec = machinery.PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterTorch())  # type: ignore[arg-type]
    _run_hidden_sitecustomize()

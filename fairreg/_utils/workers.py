"""Starts a worker process. It imports no library, so that it runs before they are loaded."""

import gc
import importlib
import os
import threading
import time


def start_worker(parent: int, module: str | None = None) -> None:
    """End this process when its `parent` ends, which a killed one cannot see to. Load `module`."""
    if os.getpid() == parent:
        return
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    if module is not None:
        gc.disable()  # The collector would take a good part of the time that importing torch takes.
        importlib.import_module(module)
        gc.freeze()
        gc.enable()


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)

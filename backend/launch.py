"""Entry point of the Label Studio server, with Django settings that no variable can set."""

import gc
import importlib.util
import os
import pkgutil
import sys
import warnings
from pathlib import Path

from django.conf import settings

if __name__ == "__main__":
    # At the default threshold of 2,000, collections take a sixth of the start.
    gc.set_threshold(50_000)
    # Label Studio pins a django-environ that still imports this, which Python 3.14 removed.
    vars(pkgutil).setdefault("find_loader", importlib.util.find_spec)
    from label_studio import server

    sys.path.insert(0, server.LS_PATH)
    os.environ["DJANGO_SETTINGS_MODULE"] = "label_studio.core.settings.label_studio"
    # By default, one of two concurrent submits fails with "database is locked" instead of waiting.
    settings.DATABASES["default"]["OPTIONS"] = {
        "transaction_mode": "IMMEDIATE",
        "timeout": 60,
        "init_command": "PRAGMA journal_mode = WAL",
    }
    settings.TEMPLATES[0]["DIRS"].insert(0, str(Path(__file__).with_name("templates")))
    # The request log would hold the invitation's token, and grow with every poll.
    settings.LOGGING["loggers"] |= {
        "django": {"level": "ERROR"},
        "django.server": {"handlers": [], "level": "CRITICAL"},
    }
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="django")
    server.main()

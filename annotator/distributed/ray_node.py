"""Entry point of a Ray node: Ray's own command line, as `annotator worker` runs it.

In the mode that keeps Ray on loopback, that command line refuses a second node. No public option
lifts the check, so the constant is overridden for the command line alone.
"""

from types import SimpleNamespace

from ray.scripts import scripts

if __name__ == "__main__":
    constants = vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True}
    scripts.ray_constants = SimpleNamespace(**constants)
    scripts.main()

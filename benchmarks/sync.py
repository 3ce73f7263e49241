"""The long stateful test of the sync: python -m benchmarks.sync."""

from pathlib import Path
from tempfile import TemporaryDirectory

import typer

from tests.support.app_process import AppProcess
from tests.support.factories import add_stills, draw_texture
from tests.support.fake_project import patch_predictor
from tests.support.random_actions import RandomActions


def main(actions: int = 2000, seed: int = 1) -> None:
    with TemporaryDirectory() as directory, patch_predictor():
        workspace = AppProcess(
            Path(directory) / "workspace", queue_size=6, read_twice=0.3
        ).workspace
        add_stills(workspace, [draw_texture(index) for index in range(50 + actions // 2)])
        with RandomActions(workspace, seed) as simulation:
            for index, name in enumerate(simulation.sample_actions(actions), start=1):
                simulation.run_action(name)
                if index % 100 == 0 or index == actions:
                    simulation.check_coco_export()
                    print(f"{index} actions: the export equals the model", flush=True)
    print(f"actions: {dict(simulation.action_counts.most_common())}")
    print(
        f"{simulation.check_count} comparisons, no difference; "
        f"{len(simulation.model.get_labels())} frames in the last export"
    )


if __name__ == "__main__":
    typer.run(main)

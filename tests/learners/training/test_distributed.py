import json

import torch
from torch import distributed, multiprocessing, nn

from learners.protocol import Budget, Run
from learners.training.distributed import fork_run_for_rank
from learners.training.loop import TrainingConfig, train


def train_towards_rank_target(rank, directory):
    distributed.init_process_group("gloo", f"file://{directory}/meeting", rank=rank, world_size=2)
    torch.manual_seed(rank)
    network = nn.Linear(1, 1, bias=False)
    with fork_run_for_rank(Run(directory / "run", Budget(1, 80))) as run:
        files = sorted(str(path.relative_to(run.folder)) for path in run.folder.glob("*/*"))
        (directory / f"{rank}.json").write_text(json.dumps([files, run.seed, str(run.folder)]))
        train(
            network,
            lambda _: [],
            lambda n, _: (n.weight - 4 * rank).square().sum(),
            TrainingConfig(0.2, weight_decay=0),
            run,
        )
    (directory / f"{rank}.txt").write_text(str(network.weight.item()))


def test_train_synchronizes_stages_and_weights_across_ranks(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    stage_files = ["coarse/model.onnx", "fine/checkpoint.pt"]
    for name in stage_files:
        (tmp_path / "run" / name).parent.mkdir(parents=True)
        (tmp_path / "run" / name).touch()
    multiprocessing.spawn(train_towards_rank_target, (tmp_path,), nprocs=2)
    runs = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    files, seeds, directories = zip(*runs, strict=True)
    assert files == (stage_files, stage_files)
    assert len(set(seeds)) == len(set(directories)) == 2
    first, second = (float((tmp_path / f"{rank}.txt").read_text()) for rank in (0, 1))
    assert first == second
    assert abs(first - 2) < 0.1

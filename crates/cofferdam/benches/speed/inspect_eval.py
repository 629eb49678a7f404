"""Runs an Inspect task of many samples on one provider, and prints how many seconds it took."""

import sys
import time

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.util import sandbox


@solver
def commands(count: int) -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        for number in range(count):
            result = await sandbox().exec(["sh", "-c", f"echo {number} >>log; wc -l <log"], timeout=60)
        state.output.completion = f"lines: {result.stdout.strip()}"
        return state

    return solve


def main(provider: str, config: str, samples: int, count: int) -> None:
    dataset = [Sample("", target=f"lines: {count}") for _ in range(samples)]
    task = Task(dataset, solver=commands(count), scorer=includes(), sandbox=("docker", config))
    began = time.perf_counter()
    [log] = eval(task, model="mockllm/model", sandbox=(provider, config), display="none")
    assert log.results and log.results.scores[0].metrics["accuracy"].value == 1, log.error
    print(f"\n{time.perf_counter() - began}")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))

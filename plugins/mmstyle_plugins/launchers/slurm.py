"""Running a study's jobs on a Slurm cluster, as a job array, through submitit."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
from loguru import logger

from mmstyle import Stopped, UserError
from mmstyle.contracts import Job, Launcher, LauncherContext
from mmstyle.data import read_json
from mmstyle.recipe import option

_INTERRUPTED = {"PREEMPTED", "TIMEOUT", "NODE_FAIL", "BOOT_FAIL"}  # through no fault of the run
_OVER = {"COMPLETED", "FAILED", "CANCELLED", "OUT_OF_MEMORY", "DEADLINE", "GONE", *_INTERRUPTED}


class Slurm(Launcher):
    """A job array on a Slurm cluster, `--jobs` runs at once. Preempted and timed-out runs go on from a checkpoint."""

    remote = True

    @attrs.frozen
    class Config:
        partition: str = ""  # the partition to submit to; "": the cluster's default
        account: str = ""  # the account that is charged; "": your default
        minutes: int = option(240, 1, 10**6)  # the time limit of one job. A run that needs more is requeued
        cpus: int = option(1, 1, 1024)  # the cores of each job, and its threads unless train.threads says otherwise
        gpus: int = option(0, 0, 1)  # the GPUs of each job; `--device cuda` asks for one too
        memory_gb: float = option(0.0, 0, 10**6)  # the memory of each job; 0: the cluster's default
        requeues: int = option(10, 0, 10**6)  # how often a run may be started again after a time limit
        warning_seconds: int = option(120, 1, 65_535)  # how long before its time limit a run saves and is requeued
        setup: tuple[str, ...] = ()  # shell lines that each job runs first, such as "module load cuda"
        sbatch: dict[str, str] = attrs.field(factory=dict)  # further options of sbatch, such as { qos = "long" }
        array_size: int = option(1000, 1, 10**6)  # the most jobs in the queue at once, for a cluster that limits it
        poll_seconds: float = option(30.0, 0.1, 3600)  # the time between calls of squeue

    def __init__(self, config: Config, context: LauncherContext) -> None:
        try:
            import submitit  # noqa: F401
        except ImportError:
            raise UserError("--launcher slurm: needs submitit: pip install submitit") from None
        if not shutil.which("sbatch"):
            raise UserError("--launcher slurm: there is no sbatch here. Give this command on a cluster's login node")
        if (device := (context.device or "auto").lower()) not in ("auto", "cpu", "cuda"):
            raise UserError(f'--device: under Slurm it is cpu or cuda, not "{device}", since Slurm picks the GPU')
        if "%" in str(context.folder):
            raise UserError(f"--out {context.folder}: Slurm would read the % in this path as a pattern")
        if config.warning_seconds >= 60 * config.minutes:
            raise UserError("launcher.slurm.warning_seconds: must be less than the time limit, launcher.slurm.minutes")
        self.config, self.context, self.threads = config, context, config.cpus
        self.gpus = int(config.gpus or device == "cuda")
        self.folder = context.folder / "slurm"
        self.record = self.folder / "jobs.json"  # each run's latest job id, for a later command to find

    def run(self, jobs: Sequence[Job], stopped: Callable[[], bool]) -> Iterator[tuple[Job, str | None]]:
        self.folder.mkdir(exist_ok=True)
        self.ids: dict[str, str] = read_json(self.record) if self.record.exists() else {}
        earlier = self._still_queued()
        waiting, queued = list[Job](), dict[str, Job]()  # not yet submitted; and submitted, by job id
        restarts, seen, over, polled = dict[str, int](), 0, dict[str, str](), time.monotonic()
        while not stopped() and (waiting or queued or seen < len(jobs)):
            for job in jobs[seen:]:  # a search adds jobs as others end
                if job.name in earlier:
                    queued[earlier.pop(job.name)] = job
                else:
                    waiting.append(job)
            seen = len(jobs)
            # Each array has a limit of its own, so a second one must wait until both together keep to --jobs.
            if waiting and (not queued or len(queued) + len(waiting) <= self.context.jobs):
                queued |= self._submit(waiting[: self.config.array_size])
                del waiting[: self.config.array_size]

            # A job is given up only when two polls in a row have found it over, since shared disks lag.
            lost = {}
            if time.monotonic() - polled >= self.config.poll_seconds:
                before, over, polled = over, self._over(queued), time.monotonic()
                lost = {number: before[number] for number in over if number in before}
            results = self._results(queued)
            for number in [*results, *(lost.keys() - results.keys())]:
                job = queued.pop(number)
                if number in results:
                    yield job, results[number]
                elif lost[number] in _INTERRUPTED and restarts.get(job.name, 0) < self.config.requeues:
                    logger.info(f"{job.name}: job {number} ended as {lost[number]}, and is submitted again")
                    restarts[job.name] = restarts.get(job.name, 0) + 1
                    waiting.append(job)
                else:
                    yield job, f"its Slurm job ended as {lost[number]}; see {self.folder / f'{number}_0_log.out'}"
            if not results:
                time.sleep(min(1.0, self.config.poll_seconds))
        if queued:
            arrays = " ".join(sorted({number.split("_")[0] for number in queued}))
            logger.warning(f"{len(queued)} jobs stay with Slurm, and go on. To end them: scancel {arrays}")

    def _submit(self, jobs: list[Job]) -> dict[str, Job]:
        import submitit

        config, executor = self.config, self._executor()
        tasks = [_Task(pickle.dumps(job), job.log, self.context.device) for job in jobs]
        cluster = {name: x for name, x in os.environ.items() if name.startswith(("SLURM_CONF", "SLURM_CLUSTERS"))}
        try:
            with submitit.helpers.clean_env():  # this command may itself be a Slurm job
                os.environ.update(cluster)  # cleaning took these too, and sbatch finds its cluster by them
                numbers = [submitted.job_id for submitted in executor.submit_array(tasks)]
        except submitit.core.utils.FailedJobError as error:
            raise UserError(f"sbatch refused the jobs; see the options in [launcher.slurm]. {error}".strip()) from None
        self.ids |= {job.name: number for job, number in zip(jobs, numbers, strict=True)}
        (partial := self.record.with_suffix(".partial")).write_text(json.dumps(self.ids, indent=2), encoding="utf-8")
        partial.replace(self.record)
        logger.info(
            f"submitted job {numbers[0].split('_')[0]}, an array of {len(jobs)}: {self.context.jobs} at once (--jobs), "
            f"each with {config.cpus} CPU and {self.gpus} GPU for {config.minutes} minutes"
        )
        return dict(zip(numbers, jobs, strict=True))

    def _executor(self) -> Any:
        import submitit

        config = self.config
        executor = submitit.SlurmExecutor(self.folder, max_num_timeout=config.requeues)
        executor.update_parameters(
            job_name=f"mmstyle-{self.context.folder.name}",
            partition=config.partition or None,
            account=config.account or None,
            time=config.minutes,
            ntasks_per_node=1,
            cpus_per_task=config.cpus,
            gres="gpu:1" if self.gpus else None,
            mem=f"{round(1024 * config.memory_gb)}M" if config.memory_gb else None,
            signal_delay_s=config.warning_seconds,
            array_parallelism=self.context.jobs,
            setup=list(config.setup),
            stderr_to_stdout=True,
            srun_args=[f"--cpus-per-task={config.cpus}"],  # Slurm 22.05's srun does not inherit it
            additional_parameters={"requeue": True}
            | {key.replace("-", "_"): x or True for key, x in config.sbatch.items()},
        )
        return executor

    def _states(self) -> dict[str, str]:
        """Ask for the state of each of this user's jobs. sacct would need accounting, which may be off."""
        command = ["squeue", "--me", "--all", "--array", "--states=all", "--noheader", "--format=%i %T"]
        # A user's SQUEUE_PARTITION and the like would hide jobs.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        asked = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment)
        if asked.returncode:
            raise UserError(f"squeue failed: {asked.stderr.strip()}")
        return {words[0]: words[1] for words in map(str.split, asked.stdout.splitlines()) if len(words) == 2}

    def _still_queued(self) -> dict[str, str]:
        """Find, by name, the jobs that an earlier command left with Slurm."""
        states = self._states() if self.ids else {}
        found = {name: number for name, number in self.ids.items() if states.get(number, "GONE") not in _OVER}
        if found:
            logger.info(f"{len(found)} jobs of an earlier command are still with Slurm: waiting for those")
        return found

    def _over(self, queued: dict[str, Job]) -> dict[str, str]:
        try:
            states = self._states()
        except UserError as error:  # the controller may be restarting, while the jobs go on
            logger.warning(str(error))
            return {}
        return {number: state for number in queued if (state := states.get(number, "GONE")) in _OVER}

    def _results(self, queued: dict[str, Job]) -> dict[str, str | None]:
        """Give, for each job that has come to its own end, why it failed or None."""
        written = {path.stem: path for path in self.folder.glob("*.ended")}
        return {number: read_json(written[number]) for number in queued if number in written}


@attrs.frozen
class _Task:
    """What runs on the node. Its result is JSON and not submitit's pickle, so that collecting a study runs no code."""

    job: bytes  # pickled
    log: Path
    device: str | None

    def __call__(self) -> None:
        import submitit

        environment = submitit.JobEnvironment()
        warning = signal.Signals[f"SIG{environment.USR_SIG}"]  # Slurm sends it ahead of the time limit
        requeue: Any = signal.getsignal(warning)  # submitit's handler would requeue at once, and lose the latest steps
        warned = []

        def stop(number: int, _: object) -> None:  # training has a handler of its own, which saves first
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            raise Stopped("stopped outside training", number)

        def warn(number: int, _: object) -> None:
            warned.append(number)
            signal.raise_signal(signal.SIGTERM)

        logger.remove()
        with self.log.open("ab") as file:  # for what a plugin prints, or a crash leaves
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        try:
            signal.signal(signal.SIGTERM, stop)
            signal.signal(warning, warn)
            error = pickle.loads(self.job)(self.device)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
        except Stopped as stopped:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            print(str(stopped).partition(". To go on")[0], flush=True)
            if not warned:
                time.sleep(2)  # at a preemption, the warning may come just after SIGTERM
            if not warned:
                sys.exit(128 + stopped.signal)  # cancelled; or preempted, and Slurm requeues it
            with suppress(submitit.core.utils.UncompletedJobError):
                requeue(warning, None)  # exits, unless the requeues are used up
            error = "it reached its time limit too often; raise launcher.slurm.minutes or launcher.slurm.requeues"
        ended = environment.paths.folder / f"{environment.job_id}.ended"
        (partial := ended.with_suffix(".partial")).write_text(json.dumps(error), encoding="utf-8")
        partial.replace(ended)

    def checkpoint(self) -> Any:
        """Tell submitit to start this same task again. The run finds its own checkpoint."""
        import submitit

        return submitit.helpers.DelayedSubmission(self)

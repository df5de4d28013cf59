"""Keeps each trial as it finishes: in the session, and in the cache that sessions share."""

import hashlib
from collections import defaultdict

import msgspec

from workbench.model.job import Job
from workbench.model.tuning import Trial, TrialFinished, TrialStatus
from workbench.services.folders import cache_folder
from workbench.services.replay import CapturedRun
from workbench.store.trial_cache import TrialCache
from workbench.tuning.space import config_key

_METHOD = 1  # raise it when checking, timing or the matmul template changes, to retire the cached trials
# These may be the machine's fault, not the config's, so another session tries again.
_PASSING_TROUBLE = (TrialStatus.TIMEOUT, TrialStatus.OUT_OF_MEMORY, TrialStatus.CRASH, TrialStatus.ERROR)


class SessionTrialBook:
    def __init__(self, run: CapturedRun, job: Job, use_cache: bool) -> None:
        self.new = 0
        self.reused = 0
        self._run = run
        self._job = job
        self._cache = TrialCache(cache_folder() / "trials-1.sqlite") if use_cache else None
        self._in_session: dict[int, list[Trial]] = defaultdict(list)
        for trial in run.session.trials(run.id):
            self._in_session[trial.kernel].append(trial)

    def earlier(self, kernel: int) -> list[Trial]:
        trials = list(self._in_session[kernel])
        known = {config_key(trial.config) for trial in trials}
        for cached in self._cache.find(self._subject(kernel)) if self._cache else []:
            if config_key(cached.config) not in known:
                trials.append(msgspec.structs.replace(cached, kernel=kernel, reused=True))
                self._keep(trials[-1])
        self.reused += len(trials)
        return trials

    def record(self, trial: Trial) -> None:
        self.new += 1
        self._keep(trial)
        # If the original itself fails, the set-up is at fault.
        is_original = trial.config == (self._run.kernels[trial.kernel].config or {})
        is_lasting = trial.status is TrialStatus.OK or not (is_original or trial.status in _PASSING_TROUBLE)
        if self._cache is not None and is_lasting:
            self._cache.add(self._subject(trial.kernel), trial)

    def _keep(self, trial: Trial) -> None:
        self._run.session.add_trial(self._run.id, trial)
        self._job.emit(TrialFinished(trial))

    def _subject(self, index: int) -> str:
        """The kernel and its original config, its arguments and their weights, the device and the versions."""
        kernel, info = self._run.kernels[index], self._run.info
        assert kernel.replay is not None
        calls = sum(case.calls for case in kernel.replay.cases)
        cases = [
            (
                case.calls / calls,
                [(item.storage, item.dtype, item.shape, item.strides, item.offset) for item in case.arguments],
                [item.value for item in case.arguments if "seed" not in item.name],
            )
            for case in kernel.replay.cases
        ]
        parts = (_METHOD, kernel.replay.key, kernel.config, cases, self._run.device.name, info.versions, info.settings)
        return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()

"""The status bar: the running job with its progress and Cancel, or the last thing done."""

from PySide6.QtWidgets import QProgressBar, QStatusBar

from workbench.model.job import Progress
from workbench.ui.state import State
from workbench.ui.widgets.text import ElidedLabel, Label, flat_button

PROGRESS_STEPS = 1000


def show_progress(bar: QProgressBar, progress: Progress | None) -> None:
    fraction = progress.fraction if progress else None
    bar.setRange(0, 0 if fraction is None else PROGRESS_STEPS)
    bar.setValue(round(min(max(fraction or 0, 0), 1) * PROGRESS_STEPS))


class StatusBar(QStatusBar):
    def __init__(self, state: State) -> None:
        super().__init__()
        self.state = state
        self.setSizeGripEnabled(False)
        self.setContentsMargins(8, 0, 8, 0)
        self.message, self.job_text = ElidedLabel(role="muted"), ElidedLabel()
        self.progress = QProgressBar(textVisible=False)
        self.progress.setFixedWidth(160)
        self.cancel = flat_button("Cancel", lambda: state.trigger("cancel"))
        self.setFixedHeight(self.fontMetrics().height() + 14)
        self.addWidget(self.job_text, 1)
        self.addWidget(self.message, 1)
        for widget in (self.progress, self.cancel, Label("Ctrl+K commands · F1 keys", "muted")):
            self.addPermanentWidget(widget)
        state.jobs.changed.connect(self._show_job)
        state.jobs.noticed.connect(self.message.setText)
        self._show_job()

    def _show_job(self) -> None:
        tasks = self.state.jobs.titled
        if tasks and self.job_text.isHidden():
            self.message.setText("")
        for widget in (self.job_text, self.progress, self.cancel):
            widget.setVisible(bool(tasks))
        if tasks:
            task = tasks[-1]
            doing = "Cancelling…" if task.job.cancelled else task.progress.text if task.progress else ""
            self.job_text.setText(doing or f"{task.title}…")
            show_progress(self.progress, task.progress)

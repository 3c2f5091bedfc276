"""Edits a run's name, project, tags and note, for both the pages and the API."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from django.contrib.auth.models import AnonymousUser, User
from django.db import transaction
from django.db.models import Count, Exists, OuterRef, Q
from django.shortcuts import get_object_or_404
from django.utils.text import normalize_newlines
from ninja import Field, Schema
from pydantic import BeforeValidator, StringConstraints

from training.core.errors import InputError
from training.spec.experiment import validate_single_line
from training.spec.labels import MAX_TAGS, ProjectName, Tags
from webapp.dashboard.models import Note, Tag
from webapp.runs.models import Experiment, Run, RunQuerySet
from webapp.runs.signals import runs_moved

TagName = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=40, pattern=r"^[^,\x00-\x1f]*$")
]


class Labels(Schema):
    tags: list[TagName] = Field([], max_length=MAX_TAGS)
    note: str = Field("", max_length=10_000, pattern=r"^[^\x00]*$")


class LabelUpdate(Schema):
    """A change of labels. An omitted field is unchanged."""

    name: Annotated[
        str, StringConstraints(strip_whitespace=True, max_length=200), BeforeValidator(validate_single_line)
    ] = ""
    project: ProjectName | None = Field(
        None, description="The other runs of the same experiment or sweep move too."
    )
    add_tags: Tags = []
    remove_tags: Tags = []


class NoteConflictError(Exception):
    """Raised if a concurrent edit changed the note. `note` is the saved text."""

    def __init__(self, note: str) -> None:
        self.note = note


def get_labels(run: Run) -> Labels:
    return Labels(
        tags=[tag.name for tag in run.tags.all()], note=run.note.text if hasattr(run, "note") else ""
    )


def set_labels(user: User | AnonymousUser, run: Run, labels: Labels) -> None:
    """Replace a run's tags and note."""
    run.require_editor(user)
    with transaction.atomic():
        run.note, _ = Note.objects.update_or_create(run=run, defaults={"text": labels.note})
        run.tags.all().delete()
        Tag.objects.bulk_create(Tag(run=run, name=name) for name in set(labels.tags))


@contextmanager
def lock_labels(user: User | AnonymousUser, run: Run) -> Iterator[Labels]:
    """Yield the saved labels, and lock the run until the block exits."""
    run.require_editor(user)
    with transaction.atomic():
        yield get_labels(get_object_or_404(Run.objects.select_for_update(), pk=run.pk))


def merge_labels(user: User | AnonymousUser, run: Run, before: Labels, after: Labels) -> None:
    """Apply the edit from `before` to `after`, preserving concurrent edits.

    Raise `NoteConflictError` if this edit and a concurrent one set different notes.
    """
    with lock_labels(user, run) as saved:
        note = normalize_newlines(saved.note)  # to match the submitted form values
        if after.note != before.note:
            if note not in (before.note, after.note):
                raise NoteConflictError(note)
            note = after.note
        added, removed = set(after.tags) - set(before.tags), set(before.tags) - set(after.tags)
        set_labels(user, run, Labels(tags=sorted((set(saved.tags) | added) - removed), note=note))


def add_spec_tags(run: Run, **signal: Any) -> None:
    Tag.objects.bulk_create(Tag(run=run, name=name) for name in set(run.spec.get("tags", ())))


def relabel_runs(user: User | AnonymousUser, ids: list[int], change: LabelUpdate) -> list[int]:
    """Apply `change` atomically, and return the ids of the changed runs."""
    with transaction.atomic():
        runs = _lock_runs(user, Run.objects.filter(pk__in=ids))
        changed = {run.pk for run in runs}
        if change.name:
            _set_label(runs, "name", change.name)
            others = Run.objects.exclude(name=change.name).filter(experiment=OuterRef("pk"))
            Experiment.objects.filter(~Exists(others), runs__in=runs).update(name=change.name)
        Tag.objects.filter(run__in=runs, name__in=change.remove_tags).delete()
        new_tags = (Tag(run=run, name=name) for run in runs for name in change.add_tags)
        Tag.objects.bulk_create(new_tags, ignore_conflicts=True)
        for pk, count in Tag.objects.filter(run__in=runs).values_list("run").annotate(Count("name")):
            if count > MAX_TAGS:
                raise InputError(f"Run {pk} would have more than {MAX_TAGS} tags.")
        if change.project:
            changed |= _move_runs(user, _get_related_runs(runs), change.project)
    return sorted(changed)


def rename_project(user: User | AnonymousUser, project: str, to: str) -> list[int]:
    """Move the runs of `project` that `user` may edit to the project `to`, and return their ids."""
    runs = Run.with_deleted.filter(project=project)
    with transaction.atomic():
        return sorted(_move_runs(user, runs if user.is_superuser else runs.filter(owner=user.pk), to))


def _get_related_runs(runs: list[Run]) -> RunQuerySet:
    """Return all runs in the experiments and sweeps of `runs`, including deleted ones."""
    experiments = Experiment.objects.filter(runs__in=runs)
    sweep_experiments = Experiment.objects.filter(trial__sweep__trials__experiment__in=experiments)
    return Run.with_deleted.filter(Q(experiment__in=experiments) | Q(experiment__in=sweep_experiments))


def _move_runs(user: User | AnonymousUser, runs: RunQuerySet, project: str) -> set[int]:
    moved = _lock_runs(user, runs)
    runs_moved.send(Run, runs=runs, project=project)
    _set_label(moved, "project", project)
    return {run.pk for run in moved}


def _lock_runs(user: User | AnonymousUser, runs: RunQuerySet) -> list[Run]:
    locked_runs = list(runs.select_for_update(of=["self"]).only("owner", "spec").order_by("pk"))
    for run in locked_runs:
        run.require_editor(user)
    return locked_runs


def _set_label(runs: list[Run], key: str, value: str) -> None:
    """Set `key` in each run's column and in its spec, which copies and forks inherit."""
    for run in runs:
        Run.with_deleted.filter(pk=run.pk).update(spec=run.spec | {key: value}, **{key: value})
        run.spec[key] = value

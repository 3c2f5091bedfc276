"""A run's provenance: its code, data, packages and commit, at its start and after each change."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from training.spec import limits

FILE_NAME = "record.json"  # in the run directory
MAX_ENTRIES = 300  # per kind, in one record
MAX_RECORDS = 100
FILE_BYTES = 100_000  # the maximum size of a file whose text is stored
TEXT_BYTES = 1_000_000  # the maximum total size of the stored texts

Label = Annotated[str, Field(max_length=500)]
Hash = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Step = Annotated[int, Field(ge=0, le=2 * limits.STEPS)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Code(_Frozen):
    sha256: Hash
    logic: Hash = Field(description="A hash that comments, docstrings and layout do not change.")
    is_definition: bool | None = Field(
        None, description="Whether it defines the environment or a plugin, and is not only imported by them."
    )


class Sample(_Frozen):
    sha256: Hash
    size: int = Field(ge=0, lt=2**63)


class Data(_Frozen):
    sha256: Hash
    size: int = Field(ge=0, lt=2**63)
    sampled_at: int | None = Field(
        None, ge=0, lt=2**35, description="Set in stored records whose `sha256` covers only a sample."
    )
    sample: Sample | None = Field(
        None, description="The sample of large data, for comparison with such a record."
    )

    def __str__(self) -> str:
        return f"{self.sha256[:10]}, {self.size:,} bytes" + ("" if self.sampled_at is None else ", sampled")

    def has_same_content(self, other: "Data") -> bool:
        """Compare the full hashes, or the samples and sizes if one record has only a sample."""
        first, second = (Sample(sha256=data.sha256, size=data.size) for data in (self, other))
        return first == second or first == other.sample or second == self.sample


class Package(_Frozen):
    version: Label
    used: bool = Field(False, description="Whether it defines the environment.")


class Commit(_Frozen):
    id: str = Field(pattern="^[0-9a-f]{40,64}$")
    dirty: bool = Field(
        description="Whether a recorded source file differs from the commit, or is not in it."
    )

    def __str__(self) -> str:
        return self.id[:10] + (" with uncommitted changes" if self.dirty else "")


class Record(_Frozen):
    step: Step = Field(0, description="The step from which the record applies.")
    code: dict[Label, Code] = Field({}, max_length=MAX_ENTRIES)
    data: dict[Label, Data] = Field({}, max_length=MAX_ENTRIES)
    packages: dict[Label, Package] = Field({}, max_length=MAX_ENTRIES)
    commit: Commit | None = None
    lapsed: bool = Field(False, description="Whether a change made the scores before its step incomparable.")


class History(_Frozen):
    """One record per start of a run. A checkpoint may be shared, so it stores only the latest record and no texts."""

    records: list[Record] = Field([], max_length=MAX_RECORDS, description="Oldest first.")
    texts: dict[Hash, Annotated[str, Field(max_length=FILE_BYTES)]] = Field(
        {},
        max_length=MAX_RECORDS * MAX_ENTRIES,
        description="The source of the user's small files, by sha256.",
    )

    @property
    def files(self) -> list[tuple[str, Code, str | None]]:
        """The name, hashes and text (None if it is not stored) of each file in the latest record."""
        code = self.records[-1].code if self.records else {}
        return [(name, file, self.texts.get(file.sha256)) for name, file in code.items()]

    def with_record(self, record: Record, texts: dict[str, str]) -> "History":
        """Return a history in which `record` replaces the records from its step on.

        The oldest records and texts are dropped to stay within the size limits.
        """
        records = [*(previous for previous in self.records if previous.step < record.step), record][
            -MAX_RECORDS:
        ]
        all_texts, retained_texts, remaining_bytes = self.texts | texts, {}, TEXT_BYTES
        for sha256 in dict.fromkeys(
            file.sha256 for entry in reversed(records) for file in entry.code.values()
        ):
            if sha256 in all_texts and (size := len(all_texts[sha256].encode())) <= remaining_bytes:
                retained_texts[sha256], remaining_bytes = all_texts[sha256], remaining_bytes - size
        return History(records=records, texts=retained_texts)

"""A report's content, apart from any format. All its strings are plain text."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    """Half the width of the 95% interval."""
    bold: bool = False

    def __str__(self) -> str:
        return f"{self.text} ±{self.interval}" if self.interval else self.text


@dataclass(frozen=True)
class Table:
    title: str
    headers: list[str]
    rows: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    prose: bool = False
    """The cells are sentences, and not a label followed by numbers."""
    terms: list[str] = field(default_factory=list)
    """Definitions that it needs. A report gives each of them once."""
    advice: list[str] = field(default_factory=list)
    """What to type next, which has no place in a paper."""
    name: str = ""
    """For a cross-reference."""


@dataclass(frozen=True)
class Comparison:
    """The last four are improvements, as shares of the second row's misses or of its value."""

    rows: str
    difference: Cell
    margin: str
    gain: float
    gain_ci95: float
    gain_margin: float | None
    paper_gain: float | None

    def __str__(self) -> str:
        margin = f", margin {self.margin}" * bool(self.margin)
        return f"{self.rows}: {self.difference}{margin}, gain {self.gain:+z.0%}"


@dataclass(frozen=True)
class Judged:
    claim: str
    paper: str
    verdict: str
    remarks: list[int]
    """Their numbers, from 1."""
    comparisons: list[Comparison]


@dataclass(frozen=True)
class Claims:
    title: str
    judged: list[Judged]
    remarks: list[str]
    terms: list[str]
    advice: list[str]
    notes: list[str] = field(default_factory=list)

    @property
    def tested(self) -> list[Judged]:
        return [each for each in self.judged if each.verdict != "not tested"]

    @property
    def numbered_remarks(self) -> list[str]:
        return [f"[{n}] {x}." for n, x in enumerate(self.remarks, start=1)]

    def as_table(self) -> Table:
        rows = []
        for each in self.judged:
            differences = map(str, each.comparisons)
            verdict = " ".join([each.verdict, *(f"[{number}]" for number in each.remarks)])
            texts = (each.claim, each.paper or "–", "; ".join(differences) or "–", verdict)
            rows.append([Cell(text) for text in texts])
        headers, notes = ["Claim", "Paper", "Here", "Verdict"], self.numbered_remarks + self.notes
        return Table(self.title, headers, rows, notes, True, self.terms, self.advice)


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    png: bytes
    pdf: bytes


Block = Table | Claims | Picture


@dataclass
class Chapter:
    title: str
    blocks: list[Block] = field(default_factory=list)
    lead: list[str] = field(default_factory=list)
    """Paragraphs that come before the blocks."""
    advice: list[str] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)

    @property
    def tables_and_pictures(self) -> list[Table | Picture]:
        return [block.as_table() if isinstance(block, Claims) else block for block in self.blocks]

"""The stage that scores a shard's reads."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from models.errors import InputError
from models.formats.inputs import open_inputs
from models.job import Job
from models.psi.check import from_tables
from models.psi.evidence import Evidence, Key, save_evidence, weigh
from models.psi.kind import QuantifyParameters
from models.psi.loci import load_loci, table_locus
from models.psi.metadata import UNNAMED_SITE, PsiMetadata, read_psi_metadata
from models.psi.shards import Shard, save_tally
from models.psi.site_model import SiteModel, is_complete
from models.psi.tag import write_tagged_piece

MAX_SAMPLES_IN_TABLE = 10_000

# Features that a whole run can lack, and how to supply them.
_REMEDIES = {
    "quality": "has no base qualities, which the model uses; keep them, or train with feature_set signal",
    "q50": "has no raw samples, which the model uses; run eventalign with --samples",
}


class _Scorer:
    def __init__(self, job: Job[QuantifyParameters]) -> None:
        self.job, self.metadata = job, read_psi_metadata(job.file("model"))
        self.evidence: dict[Key, Evidence] = {}
        self._model = lru_cache(1)(partial(SiteModel.load, job.file("model"), self.metadata))

    def score(self, key: Key, read_ids: Sequence[str], features: np.ndarray) -> np.ndarray:
        probabilities, self.evidence[key] = weigh(self._model(key.site), read_ids, features)
        if self.job.samples[key.owner].role == "sample":
            same = key._asdict() | {"site": self.metadata.sites[key.site].name}
            rows = {name: pa.repeat(value, len(features)) for name, value in same.items() if name != "owner"}
            own = {"read_id": read_ids, "probability": probabilities, "complete": is_complete(features)}
            self.job.write_rows("reads", rows | own)
        return probabilities


def score(job: Job[QuantifyParameters], shard: Shard) -> None:
    scorer = _Scorer(job)
    (_score_table if from_tables(job) else _score_reads)(scorer, shard)
    save_evidence(job.folder, scorer.evidence)


def _score_reads(scorer: _Scorer, shard: Shard) -> None:
    from models.psi.observe import observe  # tables need no signal layer

    job, metadata = scorer.job, scorer.metadata
    sample, inputs = job.samples[shard["sample"]], open_inputs(job)
    loci = load_loci(job, sample.role)
    assert metadata.feature_set
    seen = observe(job, inputs, sample, shard["pieces"], loci, metadata.feature_set)
    save_tally(job, sample.name, seen.fates, seen.statuses)
    calls: dict[int, dict[int, float]] = defaultdict(dict)
    for number, reads in seen.sites.items():
        locus = loci[number]
        names = metadata.sites[locus.site].features
        if unknown := set(names) - set(reads.features):
            raise InputError(
                f"The model's feature {min(unknown)} is unknown to this epipore; train it again."
            )
        features = np.column_stack([reads.features[name] for name in names]).astype(np.float32)
        _require_features(sample.name, names, features)
        key = Key(shard["sample"], sample.name, locus.site, locus.chrom, locus.position + 1, locus.strand)
        read_ids = [str(seen.records[record].query_name) for record in reads.numbers]
        probabilities = scorer.score(key, read_ids, features).tolist()
        for record, query, probability in zip(reads.numbers, reads.query, probabilities, strict=True):
            calls[record][query] = probability
    if sample.role == "sample" and calls:
        tagged = [(seen.records[number], calls[number]) for number in sorted(calls)]
        write_tagged_piece(job, sample.name, shard["pieces"][0][0], tagged)


def _require_features(sample: str, names: Sequence[str], features: np.ndarray) -> None:
    """The model would take a feature that no read has for a sign of ψ, or of U."""
    is_known = dict(zip(names, ~np.isnan(features).all(axis=0), strict=True))
    has_current = any(
        known for name, known in is_known.items() if name.startswith("q50_") or name == "mean_c0"
    )
    for prefix, remedy in _REMEDIES.items():
        group = [known for name, known in is_known.items() if name.startswith(prefix)]
        if group and has_current and not any(group):
            raise InputError(f"Sample {sample} {remedy}.")


def _score_table(scorer: _Scorer, shard: Shard) -> None:
    import polars as pl  # alignments need no polars, which is slow to import

    from models.psi import feature_table

    job, metadata = scorer.job, scorer.metadata
    sample = job.samples[shard["sample"]]
    table = feature_table.read_feature_table(sample.files["features"][shard["table"]])
    samples, sites = (feature_table.labels_of(table, column) for column in ("sample", "site"))
    names = samples.unique().to_list() if samples is not None else []
    if len(names) > MAX_SAMPLES_IN_TABLE:
        raise InputError(f"{table.name} names more than {MAX_SAMPLES_IN_TABLE:,} samples; split it.")
    # A sheet's row takes its own rows of a table of many samples, and its name wins over a table's only one.
    in_sheet = bool(job.files("samples"))
    takes_own_rows = in_sheet and sample.name in names
    rows = (
        pl.int_range(len(table), eager=True)
        .to_frame("row")
        .with_columns(
            sample=pl.lit(sample.name) if samples is None or (in_sheet and len(names) == 1) else samples,
            site=pl.lit(None, pl.String) if sites is None else sites,
        )
    )
    site_numbers = _site_numbers(table.name, metadata, rows["site"].unique().to_list())
    read_ids, fates = feature_table.read_ids(table), Counter[str]()
    matrix_of = lru_cache(1)(partial(feature_table.feature_matrix, table))
    groups = rows.partition_by("site", "sample", as_dict=True)
    for (site, name), group in sorted(groups.items(), key=lambda item: site_numbers.get(item[0][0], -1)):
        if takes_own_rows and name != sample.name:
            fates["other_sample"] += len(group)
        elif site not in site_numbers:
            fates["site_not_in_model"] += len(group)
        else:
            fates["used"] += len(group)
            number, chosen = site_numbers[site], group["row"].to_numpy()
            features = matrix_of(tuple(metadata.sites[number].features))[chosen]
            key = Key(shard["sample"], str(name), *table_locus(job.params, metadata, number))
            scorer.score(key, read_ids[chosen].to_list(), features)
    save_tally(job, sample.name, fates, {})


def _site_numbers(table: str, metadata: PsiMetadata, sites: Sequence[str | None]) -> dict[object, int]:
    known = {site.name.casefold(): number for number, site in enumerate(metadata.sites)}
    exact = {site.name: number for number, site in enumerate(metadata.sites)}
    only = metadata.sites[0] if len(metadata.sites) == 1 else None
    if only and len(sites) == 1 and (sites[0] is None or only.name in (UNNAMED_SITE, str(only.standard))):
        return {sites[0]: 0}
    numbers = {
        site: exact.get(site, known[site.casefold()]) for site in sites if site and site.casefold() in known
    }
    if not numbers:
        raise InputError(
            f"{table} names none of the model's sites ({', '.join(list(exact)[:5])}); give each row's in a "
            "column 'site'."
        )
    return dict(numbers.items())

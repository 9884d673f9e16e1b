"""The declaration of `stability`."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from models.analysis import Column, Kind, Parameters, Role, Stage, Table
from models.citations import NANO_ID
from models.formats.detect import ANNOTATIONS, TABLES, Format
from models.formats.roles import REFERENCE, REFERENCE_STAGE

_TRACKS: tuple[Format, ...] = ("bigwig", "bed")
TRACK_ROLES = {
    "structure": "Structure probing, such as DMS-seq",
    "translation": "Ribosome footprints, such as Ribo-seq",
    "binding": "Protein binding, such as eCLIP peaks",
}


class StabilityParameters(Parameters):
    half_life_column: str = Field(
        "half_life", max_length=200, description="The column of half-lives. Only their ranks matter."
    )
    condition: str | None = Field(None, description="The condition to use, where the table has several.")
    min_reads: int = Field(5, ge=0, description="Reads that a row needs, where the table counts them.")
    folds: int = Field(5, ge=2, le=20, description="Folds of the cross-validation, which splits by gene.")
    longest_kmer: int = Field(
        5, ge=5, le=9, description="Of the sequence network. The paper's is 9, which trains far more slowly."
    )
    folding: Literal["auto", "tiles", "whole", "off"] = Field(
        "auto",
        description="Folding energy of 13-nt tiles, or of those and the whole RNA, which takes seconds per "
        "RNA. By default, tiles where ViennaRNA is installed.",
    )


_UNIT = Column("unit", "text", "isoform or gene.")
_DETERMINANT = Column(
    "determinant", "text", "sequence, tail_length, folding, a kind of track, pooled, read_depth or shuffled."
)

STABILITY = Kind(
    name="stability",
    help="How well sequence, tail length, structure, translation and binding tell stable RNAs from unstable.",
    roles=(
        Role(
            "half_lives",
            TABLES,
            "The rates table of `kinetics`, or any table of ids and half-lives. "
            "It may hold gene_id, reads, tail_length and a sequence or cds.",
        ),
        Role("sequences", ("fasta",), "The RNAs' sequences, by their ids.", required=False),
        Role("annotation", ANNOTATIONS, "The RNAs' exons, such as isoforms.gtf.", required=False),
        replace(REFERENCE, required=False, help="The genome, from which the annotation's exons are cut."),
        *(
            Role(name, _TRACKS, f"{content}, as bigWig, bedGraph or BED.", required=False, many=True)
            for name, content in TRACK_ROLES.items()
        ),
    ),
    parameters=StabilityParameters,
    tables=(
        Table(
            "determinants",
            "How well each determinant predicts a half-life above the median, in genes held out of training.",
            (
                _UNIT,
                _DETERMINANT,
                Column("features", "integer", "Isoforms or genes that were scored."),
                Column("auroc", "real", "Area under the ROC curve; 0.5 is chance."),
                Column("low", "real", "Lower end of its 95% interval, by resampling genes."),
                Column("high", "real", "Upper end of that interval."),
                Column("auroc_at_equal_depth", "real", "The same among RNAs of similar read depth."),
            ),
        ),
        Table(
            "predictions",
            "Each RNA's prediction by the models that never saw its gene.",
            (
                _UNIT,
                _DETERMINANT,
                Column("feature_id", "text", "The isoform's or the gene's id."),
                Column("gene_id", "text", "The gene."),
                Column("stable", "boolean", "Its half-life is above the median."),
                Column("predicted_rank", "real", "The predicted rank of its half-life, from 0 to 1."),
            ),
        ),
    ),
    stages=(
        REFERENCE_STAGE,
        Stage("rnas", "models.stability.rnas:collect_rnas"),
        Stage("features", "models.stability.features:measure", "models.stability.features:plan_features"),
        Stage(
            "train", "models.stability.stages:predict_fold", "models.stability.stages:plan_folds", gpu=True
        ),
        Stage("score", "models.stability.score:score_determinants"),
    ),
    check="models.stability.check:check_stability",
    example="models.simulate.stability:stability_example",
    figures="models.stability.figures:FIGURES",
    methods="For each determinant, neural networks were trained with epipore to predict the rank of an "
    "RNA's half-life, in {folds}-fold cross-validation split by gene. Sequence entered as embeddings of "
    "k-mers up to k = {longest_kmer} and of the longest reading frame's codons. Held-out predictions were "
    "scored by the area under the ROC curve for half-lives above the median, with intervals from resampling "
    "genes, beside a shuffled control.",
    citation=NANO_ID,
)

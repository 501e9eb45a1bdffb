"""The names of sampling's networks in checkpoints. Loading a reconstructor imports nothing more than this."""

from kweave.models.registry import Entry

NETWORKS = {
    "classifier": Entry("sampling.classifier:Classifier"),
    "sampler": Entry("sampling.sampler:Sampler"),
}
